"""Tests of the order in which a cycle decides pending workloads."""

import pytest
from msgspec.structs import replace

from slicewright.model import Fit, Hold, LocalQueue, Wait, WaitCode
from tests.builders import GPU, NOW, cohort, job, node, pods, queue, rack, running
from tests.scheduling import proved, reasons, scheduler_of


def plan(scheduler):
    return {each.workload.removeprefix("default/"): each for each in scheduler.plan(scheduler.pending(), NOW)}


def started(scheduler):
    return {name for name, each in plan(scheduler).items() if isinstance(each.outcome, Fit)}


def test_priority_goes_first_and_then_age():
    waiting = job("new", queued_at=2), job("old", queued_at=1), job("high", priority=1, queued_at=3)
    assert list(plan(scheduler_of(rack("a"), waiting))) == ["high", "old", "new"]


@pytest.mark.parametrize(("expires_at", "order"), [(NOW + 1, ["held", "high"]), (NOW, ["high", "held"])])
def test_a_hold_goes_first_while_it_lasts(expires_at, order):
    scheduler = scheduler_of(node("n"), job("held"), job("high", priority=9))
    scheduler.apply([Hold(job("held"), proved(scheduler, job("held")).outcome, expires_at)])
    assert (list(plan(scheduler)), started(scheduler)) == (order, {order[0]})


BIG, SMALL = job("big", pods(3), queue="team", queued_at=1), job("small", queue="team", queued_at=2)


def test_only_a_strict_queue_waits_behind_its_head_and_holds_no_other_queue_up():
    others = queue("other", {GPU: 8}), job("elsewhere", queue="other", queued_at=3)
    assert started(scheduler_of(rack("a"), queue("team", {GPU: 99}), BIG, SMALL, others)) == {
        "small",
        "elsewhere",
    }
    strict = scheduler_of(rack("a"), queue("team", {GPU: 99}, strict_fifo=True), BIG, SMALL, others)
    assert started(strict) == {"elsewhere"}
    assert [each.subject for each in reasons(plan(strict)["small"], WaitCode.BEHIND_QUEUE_HEAD)] == [BIG.name]
    alone = strict.plan([BIG, SMALL], NOW, each=True)
    assert [type(each.outcome) for each in alone] == [Wait, Fit]


NOT_QUEUED = {
    "invalid": replace(BIG, error="typo"),
    "in a stopped LocalQueue": replace(BIG, queue="stopped"),
}


@pytest.mark.parametrize("head", NOT_QUEUED.values(), ids=NOT_QUEUED)
def test_a_workload_that_the_queue_does_not_take_holds_nobody_up(head):
    team = queue("team", {GPU: 99}, strict_fifo=True), LocalQueue("default/stopped", "team", stopped=True)
    assert started(scheduler_of(rack("a"), team, head, SMALL)) == {"small"}


def test_a_workload_within_its_quota_goes_before_a_borrower_of_higher_priority():
    queues = queue("owner", {GPU: 8}, cohort="all"), queue("guest", {GPU: 0}, cohort="all")
    waiting = job("own", queue="owner"), job("borrows", queue="guest", priority=9)
    assert list(plan(scheduler_of(rack("a"), queues, waiting))) == ["own", "borrows"]


@pytest.mark.parametrize("queues", [1, 2])
def test_reserved_quota_goes_after_a_hold_and_before_the_rest_even_if_it_borrows(queues):
    owner, guest = queue("owner", {GPU: 99}, cohort="all"), queue("guest", {GPU: 0}, cohort="all")
    reserved = job("reserved", queue="guest" if queues == 2 else "owner", quota_reserved=True, queued_at=2)
    older = replace(reserved, name="default/older", queued_at=1)
    held, high = job("held", queue="owner"), job("high", queue="owner", priority=9)
    scheduler = scheduler_of(rack("a"), (owner, guest)[:queues], high, reserved, older, held)
    scheduler.apply([Hold(held, proved(scheduler, held).outcome, NOW + 1)])
    assert scheduler.pending() == [held, older, reserved, high]
    assert list(plan(scheduler)) == ["held", "older", "reserved", "high"]
    assert started(scheduler) == {"held", "older"}


def test_under_fair_sharing_the_lowest_share_goes_next_as_shares_change():
    queues = cohort("all", {GPU: 64}), [queue(name, {GPU: 0}, cohort="all") for name in "xy"]
    waiting = [
        job(f"{name}{at}", queue=name, priority=name == "x", queued_at=at) for name in "xy" for at in (1, 2)
    ]
    scheduler = scheduler_of(
        rack("a", 8), queues, waiting, running(job("x0", queue="x"), ["a1"]), fair_sharing=True
    )
    assert list(plan(scheduler)) == ["y1", "x1", "y2", "x2"]


def test_under_fair_sharing_cohorts_are_compared_before_their_queues():
    cohorts = cohort("all", {GPU: 64}), cohort("left", parent="all"), cohort("right", parent="all")
    homes = {"busy": "left", "idle": "left", "other": "right"}
    queues = [queue(name, {GPU: 0}, cohort=home) for name, home in homes.items()]
    old = running(job("b", pods(2), queue="busy"), ["a1", "a2"]), running(job("o", queue="other"), ["a3"])
    waiting = job("from-idle", queue="idle"), job("from-other", queue="other")
    scheduler = scheduler_of(rack("a", 8), cohorts, queues, old, waiting, fair_sharing=True)
    assert list(plan(scheduler)) == ["from-other", "from-idle"]
