"""Compares the kernels that choose victims with the audit's rules, Kueue's method and trying every set."""

from itertools import combinations

import pytest

from slicewright.core.index import Index
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavor_options import FlavorOptionsCache
from slicewright.core.preemption.branch_and_bound import cheapest_victims
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.preemption.greedy import greedy_answer
from slicewright.core.preemption.rights import why_cannot_preempt
from slicewright.core.solver import Solution
from slicewright.model import Policy, Wait
from tests.builders import NOW, job, rack, running
from tests.oracle.costs import victim_cost
from tests.oracle.placements import Placements
from tests.oracle.search import PlainAssignment
from tests.properties.families import scenario_with_optimum, seeds

every_family = pytest.mark.parametrize(
    "family", ["tpu", "tpu-fair", "gpu", "gpu-fair", "quota", "quota-fair"]
)


class Twins:
    """One preemption problem in two forms: as the kernels hold it, and in plain Python."""

    def __init__(self, scenario, context, assignment):
        self.audit_context, self.holder_of = scenario.audit_context(), context.index.holder_index.holder_of
        flavors = {each.spec.name: each.flavors for each in assignment.pod_sets}
        self.plain = PlainAssignment(self.audit_context, flavors)
        has_room = any(Placements(self.audit_context, flavors, self.audit_context.draining))
        self.preemption = PreemptionContext(context, assignment, assignment.queue, has_room)
        if self.preemption.tests_shares:
            self.preemption.limit_shares(greedy_answer(self.preemption).taken)
        self.candidates = self.plain.candidates

    def sets(self):
        sizes = range(1, len(self.candidates) + 1)
        return (set(names) for size in sizes for names in combinations(self.candidates, size))

    def cost(self, names):
        return victim_cost(self.audit_context.policy, [self.candidates[name] for name in names])


def preemption_cases(family):
    """Yield (seed, Twins) for each scenario whose workload needs victims and is allowed to preempt."""
    found = 0
    for seed in seeds(40):
        scenario, (right, *_) = scenario_with_optimum(family, seed)
        index = Index(scenario.policy, scenario.entities)
        index.set_time(NOW)
        flavor_options = FlavorOptionsCache(index).of(scenario.workload)
        needs_victims = isinstance(right.outcome, Wait) or getattr(right.outcome, "victims", ())
        if isinstance(flavor_options, Wait) or not needs_victims:
            continue
        context = DecisionContext(index, scenario.workload, NOW, lambda _: Solution(), 60_000, True)
        with index.fleet.holders.assumed_gone(index.holder_index.draining()):
            if not why_cannot_preempt(context, flavor_options.assignments[0]):
                found += 1
                yield seed, Twins(scenario, context, flavor_options.assignments[0])
    assert found >= 10


@every_family
def test_the_candidates_are_those_of_the_rules_with_their_tiers_and_losses(family):
    for seed, twins in preemption_cases(family):
        victims = map(twins.preemption.victim, twins.preemption.candidates.all_holders())
        found = {victim.workload: victim for victim in victims}
        assert found.items() <= twins.candidates.items(), seed
        for name in twins.candidates.keys() - found.keys():
            # The kernel may leave out at once those whom no permitted set includes.
            assert any(twins.plain.rules.faults_of_set({name})), seed
        for name, victim in found.items():
            holder = twins.holder_of[name]
            if cost := twins.preemption.cost(holder):
                candidate = twins.preemption.candidate_info(holder)
                assert (twins.preemption.tier(candidate.tier), candidate.cost) == (victim.tier, cost), seed


@every_family
def test_the_victim_set_allows_exactly_the_sets_that_the_rules_do(family):
    verdicts = set()
    for seed, twins in preemption_cases(family):
        for names in twins.sets() if len(twins.candidates) <= 7 else ():
            holders = [twins.holder_of[name] for name in names]
            allowed = twins.preemption.allows(holders)
            assert allowed == twins.plain.allows(names), (seed, names)
            verdicts.add(allowed)
    assert verdicts == {True, False}


@every_family
def test_the_search_finds_the_cheapest_permitted_set_that_makes_room(family):
    for seed, twins in preemption_cases(family):
        preemption, (spec, *others) = twins.preemption, twins.audit_context.workload.pod_sets
        # The search sees a relaxation, which leaves out other pod sets and what is particular to a Slice.
        if others or (spec.slice and (spec.slice.name or spec.topology.required)) or not twins.candidates:
            continue
        best = next(filter(twins.plain.place_after, sorted(twins.sets(), key=twins.cost)), None)
        holders, open_bound = cheapest_victims(preemption, preemption.assignment.gangs[0].relaxations[0], ())
        assert open_bound is None, seed
        assert (holders is None) == (best is None), seed
        if best:
            names = {preemption.victim(holder).workload for holder in holders}
            assert twins.plain.place_after(names), seed
            assert twins.cost(names) == twins.cost(best), seed


def test_a_holder_that_is_no_candidate_is_never_a_victim():
    entities = [*rack("a"), running(job("low"), ["a1"]), running(job("high", priority=9), ["a2"])]
    index, workload = Index(Policy(), entities), job("new", priority=1)
    (assignment,) = FlavorOptionsCache(index).of(workload).assignments
    context = DecisionContext(index, workload, NOW, lambda _: Solution(), 60_000, True)
    preemption = PreemptionContext(context, assignment, assignment.queue, False)
    low, high = (index.holder_index.holder_of[f"default/{name}"] for name in ("low", "high"))
    relaxation = assignment.gangs[0].relaxations[0]
    for other in (high, -1, 10**6):
        assert preemption.candidates.describe(other) is None
        assert not preemption.allows([low, other])
        assert cheapest_victims(preemption, relaxation, [low, other]) == (None, None)
    assert preemption.allows([low])
    assert cheapest_victims(preemption, relaxation, [low]) == ([low], None)
