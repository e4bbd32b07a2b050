"""Finds the best decision by brute force, trying every choice of flavors, set of victims and placement."""

from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from itertools import combinations, product
from math import lcm
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.audit.context import AuditContext
from slicewright.audit.disruption_budgets import budget_faults
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.queueing import flavor_faults, queue_faults, usage_of
from slicewright.audit.quota_usage import QuotaUsage
from slicewright.audit.topology import is_topology_aware
from slicewright.audit.victims import PreemptionRules, queue_rules
from slicewright.model import (
    Decision,
    Fit,
    Fungibility,
    Placement,
    PodSet,
    PodSetPlacement,
    Preempt,
    Proof,
    Victim,
    VictimReason,
    Wait,
    Workload,
)
from slicewright.model.names import PODS
from slicewright.model.workload import gangs_of
from tests.oracle.costs import PlacementCost, victim_cost
from tests.oracle.kueue_method import KueueAnswer, KueueMethod
from tests.oracle.placements import Flavors, Placements

_FIT, _RECLAIM, _PREEMPT = range(3)


class Answer(NamedTuple):
    """An outcome in one flavor assignment, with what Kueue's scan over flavors ranks it by."""

    outcome: Fit | Preempt
    mode: int
    height: int
    """How many cohorts up the request borrows. It is 0 within nominal quota."""


def best_decisions(context: AuditContext) -> list[Decision]:
    """Return the optimal decisions. Victim sets of equal cost can differ in which flavor then wins."""
    for counts in _pod_counts(context.workload):
        decisions = _best_at_full_size(resized(context, counts))
        if not isinstance(decisions[0].outcome, Wait):
            break
    return decisions


def resized(context: AuditContext, counts: Sequence[int]) -> AuditContext:
    """Return the same context with exactly these numbers of pods."""
    listed = zip(context.workload.pod_sets, counts, strict=True)
    pod_sets = tuple(replace(spec, count=count, min_count=None) for spec, count in listed)
    return AuditContext(
        context.cluster, context.policy, replace(context.workload, pod_sets=pod_sets), context.now
    )


def _pod_counts(workload: Workload) -> Iterator[tuple[int, ...]]:
    """Yield the numbers of pods to try, largest first. As in Kueue, at most one pod set has a minimum."""
    assert sum(spec.min_count is not None for spec in workload.pod_sets) <= 1

    def counts(spec: PodSet) -> range:
        run = spec.topology.layers[0].size if spec.topology.layers else 1
        step = spec.slice.shape.chips // spec.chips_per_pod if spec.slice and spec.min_count else run
        step = lcm(step, spec.exclusive.size if spec.exclusive else 1)
        return range(spec.count, (spec.min_count or spec.count) - 1, -step)

    return product(*map(counts, workload.pod_sets))


def _best_at_full_size(context: AuditContext) -> list[Decision]:
    assignments = (
        []
        if any(queue_faults(context))
        else [PlainAssignment(context, each) for each in flavor_choices(context)]
    )
    answers = [found for assignment in assignments if (found := assignment.best())]
    fungibility = context.queue.fungibility if context.queue else Fungibility()
    distinct = ({answer[1:]: answer for answer in found}.values() for found in answers)
    outcomes = [_scan(each, fungibility).outcome for each in product(*distinct)] if answers else [Wait("")]
    return [Decision(context.workload.name, outcome, Proof(optimal=True)) for outcome in outcomes]


def flavor_choices(context: AuditContext) -> Iterator[Flavors]:
    """Yield each choice of one flavor for each gang and resource group, in the order that Kueue tries."""

    def counted(spec: PodSet) -> list[str]:
        asked = (resource for resource, _ in (*spec.requests, (PODS, 1)))
        return [each for each in asked if not each.startswith(context.policy.exclude_resource_prefixes)]

    slots = [
        (gang, group)
        for gang in gangs_of(context.workload.pod_sets)
        for group in (context.queue.resource_groups if context.queue else ())
        if any(resource in group.resources for spec in gang for resource in counted(spec))
    ]
    for choice in product(*(group.flavors for _, group in slots)):
        flavors: dict[str, tuple[tuple[str, str], ...]] = {}
        for (gang, group), flavor in zip(slots, choice, strict=True):
            for spec in gang:
                pairs = [(resource, flavor) for resource in counted(spec) if resource in group.resources]
                flavors[spec.name] = tuple(sorted((*flavors.get(spec.name, ()), *pairs)))
        yield flavors


