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
from slicewright.model import Decision, Fit, Hold, Method, Phase, Placement, Preempt


def decision_faults(context: AuditContext, decision: Decision) -> list[str]:
    outcome = decision.outcome
    if decision.workload != context.workload.name:
        return [f"the decision is about {decision.workload}"]
    if decision.unevaluated != context.workload.unevaluated:
        return ["it does not list the workload's unevaluated constraints"]
    if decision.unevaluated and decision.proof.optimal:
        return ["it is called optimal, although some constraints are not evaluated"]
    if not isinstance(outcome, Fit | Preempt):
        return []
    if malformed := list(_structure_faults(context, outcome.placement)):
        return malformed
    listed = zip(context.workload.pod_sets, outcome.placement.pod_sets, strict=True)
    pod_sets = [
        PlacedPodSet(context.cluster, spec, placement) for spec, placement in listed if placement.nodes
    ]
    preempt = outcome if isinstance(outcome, Preempt) else Preempt(outcome.placement, ())
    gone = {*(victim.workload for victim in preempt.victims), *preempt.awaits} & context.admissions.keys()
    over_budget = list(budget_faults(context, (victim.workload for victim in preempt.victims)))
    apart = list(growth_faults(context, pod_sets, gone))
    if decision.proof.method is Method.HOLD:
        return [*over_budget, *apart, *_hold_faults(context, preempt, pod_sets, gone)]
    faults = [*queue_faults(context), *flavor_faults(context, pod_sets)]
    faults = faults or list(_quota_faults(context, preempt, pod_sets, gone))
    if outcome is preempt and not (preempt.victims or preempt.awaits):
        faults.append("it preempts, but has no victims and awaits none")
    existing = ExistingSlices(context, pod_sets, outcome.placement.delete_slices, gone)
    return [
        *faults,
        *over_budget,
        *apart,
        *resource_quota_faults(context, outcome.placement),
        *_room_faults(context, pod_sets, gone),
        *existing.faults(),
        *_gang_faults(context, pod_sets),
        *pod_faults(context, pod_sets, outcome.placement.bind_order, gone),
    ]


def _structure_faults(context: AuditContext, placement: Placement) -> Iterator[str]:
    """Check that the placement matches the workload's pod sets and names nodes that exist."""
    workload = context.workload
    if workload.error:
        yield f"an invalid workload is placed: {workload.error}"
    if workload.cannot_start:
        yield f"a workload that cannot start is placed: {workload.cannot_start}"
    if [each.name for each in placement.pod_sets] != [each.name for each in workload.pod_sets]:
        yield "the placement does not list the workload's pod sets in their order"
        return
    for spec, placed in zip(workload.pod_sets, placement.pod_sets, strict=True):
        if not (spec.count if spec.min_count is None else spec.min_count) <= len(placed.nodes) <= spec.count:
            yield f"pod set {spec.name} has {len(placed.nodes)} nodes for {spec.count} pods"
        if placed.slices and not (spec.slice and placed.nodes):
            yield f"pod set {spec.name} gets slices that it does not ask for"
        for name in sorted({name for name in placed.nodes if name not in context.cluster.nodes}):
            yield f"node {name} does not exist"


def _quota_faults(
    context: AuditContext, preempt: Preempt, pod_sets: Sequence[PlacedPodSet], gone: Set[str]
) -> Iterator[str]:
    usage = usage_of(context, pod_sets)
    yield from usage_faults(context, preempt.placement, usage)
    for name in preempt.awaits:
        if name not in context.draining:
            yield f"it awaits {name}, which is not draining or is claimed by a hold"
    if context.queue is None:
        yield from victim_faults(PreemptionRules(context), preempt.victims)
        return
    quota_usage = QuotaUsage(context, context.queue, context.draining)
    # The contested quota is the quota that preemption must free. Less is contested if the nodes have room
    # already. Only a search could tell whether they do, so the victims may pass with either set.
    contested_sets = [{key for key, _ in usage}]
    if short := {key for key, amount in usage if amount > quota_usage.own_account.available(key)}:
        contested_sets.append(
            short | {key for key, _ in usage_of(context, list(filter(is_topology_aware, pod_sets)))}
        )
    faults_by_set = (
        list(victim_faults(queue_rules(context, quota_usage, usage, each), preempt.victims))
        for each in contested_sets
    )
    yield from min(faults_by_set, key=len)
    quota_usage.charge(context.draining)
    quota_usage.charge(gone, -1)
    yield from quota_usage.shortfalls(usage)


def _room_faults(context: AuditContext, pod_sets: Sequence[PlacedPodSet], gone: Set[str]) -> Iterator[str]:
    yield from eligibility_faults(pod_sets)
    yield from capacity_faults(context, pod_sets, gone)


def _gang_faults(context: AuditContext, pod_sets: Sequence[PlacedPodSet]) -> Iterator[str]:
    for gang in gangs(pod_sets):
        if request := gang[-1].spec.slice:
            yield from slice_faults(context, gang, request)
        else:
            yield from topology_faults(context, gang)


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
    evicted = {name for name, each in context.admissions.items() if each.phase is not Phase.RUNNING}
    # There must be room once every hold is carried out, and also as soon as this one's wait is over.
    in_the_end = list(_room_faults(context, pod_sets, {*gone, *context.claimed, *evicted}))
    yield from in_the_end or capacity_faults(context, pod_sets, {*gone, *context.draining}, by_holds=False)
    yield from _gang_faults(context, pod_sets)
    yield from pod_faults(context, pod_sets, outcome.placement.bind_order, gone)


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
