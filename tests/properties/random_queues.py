"""Random trees of cohorts and queues, random policies, and the states that a running workload can be in."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from random import Random

from msgspec.structs import replace

from slicewright.model import (
    ClusterQueue,
    Cohort,
    Entity,
    Fit,
    Fungibility,
    Hold,
    LocalQueue,
    Phase,
    Placement,
    PodSetPlacement,
    Policy,
    Preempt,
    Preemption,
    Protection,
    Quota,
    ResourceGroup,
    SlicePlan,
    Tier,
    Victim,
    VictimReason,
    Workload,
)
from slicewright.model.policy import Strategy
from tests.builders import FLAVOR, HOUR, NOW, full_name, running

HOME = "q0"
"""The pending workload's queue."""

_COHORT_TREES = (
    {"root": ""},
    {"root": "", "left": "root", "right": "root"},
    {"root": "", "left": "root", "deep": "left"},
)
_WEIGHTS = (Fraction(1), Fraction(1), Fraction(1), Fraction(2), Fraction(1, 3), Fraction(0), Fraction(10**7))
_FINAL: Strategy = "LessThanOrEqualToFinalShare"
_INITIAL: Strategy = "LessThanInitialShare"


def chance(rng: Random, probability: float) -> bool:
    return rng.random() < probability


def random_policy(rng: Random, *, fair: bool) -> Policy:
    return Policy(
        victim_charge=rng.choice([64 * HOUR, 64 * HOUR, 1000, 0]),
        restart_seconds=rng.choice([60, 60, 600]),
        min_run_seconds=rng.choice([0, 0, 0, HOUR]),
        max_unsaved_seconds=rng.choice([None, None, None, None, 6 * HOUR]),
        accept_degraded=chance(rng, 0.85),
        fair_sharing=fair,
        fair_sharing_strategies=rng.choice([(_FINAL, _INITIAL), (_FINAL,), (_INITIAL,)]),
        budget_ms=60_000,
    )


def random_queues(
    rng: Random, groups: Sequence[ResourceGroup], capacity: Mapping[str, int], step: Mapping[str, int]
) -> list[Entity]:
    """Return queues whose quotas add up to about `capacity` in each flavor, in multiples of `step`."""
    parents, count = rng.choice(_COHORT_TREES), rng.randint(2, 4)
    plenty = rng.choice([0.8, 1, 1, 1.3, 2])

    def quotas(weight: float, *, limits: bool) -> tuple[Quota, ...]:
        def amount(resource: str, part: float) -> int:
            return round(part * capacity[resource] / step[resource]) * step[resource]

        return tuple(
            Quota(
                flavor,
                resource,
                amount(resource, plenty * weight * rng.uniform(0.7, 1.3)),
                amount(resource, rng.random() / 2) if limits and chance(rng, 0.15) else None,
                amount(resource, rng.random() / 3) if limits and chance(rng, 0.2) else None,
            )
            for group in groups
            for flavor in group.flavors
            for resource in group.resources
        )

    weights = [rng.choice([0, 2, 3, 4]), *(rng.choice([0, 0, 1, 2]) for _ in range(count - 1))]
    spare = {name: rng.choice([0, 0, 1, 2]) for name in parents}
    spare["root"] += not any(weights)
    total = sum(weights) + sum(spare.values())
    entities: list[Entity] = [
        Cohort(name, parent, quotas(spare[name] / total, limits=bool(parent)), rng.choice(_WEIGHTS))
        for name, parent in parents.items()
    ]
    for index, weight in enumerate(weights):
        queue = _random_queue(rng, f"q{index}", rng.choice(list(parents)))
        entities.append(
            replace(queue, resource_groups=tuple(groups), quotas=quotas(weight / total, limits=True))
        )
        entities.append(LocalQueue(full_name(queue.name), queue.name))
    return entities


def queue_names(entities: Sequence[Entity]) -> list[str]:
    """Return the queues that a running workload may be in. The empty name bypasses quota."""
    names = [each.name for each in entities if isinstance(each, ClusterQueue)]
    return [*names * 8, ""]


def random_start(rng: Random, workload: Workload, nodes: Sequence[str], flavor: str = FLAVOR) -> Workload:
    age = rng.randint(60, 10 * HOUR)
    workload = replace(
        workload, priority=rng.choice([0, 0, 1, 1, 2]), queued_at=NOW - age, protected=chance(rng, 0.04)
    )
    saved_ago = rng.randint(-HOUR, 12 * HOUR) if chance(rng, 0.5) else None
    phase = rng.choices(list(Phase), [24, 2, 1])[0]
    return running(workload, nodes, age=age, saved_ago=saved_ago, phase=phase, flavor=flavor)


def as_pending(rng: Random, workload: Workload, queues: Sequence[str]) -> Workload:
    queue = HOME if HOME in queues and chance(rng, 0.97) else ""
    return replace(workload, queue=queue, priority=rng.choice([1, 2, 2, 3]), queued_at=NOW - 5 * HOUR)


def random_hold(rng: Random, like: Workload, slices: tuple[SlicePlan, ...] = ()) -> list[Entity]:
    """Return a hold on the nodes of `like`, with or without `like` as its victim. Some holds have expired."""
    admission = like.admission
    assert admission
    pod_sets = tuple(
        PodSetPlacement(each.pod_set, each.nodes, slices, each.flavors) for each in admission.assignments
    )
    placement = Placement(pod_sets, (), admission.cluster_queue, admission.usage)
    holder = replace(like, name=f"{like.name}-holder", admission=None)
    expires_at = NOW + rng.choice([60, 60, 60, 0])
    if admission.phase is Phase.DRAINING or chance(rng, 0.5):
        return [Hold(holder, Fit(placement), expires_at)]
    victim = Victim(like.name, VictimReason.IN_CLUSTER_QUEUE, 0, Tier(Protection.FREE, 0))
    return [like, Hold(holder, Preempt(placement, (victim,)), expires_at)]


def _random_queue(rng: Random, name: str, cohort: str) -> ClusterQueue:
    reclaim = rng.choice(["Any", "Any", "Any", "LowerPriority", "LowerPriority", "Never"])
    borrows = reclaim != "Never" and chance(rng, 0.5)
    preemption = Preemption(
        rng.choice(["LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority", "Never"]),
        reclaim,
        "LowerPriority" if borrows else "Never",
        rng.choice([None, None, 0, 1]) if borrows else None,
    )
    fungibility = Fungibility(
        rng.choice(["MayStopSearch", "MayStopSearch", "TryNextFlavor"]),
        rng.choice(["TryNextFlavor", "TryNextFlavor", "MayStopSearch"]),
        rng.choice(["BorrowingOverPreemption", "BorrowingOverPreemption", "PreemptionOverBorrowing"]),
    )
    return ClusterQueue(
        name,
        cohort=cohort,
        preemption=preemption,
        fungibility=fungibility,
        stopped=name != HOME and chance(rng, 0.04),
        weight=rng.choice(_WEIGHTS),
    )
