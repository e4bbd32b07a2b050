"""Nobody is evicted for a gang whose affinity or spread is about to break."""

import pytest

from slicewright.model import Hold, Phase, Preempt, SpreadConstraint, WaitCode
from tests.builders import NOW, RACK, job, nodes_of, pods, rack, running, victims_of
from tests.core.placement.test_pod_constraints import app, having, to
from tests.scheduling import reasons, scheduler_of

FOLLOWER = job("follower", having(pods(), affinity=to("db", RACK)), priority=9)
LATER = job("later", priority=5)


def database(**fields):
    return running(job("db", having(pods(), "db"), priority=1), ["a2"], **fields)


def later_decision(scheduler, first, later, is_held):
    """Decide `later` after `first` has got victims, in the same plan or in an earlier one."""
    decided, after = scheduler.plan([first, later], NOW)
    assert isinstance(decided.outcome, Preempt)
    if is_held:
        scheduler.apply([Hold(first, decided.outcome, NOW + 60)])
        return scheduler.decide_in_turn(later, [], NOW)
    return after


@pytest.mark.parametrize("is_held", [False, True])
def test_the_pod_that_a_preemptor_follows_is_spared(is_held):
    entities = [rack("a"), running(job("old"), ["a1"]), database()]
    decision = later_decision(scheduler_of(entities), FOLLOWER, LATER, is_held)
    assert [each.subject for each in reasons(decision, WaitCode.RESERVED_FOR_EARLIER)] == [FOLLOWER.name]
    entities += rack("b", 1), running(job("dear", priority=2), ["b1"])
    assert victims_of(later_decision(scheduler_of(entities), FOLLOWER, LATER, is_held)) == {"dear"}


@pytest.mark.parametrize("is_held", [False, True])
def test_one_of_two_pods_that_it_could_follow_may_go(is_held):
    spare = running(job("spare", having(pods(), "db"), priority=2), ["a3"])
    scheduler = scheduler_of(rack("a", 3), running(job("old"), ["a1"]), database(), spare)
    assert victims_of(later_decision(scheduler, FOLLOWER, LATER, is_held)) == {"db"}


@pytest.mark.parametrize("is_held", [False, True])
def test_a_later_pod_may_not_skew_a_preemptors_spread(is_held):
    first = job("spread", having(pods(), spread=(SpreadConstraint(RACK, 1, app("new")),)), priority=9)
    later = job("later", having(pods(gpus=0, selector={RACK: "a"})))
    others = running(job("old"), ["a1"]), running(job("dear", protected=True), ["b1"])
    decision = later_decision(scheduler_of(rack("a", 1), rack("b", 1), others), first, later, is_held)
    assert reasons(decision, WaitCode.RESERVED_FOR_EARLIER) and not decision.proof.optimal


def test_nobody_is_evicted_to_follow_a_pod_that_is_leaving():
    leaving = running(job("db", having(pods(), "db"), priority=10), ["a2"], phase=Phase.EVICTING)
    (decision,) = scheduler_of(rack("a"), running(job("old"), ["a1"]), leaving).plan([FOLLOWER], NOW)
    assert decision.outcome.message == "its pod affinity or spread would hold only until default/db has left"


def test_a_follower_starts_in_the_plan_that_starts_the_pod_it_follows():
    pending_database = job("db", having(pods(), "db"))
    decisions = scheduler_of(rack("a", 1), rack("b")).plan([FOLLOWER, LATER, pending_database], NOW)
    assert [(each.workload, nodes_of(each)) for each in decisions] == [
        ("default/later", ["a1"]),
        ("default/db", ["b1"]),
        ("default/follower", ["b2"]),
    ]
