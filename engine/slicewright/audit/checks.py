"""Runs every check on one decision."""

from collections.abc import Iterator, Sequence, Set

from slicewright.audit.context import AuditContext
from slicewright.audit.disruption_budgets import budget_faults
from slicewright.audit.existing_slices import ExistingSlices
from slicewright.audit.growth import growth_faults
from slicewright.audit.nodes import capacity_faults, eligibility_faults
from slicewright.audit.placed_pod_set import PlacedPodSet, gangs
from slicewright.audit.pod_constraints import pod_faults
from slicewright.audit.queueing import flavor_faults, queue_faults, usage_faults, usage_of
from slicewright.audit.quota_usage import QuotaUsage
from slicewright.audit.resource_quotas import resource_quota_faults
from slicewright.audit.slices import slice_faults
from slicewright.audit.topology import is_topology_aware, topology_faults
from slicewright.audit.victims import PreemptionRules, queue_rules, victim_faults
from slicewright.model import Decision, Fit, Hold, Method, Phase, Placement, Preempt, Usage, Victim, Workload

_HOLD = Method.HOLD


def header_faults(workload: Workload, decision: Decision) -> list[str]:
    """Check what a decision states whatever its outcome. That is all there is to check of a wait."""
    if decision.workload != workload.name:
        return [f"the decision is about {decision.workload}"]
    if decision.unevaluated != workload.unevaluated:
        return ["it does not list the workload's unevaluated constraints"]
    if decision.unevaluated and decision.proof.optimal:
        return ["it is called optimal, although some constraints are not evaluated"]
    return []


def decision_faults(context: AuditContext, decision: Decision) -> list[str]:
    cluster, workload, outcome = context.cluster, context.workload, decision.outcome
    faults = header_faults(workload, decision)
    if faults or not isinstance(outcome, (Fit, Preempt)):
        return faults
    placement = outcome.placement
    if faults := _structure_faults(workload, placement):
        return faults
    try:
        pod_sets = [
            PlacedPodSet(cluster, workload.pod_sets[at], placed)
            for at, placed in enumerate(placement.pod_sets)
            if placed.nodes
        ]
    except KeyError:
        names = {name for placed in placement.pod_sets for name in placed.nodes}
        return [f"node {name} does not exist" for name in sorted(names - cluster.nodes.keys())]
    preempt = outcome if isinstance(outcome, Preempt) else Preempt(placement, ())
    victims = [victim.workload for victim in preempt.victims]
    gone = {name for name in (*victims, *preempt.awaits) if name in context.admissions}
    if decision.proof.method is _HOLD:
        faults += _hold_faults(context, preempt, pod_sets, gone)
    else:
        faults = queue_faults(context) + flavor_faults(context, pod_sets)
        faults = faults or _quota_faults(context, preempt, pod_sets, gone)
        if outcome is preempt and not (preempt.victims or preempt.awaits):
            faults.append("it preempts, but has no victims and awaits none")
        if cluster.resource_quotas:
            faults += resource_quota_faults(context, placement)
        faults += _room_faults(context, pod_sets, gone)
        if cluster.slices or placement.delete_slices or [placed for placed in pod_sets if placed.slices]:
            faults += ExistingSlices(context, pod_sets, placement.delete_slices, gone).faults()
    if victims and cluster.disruption_budgets:
        faults += budget_faults(context, victims)
    if workload.joins:
        faults += growth_faults(context, pod_sets, gone)
    for gang in gangs(pod_sets):
        request = gang[-1].spec.slice
        faults += slice_faults(context, gang, request) if request else topology_faults(context, gang)
    return faults + pod_faults(context, pod_sets, placement.bind_order, gone)


def _structure_faults(workload: Workload, placement: Placement) -> list[str]:
    """Check that the placement matches the workload's pod sets."""
    faults = []
    if workload.error:
        faults.append(f"an invalid workload is placed: {workload.error}")
    if workload.cannot_start:
        faults.append(f"a workload that cannot start is placed: {workload.cannot_start}")
    if [each.name for each in placement.pod_sets] != [each.name for each in workload.pod_sets]:
        return [*faults, "the placement does not list the workload's pod sets in their order"]
    for at, spec in enumerate(workload.pod_sets):
        placed = placement.pod_sets[at]
        if not (spec.count if spec.min_count is None else spec.min_count) <= len(placed.nodes) <= spec.count:
            faults.append(f"pod set {spec.name} has {len(placed.nodes)} nodes for {spec.count} pods")
        if placed.slices and not (spec.slice and placed.nodes):
            faults.append(f"pod set {spec.name} gets slices that it does not ask for")
    return faults


