"""Checks that a gang on dynamic TPU slices fills whole, usable partitions: those that its plans list."""

import re
from collections.abc import Sequence

from slicewright.audit.context import AuditContext
from slicewright.audit.partitions import layout_of, values_of
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.model import SlicePlan, SliceRequest
from slicewright.model.names import (
    BLOCK_LABEL,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    RESERVATION_LABEL,
)
from slicewright.model.shape import CHIPS_PER_HOST

_SLICE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,47}[a-z0-9])?")
_LEVELS = frozenset((BLOCK_LABEL, *PARTITION_ID_LABELS))


def slice_faults(context: AuditContext, gang: Sequence[PlacedPodSet], request: SliceRequest) -> list[str]:
    """Check one gang's slices. `gang` is the leader's pod set, if there is one, and then the workers'."""
    *leaders, workers = gang
    shape, per_pod = request.shape, workers.chips_per_pod
    ranks: list[str] = []
    for placed in gang:
        if placed.chips_per_pod:
            ranks += placed.names
    size = shape.chips // per_pod
    if len(workers.slices) * size != len(ranks) or [leader for leader in leaders if leader.slices]:
        return [f"pod set {workers.name} lists the wrong number of slices for {len(ranks)} pods"]
    accept_degraded = (
        context.policy.accept_degraded
        or PARTITION_STATE_LABELS[shape.level] in workers.spec.node_filter.label_keys
    )
    faults: list[str] = []
    blocks: set[str | None] = set()
    for index, plan in enumerate(workers.slices):
        faults += _request_faults(plan, request)
        run = ranks[index * size : (index + 1) * size]
        faults += _partition_faults(context, plan, run, per_pod, accept_degraded, blocks)
    required = workers.spec.topology.required
    if required in _LEVELS:
        # With no fault so far, the ranks are exactly the hosts of the partitions.
        domains = blocks if required == BLOCK_LABEL and not faults else _values(context, ranks, required)
        if len(domains) > 1:
            faults.append(f"pod set {workers.name} is not in one domain of {required}")
    for leader in leaders:
        if leader.names[0] not in ranks:
            faults.append(f"the leader {leader.name} is outside its workers' slice")
    return faults


def _request_faults(plan: SlicePlan, request: SliceRequest) -> list[str]:
    faults = []
    if plan.shape != request.shape:
        faults.append(f"slice {plan.name} has the shape {plan.shape}, not {request.shape}")
    if request.name and plan.name != request.name:
        faults.append(f"slice {plan.name} is not the slice {request.name} that the pods name")
    if not (request.name or plan.reused or _SLICE_NAME.fullmatch(plan.name)):
        faults.append(f"{plan.name!r} is not a valid name for a Slice")
    return faults


def _partition_faults(
    context: AuditContext,
    plan: SlicePlan,
    ranks: list[str],
    chips_per_pod: int,
    accept_degraded: bool,
    blocks: set[str | None],
) -> list[str]:
    """Check that the ranks of one slice fill its partitions in order, and that those are usable.

    The blocks of the partitions are added to `blocks`.
    """
    known = context.partitions
    names, (level, wanted) = plan.partition_ids, layout_of(plan.shape)
    if len(names) != wanted or (wanted > 1 and len(set(names)) != wanted):
        return [
            f"slice {plan.name} does not list {wanted} different partitions",
            *_span_faults(context, plan, ranks),
        ]
    size, per_host = len(ranks) // wanted, CHIPS_PER_HOST // chips_per_pod
    faults = []
    places: set[tuple[str | None, str | None]] = set()
    for index, name in enumerate(names):
        hosts = known.read((level, name))
        places.update(hosts.places)
        if not _fills(ranks[index * size : (index + 1) * size], hosts.names, per_host):
            faults.append(f"consecutive ranks do not fill partition {name} of slice {plan.name}")
        if defect := known.defect_of(hosts, accept_degraded):
            faults.append(f"partition {name} of slice {plan.name} {defect}")
    for block, _ in places:
        blocks.add(block)
    # Ranks that fill their partitions are wherever those are.
    return faults + _span_faults(context, plan, ranks) if faults or len(places) > 1 else faults


def _span_faults(context: AuditContext, plan: SlicePlan, ranks: list[str]) -> list[str]:
    labels = {"blocks": BLOCK_LABEL, "reservations": RESERVATION_LABEL}.items()
    return [
        f"slice {plan.name} spans {what}" for what, key in labels if len(_values(context, ranks, key)) > 1
    ]


def _fills(ranks: list[str], hosts: frozenset[str], per_host: int) -> bool:
    """Return whether each of the hosts has `per_host` consecutive ranks, and no rank is elsewhere."""
    firsts = ranks if per_host == 1 else ranks[::per_host]
    for offset in range(1, per_host):
        if ranks[offset::per_host] != firsts:
            return False
    return len(firsts) == len(hosts) and hosts == frozenset(firsts)


def _values(context: AuditContext, nodes: list[str], label: str) -> set[str | None]:
    return set(values_of(map(context.cluster.nodes.__getitem__, nodes), label, ""))
