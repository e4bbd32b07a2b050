"""Checks that a gang on dynamic TPU slices fills whole, usable partitions: those that its plans list."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from slicewright.audit.context import AuditContext
from slicewright.audit.partitions import block_of, partitions_of
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.topology import is_in_runs
from slicewright.model import Node, SlicePlan, SliceRequest
from slicewright.model.names import (
    BLOCK_LABEL,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    RESERVATION_LABEL,
)
from slicewright.model.shape import CHIPS_PER_HOST

_SLICE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,47}[a-z0-9])?")


def slice_faults(context: AuditContext, gang: Sequence[PlacedPodSet], request: SliceRequest) -> Iterator[str]:
    """Check one gang's slices. `gang` is the leader's pod set, if there is one, and then the workers'."""
    *leaders, workers = gang
    ranks = [node for placed in gang if placed.spec.chips_per_pod for node in placed.nodes]
    size = request.shape.chips // workers.spec.chips_per_pod
    if len(workers.slices) * size != len(ranks) or any(leader.slices for leader in leaders):
        yield f"pod set {workers.name} lists the wrong number of slices for {len(ranks)} pods"
        return
    selects_health = PARTITION_STATE_LABELS[request.shape.level] in workers.spec.node_filter.label_keys
    accept_degraded = context.policy.accept_degraded or selects_health
    for index, plan in enumerate(workers.slices):
        yield from _request_faults(plan, request)
        yield from _rank_faults(context, plan, ranks[index * size : (index + 1) * size], workers)
        for level, name in partitions_of(plan):
            if defect := context.partitions.defect((level, name), accept_degraded=accept_degraded):
                yield f"partition {name} of slice {plan.name} {defect}"
    for leader in leaders:
        if leader.nodes[0] not in ranks:
            yield f"the leader {leader.name} is outside its workers' slice"
    required = workers.spec.topology.required
    if required in (BLOCK_LABEL, *PARTITION_ID_LABELS) and _spans_domains(ranks, required):
        yield f"pod set {workers.name} is not in one domain of {required}"


def _request_faults(plan: SlicePlan, request: SliceRequest) -> Iterator[str]:
    if plan.shape != request.shape:
        yield f"slice {plan.name} has the shape {plan.shape}, not {request.shape}"
    if request.name and plan.name != request.name:
        yield f"slice {plan.name} is not the slice {request.name} that the pods name"
    if not (request.name or plan.reused or _SLICE_NAME.fullmatch(plan.name)):
        yield f"{plan.name!r} is not a valid name for a Slice"


def _rank_faults(
    context: AuditContext, plan: SlicePlan, ranks: list[Node], workers: PlacedPodSet
) -> Iterator[str]:
    if len(set(map(block_of, ranks))) > 1:
        yield f"slice {plan.name} spans blocks"
    if _spans_domains(ranks, RESERVATION_LABEL):
        yield f"slice {plan.name} spans reservations"
    if not len(set(plan.partition_ids)) == len(plan.partition_ids) == plan.shape.partitions:
        yield f"slice {plan.name} does not list {plan.shape.partitions} different partitions"
        return
    names, size = [node.name for node in ranks], len(ranks) // plan.shape.partitions
    per_host = CHIPS_PER_HOST // workers.spec.chips_per_pod
    for index, partition in enumerate(partitions_of(plan)):
        run = names[index * size : (index + 1) * size]
        full = {host.name: per_host for host in context.partitions.hosts(partition)}
        if Counter(run) != full or not is_in_runs(run):
            yield f"consecutive ranks do not fill partition {partition[1]} of slice {plan.name}"


def _spans_domains(nodes: list[Node], label: str) -> bool:
    return len({node.labels.get(label, "") for node in nodes}) > 1
