"""Tests of free room that is kept for a backfill reservation or for a running gang's missing pods."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from slicewright.core.whatif.changes import removal_changes
from slicewright.model import Fit, Wait, WaitCode
from tests.builders import (
    GPU,
    NOW,
    RACK,
    block,
    hosts,
    job,
    node,
    nodes_of,
    pods,
    queue,
    rack,
    running,
    tpu_job,
    victims_of,
)
from tests.core.cycle.test_order import plan, started
from tests.properties.families import seeds
from tests.scheduling import reasons, scheduler_of


def ending(name, nodes, seconds, **fields):
    return running(job(name, pods(len(nodes)), max_run_seconds=seconds, **fields), nodes, age=0)


def starts(scheduler, horizon=400):
    """Return when each pending workload starts, in seconds from NOW, if each runs to its limit."""
    cluster, times = scheduler.cluster, {}
    for now in range(NOW, NOW + horizon, 5):
        admitted = (each for each in cluster.workloads.values() if each.admission and each.max_run_seconds)
        over = [each.name for each in admitted if each.admission.reserved_at + each.max_run_seconds <= now]
        scheduler.apply(removal_changes(cluster, over))
        for workload, decision in scheduler.cycle(scheduler.pending(), now, explain=False):
            if isinstance(decision.outcome, Fit):
                scheduler.apply(scheduler.enact(workload, decision, now))
                times[workload.name.removeprefix("default/")] = now - NOW
    return times


@pytest.mark.parametrize(
    ("backfill", "times"), [(True, {"s": 10, "G": 30, "l": 130}), (False, {"s": 10, "l": 20, "G": 80})]
)
def test_report_12_a_short_job_backfills_and_a_long_one_waits_for_the_gang(backfill, times):
    old = [ending(f"old{at}", [f"a{at}"], seconds) for at, seconds in enumerate((10, 20, 30, 30), 1)]
    gang = job("G", pods(4), queued_at=1, max_run_seconds=100)
    small = job("s", queued_at=2, max_run_seconds=15), job("l", queued_at=3, max_run_seconds=60)
    assert starts(scheduler_of(rack("a", 4), old, gang, small, backfill=backfill)) == times


HEAD = job("head", pods(2, required=RACK), queued_at=1)


@pytest.mark.parametrize(("limit", "fits"), [(99, True), (100, True), (101, False), (None, False)])
def test_a_job_backfills_only_if_it_ends_by_the_reserved_start(limit, fits):
    late = job("late", queued_at=2, max_run_seconds=limit)
    decision = plan(scheduler_of(rack("a"), ending("old", ["a1"], 100), HEAD, late, backfill=True))["late"]
    assert isinstance(decision.outcome, Fit) == fits
    if not fits:
        [reason] = reasons(decision, WaitCode.RESERVED_FOR_EARLIER)
        assert (reason.subject, reason.needed, reason.available) == (HEAD.name, limit or 0, 100)


def test_a_long_job_takes_room_that_the_head_does_not_need():
    old = ending("soon", ["a1"], 100), ending("later", ["b1"], 900)
    scheduler = scheduler_of(rack("a"), rack("b"), old, HEAD, job("late", queued_at=2), backfill=True)
    assert nodes_of(plan(scheduler)["late"]) == ["b2"]


def test_a_head_that_can_never_start_reserves_nothing_and_the_next_does():
    never, late = job("never", pods(3)), job("late", queued_at=2)
    old = ending("old", ["a1"], 100)
    assert started(scheduler_of(rack("a"), old, never, late, backfill=True)) == {"late"}
    assert started(scheduler_of(rack("a"), old, never, HEAD, late, backfill=True)) == set()


def test_behind_a_workload_without_a_limit_only_jobs_with_one_backfill():
    waiting = HEAD, job("endless", queued_at=2), job("limited", queued_at=3, max_run_seconds=10**6)
    assert started(scheduler_of(rack("a"), ending("old", ["a1"], None), waiting, backfill=True)) == {
        "limited"
    }


def test_quota_is_reserved_as_nodes_are():
    old, head = ending("old", ["a1"], 100, queue="team"), replace(HEAD, queue="team")
    late = job("late", queue="team", queued_at=2), job("short", queue="team", queued_at=3, max_run_seconds=50)
    assert started(scheduler_of(rack("a", 8), queue("team", {GPU: 16}), old, head, late, backfill=True)) == {
        "short"
    }


def test_cubes_are_reserved_for_a_super_slice():
    old = running(tpu_job("old", "4x4x4", max_run_seconds=100), hosts("b0c0"), age=0)
    waiting = tpu_job("head", "4x4x8"), tpu_job("long", "2x2x1", queued_at=1)
    assert started(scheduler_of(block("b0"), old, waiting, backfill=True)) == set()
    scheduler = scheduler_of(block("b0"), block("b1", 1), old, waiting, backfill=True)
    assert nodes_of(plan(scheduler)["long"])[0].startswith("b1")


def test_the_head_starts_exactly_as_early_as_if_nobody_came_after_it():
    seen = Counter()
    for seed in seeds(40):
        rng = Random(seed)
        nodes = rack("a", 3), rack("b", 3)
        busy = rng.sample(["a1", "a2", "a3", "b1", "b2", "b3"], 4)
        old = [ending(f"on-{name}", [name], 5 * rng.randint(1, 12)) for name in busy]
        head = job("head", pods(rng.randint(2, 3), required=rng.choice(["", RACK])), max_run_seconds=50)
        later = [
            job(
                f"w{at}",
                pods(rng.randint(1, 2), gpus=rng.choice([4, 8])),
                queued_at=at + 1,
                max_run_seconds=limit,
            )
            for at, limit in enumerate(rng.choices([5, 10, 30, 90, None], k=6))
        ]
        alone = starts(scheduler_of(nodes, old, head), 70)["head"]
        crowded = starts(scheduler_of(nodes, old, head, later, backfill=True), 70)
        assert crowded["head"] == alone, seed
        seen["backfilled"] += min(crowded.values()) < alone
        seen["starved without"] += starts(scheduler_of(nodes, old, head, later), 70).get("head") != alone
    assert min(seen.values()) >= 10


INCOMPLETE = running(job("gang", pods(2), priority=5), ["n1", ""])


@pytest.mark.parametrize("priority", [0, 5])
def test_report_13_a_returned_node_goes_to_the_gang_that_misses_a_pod(priority):
    decision = plan(scheduler_of(node("n1"), node("n2"), INCOMPLETE, job("new", priority=priority)))["new"]
    assert isinstance(decision.outcome, Wait) and "n2" in decision.outcome.message
    assert [each.subject for each in reasons(decision, WaitCode.RESERVED_FOR_EARLIER)] == [INCOMPLETE.name]


def test_a_higher_priority_takes_the_node_of_a_missing_pod():
    decision = plan(scheduler_of(node("n1"), node("n2"), INCOMPLETE, job("new", priority=6)))["new"]
    assert (nodes_of(decision), victims_of(decision)) == (["n2"], set())


def test_only_as_much_is_kept_as_the_gang_misses():
    waiting = job("first", queued_at=1), job("second", queued_at=2)
    assert started(scheduler_of(node("n1"), node("n2"), node("n3"), INCOMPLETE, waiting)) == {"first"}


def test_the_rest_of_a_missing_pod_s_node_is_free():
    incomplete = running(job("gang", pods(2, gpus=5)), ["n1", ""])
    waiting = [job(f"w{at}", pods(gpus=3), queued_at=at) for at in range(3)]
    assert started(scheduler_of(node("n1"), node("n2"), incomplete, waiting)) == {"w0", "w1"}


def test_nothing_is_kept_for_a_pod_that_could_not_use_it():
    incomplete = running(job("gang", pods(2, required=RACK)), ["a1", ""])
    assert started(scheduler_of(rack("a", 1), rack("b", 1), incomplete, job("new"))) == {"new"}


def test_asking_about_one_workload_gives_its_answer_in_the_whole_cycle():
    seen = Counter()
    for seed in seeds(60):
        rng = Random(seed)
        queues = [queue(name, {GPU: 64}, strict_fifo=rng.random() < 0.3) for name in "pq"]
        busy = [ending(f"old{at}", [f"a{at}"], rng.choice([30, 90])) for at in (1, 2)]
        scheduler = scheduler_of(rack("a", 4), queues, busy, backfill=True)
        pending = [
            job(
                f"new{at}",
                pods(rng.randint(1, 5)),
                queue=rng.choice("pq"),
                queued_at=at,
                max_run_seconds=rng.choice([20, 60, None]),
            )
            for at in range(6)
        ]
        for asked, expected in list(scheduler.cycle(pending, NOW)):
            others = [each for each in pending if each is not asked]
            outcome = scheduler.decide_in_turn(asked, others, NOW).outcome
            assert outcome == expected.outcome, seed
            seen[outcome.reasons[0].code if isinstance(outcome, Wait) else Fit] += 1
    assert min(seen[each] for each in (Fit, WaitCode.RESERVED_FOR_EARLIER, WaitCode.BEHIND_QUEUE_HEAD)) >= 5
