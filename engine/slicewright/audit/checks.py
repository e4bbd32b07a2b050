"""Runs every check on one decision."""

from collections.abc import Iterator, Sequence, Set

from slicewright.audit.existing_slices import Wiring
from slicewright.audit.nodes import capacity_faults, eligibility_faults
from slicewright.audit.placed import Placed, gangs
from slicewright.audit.queueing import flavor_faults, queue_faults, usage_faults, usage_of
from slicewright.audit.quota_usage import Ledger
from slicewright.audit.scene import Scene
from slicewright.audit.slices import slice_faults
from slicewright.audit.topology import is_topology_aware, topology_faults
from slicewright.audit.victims import Rules, queue_rules, victim_faults
from slicewright.model import Decision, Fit, Method, Placement, Preempt


def decision_faults(scene: Scene, decision: Decision) -> list[str]:
    outcome = decision.outcome
    if decision.workload != scene.workload.name:
        return [f"the decision is about {decision.workload}"]
    if not isinstance(outcome, Fit | Preempt):
        return []
    if malformed := list(_form_faults(scene, outcome.placement)):
        return malformed
    listed = zip(scene.workload.pod_sets, outcome.placement.pod_sets, strict=True)
    pod_sets = [Placed(scene.cluster, spec, placement) for spec, placement in listed if placement.nodes]
    preempt = outcome if isinstance(outcome, Preempt) else Preempt(outcome.placement, ())
    gone = {*(victim.workload for victim in preempt.victims), *preempt.awaits} & scene.admissions.keys()
    if decision.proof.method is Method.HOLD:
        return list(_hold_faults(scene, outcome, pod_sets, gone))
    faults = [*queue_faults(scene), *flavor_faults(scene, pod_sets)]
    faults = faults or list(_quota_faults(scene, preempt, pod_sets, gone))
    if outcome is preempt and not (preempt.victims or preempt.awaits):
        faults.append("it preempts, but has no victims and awaits none")
    wiring = Wiring(scene, pod_sets, outcome.placement.delete_slices, gone)
    return [*faults, *_room_faults(scene, pod_sets, gone), *wiring.faults(), *_gang_faults(scene, pod_sets)]


def _form_faults(scene: Scene, placement: Placement) -> Iterator[str]:
    workload = scene.workload
    if workload.error:
        yield f"an invalid workload is placed: {workload.error}"
    if [each.name for each in placement.pod_sets] != [each.name for each in workload.pod_sets]:
        yield "the placement does not list the workload's pod sets in their order"
        return
    for spec, placed in zip(workload.pod_sets, placement.pod_sets, strict=True):
        if not (spec.count if spec.min_count is None else spec.min_count) <= len(placed.nodes) <= spec.count:
            yield f"pod set {spec.name} has {len(placed.nodes)} nodes for {spec.count} pods"
        if placed.slices and not (spec.slice and placed.nodes):
            yield f"pod set {spec.name} gets slices that it does not ask for"
        for name in sorted({name for name in placed.nodes if name not in scene.cluster.nodes}):
            yield f"node {name} does not exist"


def _quota_faults(
    scene: Scene, preempt: Preempt, pod_sets: Sequence[Placed], gone: Set[str]
) -> Iterator[str]:
    usage = usage_of(scene, pod_sets)
    yield from usage_faults(scene, preempt.placement, usage)
    for name in preempt.awaits:
        if name not in scene.draining:
            yield f"it awaits {name}, which is not draining or is claimed by a hold"
    if scene.queue is None:
        yield from victim_faults(Rules(scene), preempt.victims)
        return
    ledger = Ledger(scene, scene.queue, scene.draining)
    # Less is contested if the nodes have room as it is. Only a search could tell, so either reading may hold.
    readings = [{key for key, _ in usage}]
    if short := {key for key, amount in usage if amount > ledger.home.available(key)}:
        readings.append(
            short | {key for key, _ in usage_of(scene, list(filter(is_topology_aware, pod_sets)))}
        )
    verdicts = (
        list(victim_faults(queue_rules(scene, ledger, usage, each), preempt.victims)) for each in readings
    )
    yield from min(verdicts, key=len)
    ledger.charge(scene.draining)
    ledger.charge(gone, -1)
    yield from ledger.shortfalls(usage)


def _room_faults(scene: Scene, pod_sets: Sequence[Placed], gone: Set[str]) -> Iterator[str]:
    yield from eligibility_faults(pod_sets)
    yield from capacity_faults(scene, pod_sets, gone)


def _gang_faults(scene: Scene, pod_sets: Sequence[Placed]) -> Iterator[str]:
    for gang in gangs(pod_sets):
        if request := gang[-1].spec.slice:
            yield from slice_faults(scene, gang, request)
        else:
            yield from topology_faults(scene, gang)


def _hold_faults(
    scene: Scene, outcome: Fit | Preempt, pod_sets: Sequence[Placed], gone: Set[str]
) -> Iterator[str]:
    """A kept hold has its quota and its victims already, and its Slices may be half made. Its nodes count."""
    hold = scene.cluster.holds.get(scene.workload.name)
    if hold is None or hold.expires_at <= scene.now:
        yield "it keeps a hold that does not exist or has expired"
    elif [each.nodes for each in hold.outcome.placement.pod_sets] != [
        each.nodes for each in outcome.placement.pod_sets
    ]:
        yield "it keeps a hold, but on other nodes"
    gone = {*gone, *scene.claimed, *scene.draining}
    yield from _room_faults(scene, pod_sets, gone)
    yield from _gang_faults(scene, pod_sets)
