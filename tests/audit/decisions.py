"""Builds decisions from explicit nodes and victims, and runs the audit on them."""

from collections.abc import Iterable, Sequence

from slicewright.audit import violations
from slicewright.audit.context import AuditContext
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.queueing import usage_of
from slicewright.model import (
    Cluster,
    Decision,
    Fit,
    Method,
    Placement,
    PodSetPlacement,
    Policy,
    Preempt,
    Proof,
    Protection,
    Shape,
    SlicePlan,
    Tier,
    Victim,
    VictimReason,
    Workload,
)
from tests.builders import FLAVOR, HOUR, NOW, flatten, full_name, slice_on

OWN = (Protection.OWN_QUEUE, VictimReason.IN_CLUSTER_QUEUE)
DEFAULTS = Policy()


def victim(
    name: str, size: int = 8, kind: tuple[Protection, VictimReason] = OWN, priority: int = 0
) -> Victim:
    """Return a victim that has run for an hour."""
    return Victim(full_name(name), kind[1], size * (HOUR + 60), Tier(kind[0], priority))


def plan(name: str, shape: str, nodes: Iterable[str], *, reused: bool = False) -> SlicePlan:
    return SlicePlan(name, Shape.parse(shape), slice_on(name, shape, nodes).partition_ids, reused)


def faults(
    entities: Iterable,
    workload: Workload,
    *nodes: Sequence[str],
    slices: Sequence[SlicePlan] = (),
    delete: Sequence[str] = (),
    victims: Sequence[Victim] = (),
    awaits: Sequence[str] = (),
    policy: Policy = DEFAULTS,
    method: Method = Method.KERNEL,
    order: Sequence[tuple[str, int]] = (),
) -> str:
    """Return the audit's faults for placing each pod set on these nodes. The last one gets `slices`."""
    cluster = Cluster(flatten(entities))
    context = AuditContext(cluster, policy, workload, NOW)
    covered = (
        [each for group in context.queue.resource_groups for each in group.resources] if context.queue else []
    )
    flavors, last = tuple((resource, FLAVOR) for resource in covered), workload.pod_sets[-1]
    listed = [
        (spec, PodSetPlacement(spec.name, tuple(names), tuple(slices) if spec is last else (), flavors))
        for spec, names in zip(workload.pod_sets, nodes, strict=True)
    ]
    usage = usage_of(context, [PlacedPodSet(cluster, *each) for each in listed])
    queue = context.queue.name if context.queue else ""
    placement = Placement(tuple(each for _, each in listed), tuple(delete), queue, usage, tuple(order))
    waits = tuple(map(full_name, awaits))
    outcome = Preempt(placement, tuple(victims), waits) if victims or awaits else Fit(placement)
    decision = Decision(workload.name, outcome, Proof(True, method)).leaving_out(workload.unevaluated)
    return "; ".join(violations(cluster, policy, workload, decision, NOW))
