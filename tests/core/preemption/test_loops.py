"""The guard against loops of evictions: who gives way, and for how long."""

from itertools import pairwise, permutations
from random import Random

import pytest

from slicewright.audit import audit
from slicewright.core.preemption import history
from slicewright.model import Drop, Preempt, VictimReason, Wait, WaitCode, Workload
from tests.builders import GPU, HOUR, NOW, job, node, pods, queue, rack, running, victims_of
from tests.scheduling import reasons, scheduler_of, waits

FAIR, OWN, RECLAIM = VictimReason.FAIR_SHARING, VictimReason.IN_CLUSTER_QUEUE, VictimReason.RECLAMATION
LARGE = job("large", pods(6), queue="a", priority=9)
SMALL = job("small", pods(4), queue="a")
RIVAL = job("rival", pods(5), queue="b")


def fair(*entities, **quotas):
    """Return a scheduler with one cohort, whose quotas are in nodes."""
    queues = [queue(name, {GPU: 8 * nodes}, cohort="all") for name, nodes in quotas.items()]
    return scheduler_of(rack("n", sum(quotas.values())), queues, entities, fair_sharing=True)


def on(workload, first, **fields):
    return running(workload, [f"n{first + rank}" for rank in range(workload.pod_sets[0].count)], **fields)


def evict(scheduler, preemptor, victim, reason, now=NOW):
    """Record an eviction by names. A name that the cluster does not have stands for a plain job."""
    known = scheduler.cluster.workloads
    scheduler.evictions.record(
        *(known.get(each.name, each) for each in (job(preemptor), job(victim))), reason, now
    )


def settle(scheduler, workloads, most=200):
    """Start each workload that may, until none can. Return the evictions, or None if they do not end."""
    evictions = []
    for _ in range(most):
        pending = (each for each in workloads if each.name not in scheduler.cluster.workloads)
        turns = ((each, scheduler.decide(each, NOW)) for each in pending)
        workload, decision = next((turn for turn in turns if not waits(turn[1])), (None, None))
        if workload is None:
            return evictions
        audit(scheduler.cluster, scheduler.policy, workload, decision, NOW)
        victims = decision.outcome.victims if isinstance(decision.outcome, Preempt) else ()
        scheduler.apply(scheduler.enact(workload, decision, NOW))
        for victim in victims:
            (evicted,) = scheduler.apply([Drop(Workload, victim.workload)])
            scheduler.evictions.record(workload, evicted, victim.reason, NOW)
            evictions.append(victim.workload)
    return None


def after_one_round(**quotas):
    scheduler = fair(on(LARGE, 1), SMALL, RIVAL, a=4, b=4, **quotas)
    evict(scheduler, "small", "rival", RECLAIM)
    evict(scheduler, "large", "small", OWN)
    return scheduler


@pytest.mark.parametrize("order", list(permutations([LARGE, SMALL, RIVAL])))
def test_the_queue_that_would_borrow_gives_way_wherever_the_loop_begins(order):
    scheduler = fair(on(order[0], 1), a=4, b=4)
    assert settle(scheduler, order) is not None
    assert [*scheduler.cluster.workloads] == [LARGE.name]


def test_two_queues_stop_reclaiming_the_only_large_node_without_fair_sharing(monkeypatch):
    nodes = [node("large"), node("one", gpus=4), node("two", gpus=4)]
    queues = [queue(name, {GPU: 8}, cohort="all") for name in "ab"]
    small = [job(f"small-{name}", pods(gpus=4), queue=name) for name in "ab"]
    workloads = [*small, *(job(f"large-{name}", queue=name, priority=9) for name in "ab")]
    evictions = settle(scheduler_of(nodes, queues), workloads)
    assert sorted(each for each in evictions if "large" in each) == ["default/large-a", "default/large-b"]
    monkeypatch.setattr(history.EvictionHistory, "record", lambda *_: None)
    assert settle(scheduler_of(nodes, queues), workloads) is None


def test_the_wait_names_the_loop_and_is_not_proved():
    decision = after_one_round().decide(RIVAL, NOW)
    assert decision.outcome.message == (
        "evicting default/large would close a loop: default/large evicted default/small, "
        "which evicted default/rival"
    )
    assert [each.subject for each in reasons(decision, WaitCode.PREEMPTION_LOOP)] == [LARGE.name]
    assert not decision.proof.optimal


def test_a_long_loop_is_caught_and_named_briefly():
    scheduler, chain = fair(on(LARGE, 1), RIVAL, a=4, b=4), ["large", *map(str, range(50)), "rival"]
    for preemptor, victim in pairwise(chain):
        evict(scheduler, preemptor, victim, OWN)
    message = scheduler.decide(RIVAL, NOW).outcome.message
    assert message.endswith("default/1, which evicted others, which evicted default/rival")


