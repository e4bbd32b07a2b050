"""Checks that pods which are added to a running gang keep to it, and do not preempt it."""

from collections.abc import Iterator, Sequence, Set

from slicewright.audit.context import AuditContext
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.topology import domain_of, levels_of
from slicewright.model import Assignment, Node, Phase, PodSet, PodSetPlacement, Workload
from slicewright.model.matching import NODE_NAME_FIELD
from slicewright.model.names import BLOCK_LABEL, HOSTNAME_LABEL, PARTITION_ID_LABELS


def growth_faults(context: AuditContext, pod_sets: Sequence[PlacedPodSet], gone: Set[str]) -> Iterator[str]:
    if not (gang := context.workload.joins):
        return
    admission = context.admissions.get(gang)
    if admission is None or admission.phase is not Phase.RUNNING or gang in {*gone, *context.claimed}:
        yield f"its pods are added to {gang}, which is not going to run"
        return
    if context.queue and admission.cluster_queue not in ("", context.queue.name):
        yield f"its pods are not in the queue of {gang}"
    parts = list(_parts(context, gang))
    for placed in pod_sets:
        group = placed.spec.topology.group
        for spec, part in parts:
            if spec.name == placed.name or (group and spec.topology.group == group):
                nodes = [context.cluster.nodes[name] for name in part.nodes if name in context.cluster.nodes]
                if any(placed.flavor_of.get(resource, one) != one for resource, one in part.flavors):
                    yield f"pod set {placed.name} is not in the flavors of {gang}"
                yield from _domain_faults(context, placed, nodes, is_same_pod_set=spec.name == placed.name)


def _parts(context: AuditContext, gang: str) -> Iterator[tuple[PodSet, Assignment | PodSetPlacement]]:
    """Yield the pod sets of the gang and of its other additions, each with its nodes and flavors."""

    def specs(workload: Workload, name: str) -> Iterator[PodSet]:
        return (each for each in workload.pod_sets if each.name == name)

    for name, admission in context.admissions.items():
        workload = context.cluster.workloads[name]
        if gang in (name, workload.joins) and name != context.workload.name:
            yield from ((spec, one) for one in admission.assignments for spec in specs(workload, one.pod_set))
    for hold in context.holds:
        if hold.workload.joins == gang:
            placed = hold.outcome.placement.pod_sets
            yield from ((spec, one) for one in placed for spec in specs(hold.workload, one.name))


def _domain_faults(
    context: AuditContext, placed: PlacedPodSet, others: Sequence[Node], *, is_same_pod_set: bool
) -> Iterator[str]:
    spec, gang = placed.spec, context.workload.joins
    level = spec.topology.required
    if level and others and (not spec.slice or level in (BLOCK_LABEL, *PARTITION_ID_LABELS)):
        levels = () if spec.slice else levels_of(context, placed)
        theirs = {domain_of(node, levels, level) for node in others}
        if any(domain_of(node, levels, level) not in theirs for node in placed.nodes):
            yield f"pod set {placed.name} is not in the domain of {level} that {gang} runs in"
    if spec.exclusive and is_same_pod_set:
        level = HOSTNAME_LABEL if spec.exclusive.level == NODE_NAME_FIELD else spec.exclusive.level
        theirs = {domain_of(node, (), level) for node in others}
        if any(domain_of(node, (), level) in theirs for node in placed.nodes):
            yield f"pod set {placed.name} shares a domain of {level} with another of the groups of {gang}"
