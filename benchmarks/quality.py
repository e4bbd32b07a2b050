"""Compares Slicewright's victims with Kueue's, by the objective, on queues in one flat cohort."""

from collections import Counter
from collections.abc import Iterable, Sequence

from benchmarks.kueue_runner import KueueAnswer
from benchmarks.scenarios import outcome
from benchmarks.timing import TimedDecision
from slicewright.model import Cluster, Policy, Preempt, Workload

Cost = list[tuple[tuple[bool, int], int]]
"""By tier, the most protected first, so that the lesser list is the cheaper set."""

_TALLIES = ("need_victims", "cheapest", "victims", "lost_accelerator_hours", "left_waiting")


def lost_seconds(victim: Workload, policy: Policy, now: int) -> int:
    assert victim.admission
    saved_at = max(victim.admission.reserved_at, victim.admission.checkpoint_at or 0)
    return victim.size * (now - saved_at + policy.restart_seconds)


def cost(
    preemptor: Workload, victims: Iterable[Workload], cluster: Cluster, policy: Policy, now: int
) -> Cost:
    # In a flat cohort all other queues' workloads are of one class for a given preemptor.
    own_queue = cluster.local_queues[f"{preemptor.namespace}/{preemptor.queue}"].cluster_queue
    by_tier: Counter[tuple[bool, int]] = Counter()
    for victim in victims:
        assert victim.admission
        tier = (victim.admission.cluster_queue == own_queue, victim.priority)
        by_tier[tier] += lost_seconds(victim, policy, now) + policy.victim_charge
    return sorted(by_tier.items(), reverse=True)


def compare(
    pairs: Sequence[tuple[TimedDecision, KueueAnswer]], cluster: Cluster, policy: Policy
) -> dict[str, dict[str, float]]:
    """Lost work and victims are summed where both sides preempt, so that waiting saves none."""
    sides: dict[str, dict[str, float]] = {
        side: dict.fromkeys(_TALLIES, 0) for side in ("slicewright", "kueue")
    }
    for ours, theirs in pairs:
        sides["slicewright"]["left_waiting"] += outcome(ours.decision) == "wait"
        sides["kueue"]["left_waiting"] += theirs.outcome == "wait"
        answer = ours.decision.outcome
        names = {
            "slicewright": [victim.workload for victim in answer.victims]
            if isinstance(answer, Preempt)
            else [],
            "kueue": list(theirs.victims),
        }
        if outcome(ours.decision) == "fit" or not any(names.values()):
            continue
        victims = {side: [cluster.workloads[name] for name in names[side]] for side in sides if names[side]}
        costs = {side: cost(ours.workload, each, cluster, policy, ours.now) for side, each in victims.items()}
        least = min(costs.values())
        if ours.decision.proof.optimal and costs.get("slicewright") != least:
            raise AssertionError(f"{ours.workload.name}: Kueue's victims beat an answer that claims a proof")
        for side, tally in sides.items():
            tally["need_victims"] += 1
            tally["cheapest"] += costs.get(side) == least
            if len(victims) == len(sides):
                tally["victims"] += len(victims[side])
                lost = sum(lost_seconds(victim, policy, ours.now) for victim in victims[side])
                tally["lost_accelerator_hours"] += lost / 3600
    return sides
