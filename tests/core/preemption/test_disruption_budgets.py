"""Disruption budgets limit the victims of one decision, and of all decisions together."""

import pytest
from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solution
from slicewright.model import (
    DisruptionBudget,
    Hold,
    InputError,
    Method,
    Phase,
    Policy,
    Preempt,
    Wait,
    WaitCode,
    WaitReason,
)
from tests.builders import HOUR, NOW, full_name, job, node, pods, running


def budget(allowed, *names, each=1, **fields):
    return DisruptionBudget(
        "default/serve", allowed, tuple((full_name(name), each) for name in names), **fields
    )


def full_cluster(*extra, **ages):
    """One full node for each workload. The youngest is the cheapest victim."""
    workloads = [running(job(name), [f"node-{name}"], age=age) for name, age in ages.items()]
    return Scheduler(Policy(), [*(node(f"node-{name}") for name in ages), *workloads, *extra])


def victims(decision):
    assert isinstance(decision.outcome, Preempt), decision
    return [each.workload.removeprefix("default/") for each in decision.outcome.victims]


def urgent(name="new", count=1):
    return job(name, pods(count), priority=10)


def test_the_budget_is_spent_where_it_saves_most():
    # `small` is the cheapest victim, but with the budget spent on it, `other` would have to go too.
    entities = [node(f"n{at}") for at in range(5)]
    entities += [
        running(job("small"), ["n0"], age=60),
        running(job("wide", pods(2)), ["n1", "n2"], age=600),
        running(job("batch"), ["n3"], age=HOUR),
        running(job("other"), ["n4"], age=9 * HOUR),
        budget(1, "small", "wide"),
    ]
    (decision,) = Scheduler(Policy(), entities).plan([urgent(count=3)], NOW)
    assert victims(decision) == ["batch", "wide"]
    assert decision.proof.optimal


def test_the_kernels_prove_the_answer_among_many_replicas():
    ages = {f"serve{at:03}": 60 + at for at in range(400)} | {f"batch{at:03}": HOUR + at for at in range(100)}
    scheduler = full_cluster(budget(3, *(name for name in ages if "serve" in name)), **ages)
    decision = scheduler.decide(urgent(count=8), NOW, solve=lambda _: Solution())
    assert victims(decision) == [*(f"batch00{at}" for at in range(5)), "serve000", "serve001", "serve002"]
    assert decision.proof.optimal


def test_the_kernels_prove_the_answer_where_replicas_share_hosts():
    ages = {f"serve{at:03}": 60 + at for at in range(200)} | {f"batch{at:03}": HOUR + at for at in range(200)}
    workloads = [
        running(job(name, pods(gpus=4)), [f"n{at // 2}"], age=age)
        for at, (name, age) in enumerate(ages.items())
    ]
    entities = [*(node(f"n{at}") for at in range(200)), *workloads, budget(5, *list(ages)[:200])]
    decision = Scheduler(Policy(), entities).decide(urgent(count=4), NOW, solve=lambda _: Solution())
    assert victims(decision) == [f"{kind}00{at}" for kind in ("batch", "serve") for at in range(4)]
    assert decision.proof.optimal


def test_an_earlier_decision_of_the_plan_uses_the_budget_up():
    scheduler = full_cluster(budget(1, "a", "b"), a=60, b=120, batch=HOUR)
    first, second, third = scheduler.plan([urgent("x"), urgent("y"), urgent("z")], NOW)
    assert (victims(first), victims(second)) == (["a"], ["batch"])
    assert WaitReason(WaitCode.DISRUPTION_BUDGET, "default/serve", 1, 0, 1) in third.outcome.reasons
    assert "evicting default/b would take 1 pod from disruption budget default/serve" in third.outcome.message
    assert third.outcome.blockers[0] == "default/b"


def test_a_hold_uses_the_budget_up_until_it_expires():
    scheduler = full_cluster(budget(1, "a", "b"), a=60, b=120, batch=HOUR)
    scheduler.apply([Hold(urgent("x"), scheduler.decide(urgent("x"), NOW).outcome, NOW + 10)])
    assert victims(scheduler.plan([urgent("y")], NOW)[0]) == ["batch"]
    assert victims(scheduler.plan([urgent("y")], NOW + 10)[0]) == ["a"]


def test_a_workload_that_is_being_evicted_has_paid_and_can_be_waited_for():
    scheduler = full_cluster(budget(1, "a", "b"), a=60, b=120, batch=HOUR)
    scheduler.apply([running(job("a"), ["node-a"], phase=Phase.EVICTING)])
    assert victims(scheduler.plan([urgent(count=2)], NOW)[0]) == ["a", "batch"]
    scheduler.apply([budget(0, "a", "b")])
    assert victims(scheduler.plan([urgent()], NOW)[0]) == ["a"]


def test_a_hold_is_kept_only_while_the_budget_allows_its_running_victims():
    scheduler = full_cluster(budget(1, "a"), a=60, batch=HOUR)
    scheduler.apply([Hold(urgent(), scheduler.decide(urgent(), NOW).outcome, NOW + 10)])
    (kept,) = scheduler.plan([urgent()], NOW)
    assert (victims(kept), kept.proof.method) == (["a"], Method.HOLD)

    scheduler.apply([budget(0, "a")])
    assert victims(scheduler.plan([urgent()], NOW)[0]) == ["batch"]
    assert violations(scheduler.cluster, Policy(), urgent(), kept, NOW) == [
        "disruption budget default/serve allows 0 pods to go, not 1"
    ]

    scheduler.apply([running(job("a"), ["node-a"], phase=Phase.EVICTING)])
    assert scheduler.plan([urgent()], NOW)[0].proof.method is Method.HOLD


def test_a_pod_under_two_budgets_is_never_evicted():
    scheduler = full_cluster(budget(5, "a", overlaps=("default/a",)), a=60)
    (decision,) = scheduler.plan([urgent()], NOW)
    assert "and another select the same pod of default/a" in decision.outcome.message
    assert decision.proof.optimal


def test_a_budget_is_not_blamed_if_ignoring_it_would_not_help():
    scheduler = full_cluster(budget(0, "a"), a=60, b=60)
    scheduler.apply([replace(scheduler.cluster.workloads["default/b"], protected=True)])
    outcome = scheduler.decide(urgent(count=2), NOW).outcome
    assert isinstance(outcome, Wait)
    assert "budget" not in outcome.message


@pytest.mark.parametrize("fields", [(-1, ()), (1, (("a", 0),)), (1, (("a", 1), ("a", 2)))])
def test_a_malformed_budget_is_refused(fields):
    with pytest.raises(InputError, match="disruption budget default/serve"):
        DisruptionBudget("default/serve", *fields)
