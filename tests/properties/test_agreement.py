"""Kernels, CP-SAT and brute force agree on small random clusters."""

from collections import Counter

import pytest
from msgspec.structs import replace

from slicewright.core.solver import Solution
from slicewright.model import Fit, Preempt, Protection, VictimReason, Wait
from tests.oracle.comparison import assignment_of, disagreements
from tests.properties.families import EVERY_FAMILY, FAMILIES, scenario_with_optimum, seeds

every_family = pytest.mark.parametrize("family", EVERY_FAMILY)


def has_unlike_pods_on_slices(scenario):
    """The engine does not search which rank of a slice gets which host, so it may lack a proof."""
    return any(spec.slice and len(spec.pods) > 1 for spec in scenario.workload.pod_sets)


@every_family
def test_the_scheduler_proves_the_optimum(family):
    for seed in seeds(60):
        scenario, right = scenario_with_optimum(family, seed)
        decision = scenario.decide()
        assert disagreements(scenario.audit_context(), decision, right) == [], seed
        assert decision.proof.optimal or has_unlike_pods_on_slices(scenario), seed


@every_family
def test_the_solver_alone_proves_the_optimum(family):
    for seed in seeds(25):
        scenario, right = scenario_with_optimum(family, seed)
        decision = scenario.decide(kernels=False)
        assert disagreements(scenario.audit_context(), decision, right) == [], seed
        assert decision.proof.optimal or has_unlike_pods_on_slices(scenario), seed


@every_family
def test_the_kernels_alone_claim_nothing_false(family):
    for seed in seeds(60):
        scenario, right = scenario_with_optimum(family, seed)
        decision = scenario.decide(solve=lambda _: Solution())
        assert disagreements(scenario.audit_context(), decision, right) == [], seed


@every_family
def test_a_budget_of_zero_claims_nothing_false(family):
    for seed in seeds(60):
        scenario, right = scenario_with_optimum(family, seed)
        assert disagreements(scenario.audit_context(), scenario.decide(budget_ms=0), right) == [], seed


@every_family
def test_the_greedy_order_is_valid_and_claims_nothing_false(family):
    for seed in seeds(30):
        scenario, right = scenario_with_optimum(family, seed)
        greedy = scenario._replace(policy=replace(scenario.policy, victim_order="greedy"))
        assert disagreements(greedy.audit_context(), greedy.decide(), right) == [], seed


@pytest.mark.parametrize("family", FAMILIES)
def test_the_greedy_order_evicts_whom_kueues_method_does(family):
    compared = 0
    for seed in seeds(60):
        scenario, _ = scenario_with_optimum(family, seed)
        greedy = scenario._replace(policy=replace(scenario.policy, victim_order="greedy"))
        outcome = greedy.decide(budget_ms=0).outcome
        if isinstance(outcome, Preempt) and outcome.victims:
            expected = assignment_of(greedy.audit_context(), outcome).kueue_victims()
            assert {each.workload for each in outcome.victims} == expected, seed
            compared += 1
    assert compared >= 5


@every_family
def test_the_audit_accepts_what_brute_force_finds(family):
    for seed in seeds(60):
        scenario, right = scenario_with_optimum(family, seed)
        assert [fault for decision in right for fault in scenario.violations(decision)] == [], seed


@every_family
def test_each_family_reaches_each_outcome(family):
    outcomes = [scenario_with_optimum(family, seed)[1][0].outcome for seed in range(60)]
    kinds = Counter(map(type, outcomes))
    assert min(kinds[Fit], kinds[Preempt], kinds[Wait]) >= 5
    assert sum(isinstance(outcome, Preempt) and len(outcome.victims) > 1 for outcome in outcomes) >= 5


def test_the_families_reach_each_kind_of_victim_and_of_slice():
    seen = Counter()
    for outcome in (
        scenario_with_optimum(family, seed)[1][0].outcome for family in FAMILIES for seed in range(60)
    ):
        if isinstance(outcome, Preempt):
            seen.update({mark for each in outcome.victims for mark in (each.reason, each.tier.protection)})
            seen["awaits"] += not outcome.victims
        if not isinstance(outcome, Wait):
            pod_sets = outcome.placement.pod_sets
            seen["deletes"] += bool(outcome.placement.delete_slices)
            seen["reuses"] += any(plan.reused for each in pod_sets for plan in each.slices)
            seen["several slices"] += any(len(each.slices) > 1 for each in pod_sets)
            seen["second flavor"] += any("second" in pair for each in pod_sets for pair in each.flavors)
    marks = (*VictimReason, *Protection, "awaits", "deletes", "reuses", "several slices", "second flavor")
    assert [mark for mark in marks if seen[mark] < 5] == []