def test_a_workload_that_only_looks_like_one_in_a_loop_may_preempt():
    first, second = after_one_round().plan([RIVAL, job("twin", pods(5), queue="b", queued_at=1)], NOW)
    assert (waits(first), victims_of(second)) == (True, {"large"})


def test_another_queue_gives_the_victim_if_it_can():
    cheap, dear = job("cheap", pods(3), queue="a"), job("dear", pods(3), queue="c")
    asked = job("rival", pods(2), queue="b")
    scheduler = fair(on(cheap, 1, age=1), on(dear, 4), asked, a=1, b=1, c=1, d=3)
    assert victims_of(scheduler.decide(asked, NOW)) == {"cheap"}
    evict(scheduler, "cheap", "rival", FAIR)
    decision = scheduler.decide(asked, NOW)
    assert victims_of(decision) == {"dear"}
    assert "would close a loop" in decision.warnings[0]
    assert not scheduler.cluster.workloads[cheap.name].protected


@pytest.mark.parametrize(
    ("asked", "reason", "way_back", "is_refused"),
    [
        (job("asked", pods(4), queue="b"), RECLAIM, FAIR, False),
        (job("asked", pods(4), queue="b"), RECLAIM, OWN, False),
        (job("asked", pods(4), queue="b"), RECLAIM, RECLAIM, True),
        (job("asked", pods(6), queue="a", priority=10), OWN, FAIR, False),
        (job("asked", pods(6), queue="a", priority=10), OWN, RECLAIM, True),
    ],
)
def test_a_better_right_is_refused_only_a_second_time_and_if_no_step_is_weaker(
    asked, reason, way_back, is_refused
):
    scheduler = fair(on(LARGE, 1), asked, a=4, b=4)
    evict(scheduler, "large", "asked", way_back)
    assert [each.reason for each in scheduler.decide(asked, NOW).outcome.victims] == [reason]
    evict(scheduler, "asked", "large", reason)
    assert waits(scheduler.decide(asked, NOW)) == is_refused


def test_an_eviction_lapses_once_it_is_old_and_the_cluster_has_moved_on():
    scheduler = after_one_round()
    assert waits(scheduler.decide(RIVAL, NOW + 100 * HOUR))
    scheduler.evictions.move_on()
    assert [waits(scheduler.decide(RIVAL, NOW + each)) for each in (HOUR - 1, HOUR)] == [True, False]


def test_no_loop_passes_through_a_workload_that_has_ended():
    scheduler = after_one_round()
    scheduler.evictions.forget(SMALL.name)
    assert victims_of(scheduler.decide(RIVAL, NOW)) == {"large"}
    assert not scheduler.evictions


def test_a_third_eviction_waits_for_another_change_or_for_an_hour():
    scheduler = fair(on(LARGE, 1), RIVAL, a=4, b=4)
    evict(scheduler, "one", "large", RECLAIM)
    evict(scheduler, "two", "large", RECLAIM)
    assert "evicted twice" in scheduler.decide(RIVAL, NOW).outcome.message
    assert not waits(scheduler.decide(RIVAL, NOW + HOUR))
    scheduler.evictions.move_on()
    assert not waits(scheduler.decide(RIVAL, NOW))


def test_a_plan_leaves_no_trace():
    scheduler = fair(on(LARGE, 1), a=4, b=4)
    assert victims_of(scheduler.plan([RIVAL, SMALL], NOW)[0]) == {"large"}
    assert not scheduler.evictions


def test_only_so_many_evictions_are_remembered(monkeypatch):
    monkeypatch.setattr(history, "MAX_EVICTIONS", 3)
    scheduler = after_one_round()
    for number in range(3):
        evict(scheduler, f"p{number}", f"v{number}", FAIR)
    assert (len(scheduler.evictions), RIVAL.name in scheduler.evictions) == (3, False)
    scheduler.evictions.move_on()
    evict(scheduler, "late", "last", FAIR, NOW + HOUR)
    assert len(scheduler.evictions) == 1


def test_random_queues_come_to_rest_by_the_rule_on_cycles_alone(monkeypatch):
    monkeypatch.setattr(history.EvictionHistory, "evicted_twice", lambda *_: [])
    guarded = 0
    for seed in range(100):
        random = Random(seed)
        quotas = {name: random.randint(1, 4) for name in "abc"}
        workloads = [
            job(f"w{each}", pods(random.randint(1, 6)), queue=random.choice("abc"), priority=each % 3)
            for each in range(7)
        ]
        scheduler = fair(**quotas)
        assert settle(scheduler, workloads) is not None, seed
        pending = (each for each in workloads if each.name not in scheduler.cluster.workloads)
        outcomes: list[Wait] = [scheduler.decide(each, NOW).outcome for each in pending]
        guarded += any(
            reason.code is WaitCode.PREEMPTION_LOOP for each in outcomes for reason in each.reasons
        )
    assert guarded >= 3
