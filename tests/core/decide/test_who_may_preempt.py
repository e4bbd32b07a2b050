"""A gang that may not start evicts nobody, and a job that would spend a retry is spared."""

import pytest
from msgspec.structs import replace

from slicewright.model import Fit, Phase, Preempt, WaitCode
from tests.builders import GPU, NOW, block, hosts, job, nodes_of, queue, rack, running, tpu_job, victims_of
from tests.scheduling import scheduler_of

VOLUME = ("a volume",)
RISK = "its backoffLimit is 0"
NEW = job("new", priority=5, queue="q")
OLD = running(job("old", queue="q", uid="u1"), ["a1"])
RISKY = replace(OLD, retry_risk=RISK)
SHORTAGES = {
    "nodes": (NEW, OLD, [rack("a", 1), queue("q", {GPU: 64})]),
    "quota": (NEW, OLD, [rack("a", 2), queue("q", {GPU: 8})]),
    "cubes": (
        tpu_job("new", "4x4x4", priority=5),
        running(tpu_job("old", "4x4x4", uid="u1"), hosts("b0c0")),
        [block(cubes=1)],
    ),
}
every_shortage = pytest.mark.parametrize(("new", "old", "rest"), SHORTAGES.values(), ids=SHORTAGES)


def planned(workload, *entities, **options):
    (decision,) = scheduler_of(*entities, **options).plan([workload], NOW)
    return decision


@every_shortage
def test_a_victim_carries_its_uid(new, old, rest):
    assert [each.uid for each in planned(new, old, rest).outcome.victims] == ["u1"]


@every_shortage
@pytest.mark.parametrize(
    ("fields", "why"), [({"unevaluated": VOLUME}, "a volume"), ({"cannot_preempt": "it is odd"}, "it is odd")]
)
def test_a_barred_workload_waits_and_is_told_why(new, old, rest, fields, why):
    decision = planned(replace(new, **fields), old, rest)
    assert why in decision.outcome.message
    assert WaitCode.PREEMPTION_NOT_PERMITTED in {each.code for each in decision.outcome.reasons}
    assert decision.unevaluated == fields.get("unevaluated", ())
    assert decision.proof.is_finished and decision.proof.optimal == (not decision.unevaluated)


def test_an_unevaluated_constraint_is_not_blamed_if_nobody_could_be_preempted_anyway():
    decision = planned(job("new", unevaluated=VOLUME), running(job("old"), ["a1"]), rack("a", 1))
    assert "a volume" not in decision.outcome.message and decision.unevaluated == VOLUME


def test_a_fit_with_an_unevaluated_constraint_is_not_optimal():
    decision = planned(job("new", unevaluated=VOLUME), rack("a", 1))
    assert isinstance(decision.outcome, Fit)
    assert (decision.unevaluated, decision.proof.optimal, decision.proof.conditional) == (VOLUME, False, True)


def test_a_barred_workload_may_await_one_that_drains():
    draining = running(job("old"), ["a1"], phase=Phase.DRAINING)
    outcome = planned(job("new", unevaluated=VOLUME), draining, rack("a", 1)).outcome
    assert isinstance(outcome, Preempt) and (outcome.victims, outcome.awaits) == ((), (draining.name,))


@pytest.mark.parametrize("backfill", [False, True])
def test_a_wait_that_the_cycle_causes_lists_the_unevaluated_constraints(backfill):
    entities = rack("a", 2), queue("q", {GPU: 64}, strict_fifo=not backfill), replace(OLD, protected=True)
    head = replace(NEW, pod_sets=(replace(NEW.pod_sets[0], count=2),))
    scheduler = scheduler_of(*entities, backfill=backfill)
    _, last = scheduler.plan([head, job("last", queue="q", unevaluated=VOLUME)], NOW)
    assert (last.outcome.blockers, last.unevaluated, last.proof.optimal) == ((head.name,), VOLUME, False)


@every_shortage
def test_a_retry_is_spent_only_if_the_policy_agrees(new, old, rest):
    risky = replace(old, retry_risk=RISK)
    wait = planned(new, risky, rest).outcome
    assert f"would spend a retry ({RISK})" in wait.message and "spendRetries" in wait.message
    assert wait.blockers == (old.name,)
    assert victims_of(planned(new, risky, rest, spend_retries=True)) == {"old"}


def test_a_dearer_victim_goes_in_place_of_one_that_would_spend_a_retry():
    dearer = running(job("dearer", queue="q", priority=4), ["a2"])
    decision = planned(NEW, RISKY, dearer, rack("a", 2), queue("q", {GPU: 64}))
    assert (victims_of(decision), nodes_of(decision)) == ({"dearer"}, ["a2"])


def test_explaining_a_wait_leaves_the_spared_workload_spared():
    scheduler = scheduler_of(RISKY, rack("a", 1), queue("q", {GPU: 64}))
    assert scheduler.decide(NEW, NOW) == scheduler.decide(NEW, NOW)
    scheduler.apply([OLD])
    assert victims_of(scheduler.decide(NEW, NOW)) == {"old"}


def test_a_retry_is_not_blamed_if_priority_protects_the_workload_anyway():
    wait = planned(NEW, replace(RISKY, priority=9), rack("a", 1), queue("q", {GPU: 64})).outcome
    assert "retry" not in wait.message and wait.blockers == (OLD.name,)
