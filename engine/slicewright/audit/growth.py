"""Checks that pods which are added to a running gang keep to it, and do not preempt it."""

from collections.abc import Iterator, Sequence, Set

from slicewright.audit.context import AuditContext
from slicewright.audit.lookup import Lookup
from slicewright.audit.node_usage import workload_of
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.topology import domain_of, levels_of
from slicewright.model import Assignment, Hold, Node, Phase, PodSet, PodSetPlacement, Workload
from slicewright.model.matching import NODE_NAME_FIELD
from slicewright.model.names import BLOCK_LABEL, HOSTNAME_LABEL, PARTITION_ID_LABELS

_BY_GANG_JOINED = Lookup[str, Workload | Hold](
    (Workload, Hold), lambda each: (gang,) if (gang := workload_of(each).joins) else ()
)


def growth_faults(context: AuditContext, pod_sets: Sequence[PlacedPodSet], gone: Set[str]) -> Iterator[str]:
    gang = context.workload.joins
    admission = context.admissions.get(gang)
    if admission is None or admission.phase is not Phase.RUNNING or gang in gone or gang in context.claimed:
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
    holders = {id(running := context.cluster.workloads[gang]): running}
    for holder in (holders | context.totals.groups(_BY_GANG_JOINED).get(gang, {})).values():
        parts: list[tuple[str, Assignment | PodSetPlacement]] = []
        if isinstance(holder, Hold):
            parts += [(each.name, each) for each in holder.outcome.placement.pod_sets]
        elif holder.name != context.workload.name:
            parts += [(each.pod_set, each) for each in context.admissions[holder.name].assignments]
        specs = workload_of(holder).pod_sets
        yield from ((spec, part) for name, part in parts for spec in specs if spec.name == name)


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
