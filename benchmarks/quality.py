"""Compares Slicewright's answers with Kueue's, by Slicewright's cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.kueue_runner import KueueAnswer
from benchmarks.scenarios import outcome
from benchmarks.timing import TimedDecision
from slicewright.model import Cluster, FlavorResource, Policy, Preempt, Protection, Tier, Usage, Workload

Pair = tuple[TimedDecision, KueueAnswer]
Cost = list[tuple[Tier, int]]
"""By tier, the most protected first, so that the lesser list is the cheaper set."""

_TALLIES = ("need_victims", "cheapest", "victims", "lost_accelerator_hours", "left_waiting")
_BEST_FIRST = ("fit", "preempt", "wait", "invalid")


class Costs:
    """The cost of any victims, worked out apart from the engine. Cohorts must have no quota of their own."""

    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster, self._policy = cluster, policy
        used = defaultdict[str, Counter[FlavorResource]](Counter)
        for each in cluster.workloads.values():
            if each.admission:
                used[each.admission.cluster_queue].update(dict(each.admission.usage))
        # A queue's unused quota is in two parts: what it keeps, and what it and its cohorts may lend.
        self._kept = defaultdict[str, Counter[FlavorResource]](Counter)
        self._lendable = defaultdict[str, Counter[FlavorResource]](Counter)
        for name, queue in cluster.cluster_queues.items():
            for quota in queue.quotas:
                key = (quota.flavor, quota.resource)
                unused = quota.nominal - used[name][key]
                lendable = unused if quota.lending_limit is None else min(unused, quota.lending_limit)
                self._kept[name][key] = unused - lendable
                for each in self._lineage(name):
                    self._lendable[each][key] += lendable

    def lost_seconds(self, victim: Workload, now: int) -> int:
        assert victim.admission
        saved_at = max(victim.admission.reserved_at, victim.admission.checkpoint_at or 0)
        return victim.size * (now - saved_at + self._policy.restart_seconds)

    def of(self, names: Iterable[str], asked: TimedDecision) -> Cost:
        """The cost of evicting these workloads for the quota that our decision takes."""
        preempt, queue = asked.decision.outcome, self._cluster.queue_of(asked.workload)
        assert queue
        request = preempt.placement.usage if isinstance(preempt, Preempt) else ()
        by_tier = Counter[Tier]()
        for victim in map(self._cluster.workloads.__getitem__, names):
            tier = Tier(self._protection(victim, queue.name, request), victim.priority)
            by_tier[tier] += self.lost_seconds(victim, asked.now) + self._policy.victim_charge
        return sorted(by_tier.items(), reverse=True)

    def _protection(self, victim: Workload, queue: str, request: Usage) -> Protection:
        assert victim.admission
        if victim.admission.cluster_queue == queue:
            return Protection.OWN_QUEUE
        reclaims = self._policy.fair_sharing or any(
            all(amount <= self._kept[queue][key] + self._lendable[owner][key] for key, amount in request)
            for owner in self._lineage(queue) - self._lineage(victim.admission.cluster_queue)
        )
        return Protection.RECLAIMABLE if reclaims else Protection.OTHER_QUEUE

    def _lineage(self, queue: str) -> set[str]:
        found, cohort = {queue}, self._cluster.cluster_queues[queue].cohort
        while cohort:
            found.add(cohort)
            cohort = self._cluster.cohorts[cohort].parent
        return found


def worse_than_kueue(pairs: Iterable[Pair], costs: Costs) -> Iterator[str]:
    """Yield a message for each workload for which Kueue has the better outcome, or the cheaper victims."""
    for ours, theirs in pairs:
        kind = outcome(ours.decision)
        if _BEST_FIRST.index(kind) > _BEST_FIRST.index(theirs.outcome):
            yield f"{theirs.workload}: our answer is {kind}, and Kueue's is {theirs.outcome}"
        elif theirs.victims and costs.of(_victims(ours), ours) > costs.of(theirs.victims, ours):
            claim = ", which claim a proof" if ours.decision.proof.optimal else ""
            yield f"{theirs.workload}: Kueue's victims cost less than ours{claim}"


def compare(pairs: Sequence[Pair], cluster: Cluster, costs: Costs) -> dict[str, dict[str, float]]:
    """Lost work and victims are summed where both sides preempt, so that waiting saves none."""
    sides: dict[str, dict[str, float]] = {
        side: dict.fromkeys(_TALLIES, 0) for side in ("slicewright", "kueue")
    }
    for ours, theirs in pairs:
        sides["slicewright"]["left_waiting"] += outcome(ours.decision) == "wait"
        sides["kueue"]["left_waiting"] += theirs.outcome == "wait"
        victims = {"slicewright": _victims(ours), "kueue": theirs.victims}
        if outcome(ours.decision) == "fit" or not any(victims.values()):
            continue
        paid = {side: costs.of(names, ours) for side, names in victims.items() if names}
        for side, tally in sides.items():
            tally["need_victims"] += 1
            tally["cheapest"] += paid.get(side) == min(paid.values())
            if len(paid) == len(sides):
                tally["victims"] += len(victims[side])
                lost = sum(costs.lost_seconds(cluster.workloads[name], ours.now) for name in victims[side])
                tally["lost_accelerator_hours"] += lost / 3600
    return sides


def _victims(timed: TimedDecision) -> tuple[str, ...]:
    answer = timed.decision.outcome
    return tuple(victim.workload for victim in answer.victims) if isinstance(answer, Preempt) else ()