class PlainAssignment:
    """The workload in one flavor assignment, solved by brute force."""

    def __init__(self, context: AuditContext, flavors: Flavors) -> None:
        self._context, self._flavors = context, flavors
        anywhere = next(iter(context.cluster.nodes))
        self._pod_sets = [
            PlacedPodSet(
                context.cluster, spec, PodSetPlacement(spec.name, (anywhere,) * spec.count, (), pairs)
            )
            for spec in context.workload.pod_sets
            for pairs in [flavors.get(spec.name, ())]
        ]
        self._usage = usage_of(context, self._pod_sets)
        self._quota_usage = QuotaUsage(context, context.queue, context.draining) if context.queue else None

    def best(self) -> list[Answer]:
        """Return the best placement that needs nobody to leave, or else all the cheapest sets of victims."""
        context = self._context
        if any(flavor_faults(context, self._pod_sets)):
            return []
        now = QuotaUsage(context, context.queue, set()) if context.queue else None
        if not (now and any(now.shortfalls(self._usage))):
            placements = Placements(context, self._flavors, set())
            cheapest_first = sorted(placements.unordered(), key=PlacementCost(context))
            if placement := next(placements.that_can_arrive(cheapest_first), None):
                return [Answer(Fit(self._charged(placement)), _FIT, self._height(set()))]
        return list(self._cheapest())

    def allows(self, victims: Set[str]) -> bool:
        """Return whether these candidates may be evicted together, and whether that frees enough quota."""
        if self._quota_usage:
            with self._quota_usage.without(victims):
                if any(self._quota_usage.shortfalls(self._usage)):
                    return False
        return not any(self.rules.faults_of_set(victims)) and not any(budget_faults(self._context, victims))

    def place_after(self, victims: Set[str]) -> Placement | None:
        """Return a placement once these victims have gone, or None if they may not go or nothing fits."""
        if not self.allows(victims):
            return None
        return next(iter(Placements(self._context, self._flavors, {*victims, *self._context.draining})), None)

    def _cheapest(self) -> Iterator[Answer]:
        context, least = self._context, None
        candidates = list(self.candidates.values())
        everyone = {*context.draining, *(victim.workload for victim in candidates)}
        # An eviction can break an affinity or a spread, so those two rule out no subset of the victims.
        if not any(Placements(context, self._flavors, everyone).unordered()):
            return
        subsets = (each for size in range(len(candidates) + 1) for each in combinations(candidates, size))
        for victims in sorted(subsets, key=lambda each: victim_cost(context.policy, each)):
            if least is not None and victim_cost(context.policy, victims) > least:
                return
            names = {victim.workload for victim in victims}
            if placement := self.place_after(names):
                least = victim_cost(context.policy, victims)
                own = any(victim.reason is VictimReason.IN_CLUSTER_QUEUE for victim in victims)
                outcome = Preempt(self._charged(placement), victims, tuple(sorted(context.draining)))
                yield Answer(outcome, _PREEMPT if own else _RECLAIM if victims else _FIT, self._height(names))
                if not victims:
                    return

    @cached_property
    def candidates(self) -> dict[str, Victim]:
        checked = map(self._rules(None).as_victim, self._context.admissions)
        return {each.workload: each for each in checked if isinstance(each, Victim)}

    @cached_property
    def kueue(self) -> KueueAnswer:
        """The run of Kueue's method, with a placement that misses nothing. It needs no right to preempt."""
        context, rules = self._context, self._rules(None)
        return KueueMethod(
            context,
            self.candidates,
            lambda name: rules._classify(name)[0],
            self._usage,
            self._contested if self._quota_usage else set(),
            lambda victims: any(Placements(context, self._flavors, {*victims, *context.draining})),
        ).answer()

    def kueue_victims(self) -> Set[str] | None:
        """Return those whom Kueue would evict, which may be nobody, or None if it would wait."""
        if any(queue_faults(self._context)) or any(flavor_faults(self._context, self._pod_sets)):
            return None
        if self.place_after(set()):
            return set()
        return self.kueue.victims if self.kueue.victims and self.allows(self.kueue.victims) else None

    @cached_property
    def rules(self) -> PreemptionRules:
        return self._rules(self.kueue.taken if self._context.policy.fair_sharing else None)

    def _rules(self, taken: Set[str] | None) -> PreemptionRules:
        if self._quota_usage is None:
            return PreemptionRules(self._context)
        return queue_rules(self._context, self._quota_usage, self._usage, self._contested, taken)

    @cached_property
    def _contested(self) -> Set[tuple[str, str]]:
        contested = {key for key, _ in self._usage}
        if any(Placements(self._context, self._flavors, self._context.draining)):
            aware = usage_of(self._context, list(filter(is_topology_aware, self._pod_sets)))
            short = {
                key for key, amount in self._usage if amount > self._quota_usage.own_account.available(key)
            }
            contested = short | {key for key, _ in aware}
        return contested

    def _height(self, victims: Set[str]) -> int:
        if self._quota_usage is None:
            return 0
        own_account = self._quota_usage.own_account
        with self._quota_usage.without(victims):
            own_account.charge(self._usage)
            heights = [
                next(
                    (up for up, each in enumerate(own_account.lineage) if not each.borrows([key])),
                    len(own_account.lineage),
                )
                for key, _ in self._usage
            ]
            own_account.charge(self._usage, -1)
        return max(heights, default=0)

    def _charged(self, placement: Placement) -> Placement:
        queue = self._context.queue
        return replace(placement, cluster_queue=queue.name if queue else "", usage=self._usage)


def _scan(answers: Sequence[Answer], fungibility: Fungibility) -> Answer:
    """Return the answer that Kueue's scan picks among the flavors in which the workload could start."""
    for answer in answers:
        tries_next = (answer.mode != _FIT and fungibility.when_can_preempt == "TryNextFlavor") or (
            answer.height and fungibility.when_can_borrow == "TryNextFlavor"
        )
        if not tries_next:
            return answer
    if fungibility.preference == "BorrowingOverPreemption":
        return min(answers, key=lambda answer: (answer.mode, answer.height))
    return min(answers, key=lambda answer: (answer.height, answer.mode))
