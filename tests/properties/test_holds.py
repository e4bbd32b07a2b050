"""A held decision stays the same, and no other workload gets its room."""

import pytest
from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.core.scheduler import Scheduler
from slicewright.model import Drop, Hold, Method, Preempt, Slice, Wait, Workload
from tests.builders import NOW, nodes_of, victims_of
from tests.oracle.comparison import disagreements
from tests.oracle.search import best_decisions
from tests.properties.families import EVERY_FAMILY, scenario_with_optimum, seeds

every_family = pytest.mark.parametrize("family", EVERY_FAMILY)


def held(family, count):
    for seed in seeds(count):
        scenario, _ = scenario_with_optimum(family, seed)
        decision = scenario.decide()
        if not isinstance(decision.outcome, Wait):
            hold = Hold(scenario.workload, decision.outcome, NOW + 60, decision.proof.optimal)
            yield seed, scenario._replace(entities=[*scenario.entities, hold]), decision


@every_family
def test_a_hold_is_kept_while_its_victims_leave(family):
    for seed, scenario, first in held(family, 15):
        scheduler = Scheduler(scenario.policy, scenario.entities)
        outcome, cluster = first.outcome, scheduler.cluster
        leaving = (
            [*(v.workload for v in outcome.victims), *outcome.awaits] if isinstance(outcome, Preempt) else []
        )
        for name in ["nobody", *leaving]:
            slices = [
                Drop(Slice, each.name)
                for each in cluster.slices.values()
                if each.owner == name and not each.ours
            ]
            released = [
                replace(each, owner="")
                for each in cluster.slices.values()
                if each.owner == name and each.ours
            ]
            scheduler.apply([Drop(Workload, name), *slices, *released])
            again = scheduler.decide(scenario.workload, NOW)
            assert (again.proof.method, nodes_of(again)) == (Method.HOLD, nodes_of(first)), seed
            assert victims_of(again) <= victims_of(first), seed
            assert violations(cluster, scenario.policy, scenario.workload, again, NOW) == [], seed
        assert victims_of(again) == set(), seed


@every_family
def test_a_rival_gets_the_best_of_what_a_hold_leaves(family):
    for seed, scenario, _ in held(family, 15):
        rival = scenario._replace(workload=replace(scenario.workload, name="default/rival", priority=4))
        assert (
            disagreements(rival.audit_context(), rival.decide(), best_decisions(rival.audit_context())) == []
        ), seed


@every_family
def test_an_expired_hold_changes_nothing(family):
    for seed, scenario, first in held(family, 15):
        *others, hold = scenario.entities
        assert scenario._replace(entities=[*others, replace(hold, expires_at=NOW)]).decide() == first, seed
