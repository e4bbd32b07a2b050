"""The choice of victims, in cases small enough to check by hand."""

import pytest
from msgspec.structs import replace

from slicewright.model import Flavor, Fungibility, Phase, Preemption, Quota
from slicewright.model.resources import MAX_QUANTITY
from tests.builders import GPU, HOUR, NOW, RACK, job, node, nodes_of, pods, queue, rack, running, victims_of
from tests.scheduling import decide, scheduler_of, waits

URGENT = job("urgent", priority=9)


def test_any_number_of_low_victims_is_cheaper_than_one_of_higher_priority():
    low = [running(job(f"low{at}", pods(gpus=1)), ["a1"], age=100 * HOUR) for at in range(8)]
    middle = running(job("middle", priority=1), ["a2"], age=1)
    assert victims_of(decide([rack("a"), low, middle], URGENT)) == {f"low{at}" for at in range(8)}


@pytest.mark.parametrize(
    ("cheap", "policy_fields"),
    [
        (running(job("cheap", protected=True), ["a1"], age=1), {}),
        (running(job("cheap"), ["a1"], age=59), {"min_run_seconds": 60}),
        (running(job("cheap", priority=-1), ["a1"], age=HOUR + 1), {"max_unsaved_seconds": HOUR}),
    ],
    ids=["protected", "just started", "too much unsaved"],
)
def test_a_workload_that_may_not_be_preempted_is_passed_over(cheap, policy_fields):
    costly = running(job("dear"), ["a2"], age=HOUR)
    assert victims_of(decide([rack("a"), cheap, costly], URGENT, **policy_fields)) == {"dear"}


def test_no_workload_that_is_being_evicted_is_taken_without_need():
    leaving = [running(job(f"old{at}"), [f"a{at}"], phase=Phase.EVICTING) for at in (1, 2, 3)]
    assert len(victims_of(decide([rack("a", 3), leaving], URGENT))) == 1


@pytest.mark.parametrize(("queued_at", "yields"), [(NOW - 1, False), (NOW, False), (NOW + 1, True)])
def test_an_equal_yields_only_if_it_was_queued_later(queued_at, yields):
    newer = queue("q", {GPU: 8}, preemption=Preemption("LowerOrNewerEqualPriority"))
    old = running(job("old", queue="q", queued_at=queued_at), ["a1"])
    assert waits(decide([rack("a"), newer, old], job("new", queue="q", queued_at=NOW))) != yields


@pytest.mark.parametrize(("rule", "expected"), [("TryNextFlavor", "b1"), ("MayStopSearch", "a1")])
def test_it_preempts_in_one_flavor_while_another_fits_only_if_the_queue_asks(rule, expected):
    flavors = [Flavor(name, ((RACK, name),)) for name in "ab"]
    both = queue("q", [Quota(name, GPU, 8) for name in "ab"], fungibility=Fungibility(when_can_preempt=rule))
    cluster = [rack("a", 1), rack("b", 1), flavors, both, running(job("old", queue="q"), ["a1"], flavor="a")]
    assert nodes_of(decide(cluster, replace(URGENT, queue="q"))) == [expected]


def test_losses_past_64_bits_are_reported_exactly():
    huge = pods(gpus=MAX_QUANTITY)
    cluster = [node("n", gpus=MAX_QUANTITY), running(job("old", huge), ["n"], age=HOUR)]
    (decision,) = scheduler_of(cluster).plan([URGENT], NOW)
    (victim,) = decision.outcome.victims
    assert victim.lost_accelerator_seconds == MAX_QUANTITY * (HOUR + 60)


def test_a_later_workload_waits_for_what_an_earlier_victim_leaves_and_evicts_nobody():
    cluster = [
        rack("a", 3),
        running(job("wide", pods(2)), ["a1", "a2"]),
        running(job("b", priority=1), ["a3"]),
    ]
    first, second = scheduler_of(cluster).plan([URGENT, job("next", priority=8)], NOW)
    assert (victims_of(first), victims_of(second)) == ({"wide"}, set())
    assert second.outcome.awaits == ("default/wide",)