def _quota_faults(
    context: AuditContext, preempt: Preempt, pod_sets: Sequence[PlacedPodSet], gone: Set[str]
) -> list[str]:
    queue, usage = context.queue, usage_of(context, pod_sets)
    faults = usage_faults(context, preempt.placement, usage)
    for name in preempt.awaits:
        if name not in context.draining:
            faults.append(f"it awaits {name}, which is not draining or is claimed by a hold")
    if preempt.victims:
        faults += _preemption_faults(context, preempt.victims, pod_sets, usage)
    if queue is not None:
        account = (
            QuotaUsage(context, queue, gone).own_account if gone else context.totals.accounts()[queue.name]
        )
        faults += account.shortfalls(usage)
    return faults


def _preemption_faults(
    context: AuditContext, victims: Sequence[Victim], pod_sets: Sequence[PlacedPodSet], usage: Usage
) -> list[str]:
    if context.queue is None:
        return list(victim_faults(PreemptionRules(context), victims))
    quota_usage = QuotaUsage(context, context.queue, context.draining)
    # The contested quota is the quota that preemption must free. Less is contested if the nodes have room
    # already. Only a search could tell whether they do, so the victims may pass with either set.
    faults = list(victim_faults(queue_rules(context, quota_usage, usage, set(dict(usage))), victims))
    if faults and (
        short := {key for key, amount in usage if amount > quota_usage.own_account.available(key)}
    ):
        contested = short | {key for key, _ in usage_of(context, list(filter(is_topology_aware, pod_sets)))}
        with_less = list(victim_faults(queue_rules(context, quota_usage, usage, contested), victims))
        return min(faults, with_less, key=len)
    return faults


def _room_faults(context: AuditContext, pod_sets: Sequence[PlacedPodSet], gone: Set[str]) -> list[str]:
    return eligibility_faults(pod_sets) + capacity_faults(context, pod_sets, gone)


def _hold_faults(
    context: AuditContext, outcome: Preempt, pod_sets: Sequence[PlacedPodSet], gone: Set[str]
) -> Iterator[str]:
    """Check a decision that keeps an existing hold.

    The hold has its quota and its victims already, and its Slices may be half created. So only its nodes are
    checked, and that those who have to leave still may and will.
    """
    hold = context.cluster.holds.get(context.workload.name)
    if hold is None or hold.expires_at <= context.now:
        yield "it keeps a hold that does not exist or has expired"
    elif [each.nodes for each in hold.outcome.placement.pod_sets] != [
        each.nodes for each in outcome.placement.pod_sets
    ]:
        yield "it keeps a hold, but on other nodes"
    else:
        yield from _departure_faults(context, hold, outcome)
    # There must be room once every hold is carried out, and also as soon as this one's wait is over.
    in_the_end = _room_faults(context, pod_sets, {*gone, *context.claimed, *context.totals.leaving})
    yield from in_the_end or capacity_faults(context, pod_sets, {*gone, *context.draining}, by_holds=False)


def _departure_faults(context: AuditContext, hold: Hold, outcome: Preempt) -> Iterator[str]:
    held = {each.workload: each for each in hold.outcome.victims} if isinstance(hold.outcome, Preempt) else {}
    for victim in outcome.victims:
        name = victim.workload
        if name not in held:
            yield f"{name} is no victim of its hold"
        elif name not in context.admissions:
            continue
        elif context.is_replaced(victim) or context.is_replaced(held[name]):
            yield f"{name} is not the workload that its hold chose as a victim"
        elif refusal := context.protection_of(name):
            yield f"{name} may not be preempted: {refusal}"
    for name in outcome.awaits:
        admission = context.admissions.get(name)
        if admission and admission.phase is Phase.RUNNING and name not in context.claimed:
            yield f"it awaits {name}, which is not leaving"
