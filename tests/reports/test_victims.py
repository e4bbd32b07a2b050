"""Variations on the reported bugs in which preemption evicts too much, too little or to no use."""

import pytest
from msgspec.structs import replace

from slicewright.model import Drop, Fit, Hold, Method, Phase, Workload
from slicewright.model.names import TPU
from tests.builders import (
    GPU,
    HOUR,
    NOW,
    RACK,
    SPINE,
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
from tests.scheduling import decide, proved, scheduler_of, waits

RACKS = [rack("a"), rack("b")]
NEEDS_A_RACK = job("new", pods(2, required=RACK), priority=9)


def node_jobs(*names, **options):
    """Return one running job on each node, named after the node."""
    return [running(job(name), [name], **options) for name in names]


def no_solver(problem):
    raise AssertionError("the kernels should prove this alone")


@pytest.mark.parametrize(("nominal", "may_preempt"), [(128, False), (64, True)])
def test_workloads_that_break_up_every_block_leave_only_if_they_borrow(nominal, may_preempt):
    queues = [queue("q1", {TPU: 256 - nominal}, cohort="all"), queue("q2", {TPU: nominal}, cohort="all")]
    holders = [running(tpu_job(name, "4x4x4", queue="q2"), hosts(name)) for name in ("b0c0", "b1c0")]
    decision = decide(
        [block("b0"), block("b1"), queues, holders], tpu_job("new", "4x4x8", queue="q1", priority=9)
    )
    if may_preempt:
        assert len(victims_of(decision)) == 1
    else:
        assert sorted(decision.outcome.blockers) == ["default/b0c0", "default/b1c0"]


DOMAINS = {
    "racks": (
        [RACKS, node_jobs("a1", "a2"), node_jobs("b1", "b2", age=60)],
        NEEDS_A_RACK,
    ),
    "blocks": (
        [
            [block("a", 1), running(tpu_job("a1", "4x4x4"), hosts("ac0"))],
            [block("b", 1), running(tpu_job("b1", "4x4x4"), hosts("bc0"), age=60)],
        ],
        tpu_job("new", "4x4x4", priority=9),
    ),
}


@pytest.mark.parametrize(("cluster", "workload"), DOMAINS.values(), ids=DOMAINS)
def test_a_held_preemptor_stays_whatever_happens_elsewhere(cluster, workload):
    scheduler = scheduler_of(cluster)
    first = proved(scheduler, workload)
    assert {name[0] for name in nodes_of(first)} == {"b"}
    scheduler.apply([Hold(workload, first.outcome, NOW + 60, optimal=True)])

    rival = replace(workload, name="default/rival", priority=99)
    assert {name[0] for name in nodes_of(proved(scheduler, rival))} == {"a"}
    # The running workloads leave one by one, those of the other domain first.
    for name in sorted(scheduler.cluster.workloads):
        scheduler.apply([Drop(Workload, name)])
        again = proved(scheduler, workload)
        assert (again.proof.method, nodes_of(again)) == (Method.HOLD, nodes_of(first))
        assert victims_of(again) <= victims_of(first)
        assert {name[0] for name in nodes_of(proved(scheduler, rival))} == {"a"}

    scheduler.apply([Hold(rival, proved(scheduler, rival).outcome, NOW + 60)])
    third = replace(rival, name="default/third")
    assert waits(proved(scheduler, third))
    assert isinstance(proved(scheduler, third, NOW + 60).outcome, Fit)


def test_an_eviction_under_way_is_finished_before_another_is_begun():
    holders = [node_jobs("a1", "a2", age=60), node_jobs("b1", phase=Phase.EVICTING), node_jobs("b2")]
    assert victims_of(decide([RACKS, holders], NEEDS_A_RACK)) == {"b1", "b2"}


FREE_AND_RECLAIMED = {
    "part of a node": (
        [
            node("n"),
            running(job("x", pods(gpus=2)), ["n"]),
            running(job("y", pods(gpus=2), priority=9), ["n"]),
        ],
        job("new", pods(3, gpus=2), priority=9),
    ),
    "a free node and a reclaimed one in each of two racks": (
        [RACKS, running(job("x", pods(2)), ["a2", "b2"])],
        job("new", pods(4, layers=[(RACK, 2)]), priority=9),
    ),
    "a free cube and a reclaimed one": (
        [block(), running(tpu_job("x", "2x2x1"), ["b0c1-07"])],
        tpu_job("new", "4x4x8", priority=9),
    ),
    "a free node for the head, a reclaimed one for the worker": (
        [node("cpu", gpus=0), node("gpu"), running(job("x"), ["gpu"])],
        job("new", pods(name="head", gpus=0, cpu=60_000), pods(name="worker", cpu=60_000), priority=9),
    ),
    "free GPUs, but the CPUs are taken": (
        [node("n"), running(job("x", pods(gpus=0, cpu=60_000)), ["n"])],
        job("new", pods(cpu=8000), priority=9),
    ),
    "spare quota and reclaimed quota": (
        [
            [RACKS, queue("mine", {GPU: 16}, cohort="all"), queue("theirs", {GPU: 0}, cohort="all")],
            running(job("x", queue="theirs"), ["a1"]),
        ],
        job("new", pods(2), queue="mine"),
    ),
}


@pytest.mark.parametrize(("cluster", "workload"), FREE_AND_RECLAIMED.values(), ids=FREE_AND_RECLAIMED)
def test_what_is_free_and_what_is_reclaimed_add_up(cluster, workload):
    assert victims_of(decide(cluster, workload)) == {"x"}


FULL_DOMAINS = {
    "a full rack, as the emptier one is blocked": (
        [running(job("x", pods(2)), ["a1", "a2"]), running(job("high", priority=9), ["b1"])],
        {"x"},
    ),
    "two low victims before one of higher priority": (
        [running(job("x", pods(2), priority=1), ["a1", "a2"]), node_jobs("b1", "b2")],
        {"b1", "b2"},
    ),
    "a victim in both racks is counted once": (
        [running(job("x", pods(2)), ["a1", "b1"]), node_jobs("a2"), node_jobs("b2", age=60)],
        {"x", "b2"},
    ),
}


@pytest.mark.parametrize(("holders", "victims"), FULL_DOMAINS.values(), ids=FULL_DOMAINS)
def test_full_domains_are_considered(holders, victims):
    assert victims_of(decide([RACKS, holders], NEEDS_A_RACK)) == victims


def test_nobody_is_evicted_if_no_domain_could_be_cleared():
    holders = [node_jobs("a1", "b1"), running(job("high", pods(2), priority=9), ["a2", "b2"])]
    assert waits(decide([RACKS, holders], NEEDS_A_RACK))


LOST_WORK = {
    "neither has saved: the newer": ({"age": 10 * HOUR}, {}, "b"),
    "saved, but longer ago than the other began": ({"age": 10 * HOUR, "saved_ago": 4 * HOUR}, {}, "b"),
    "saved in an earlier run": ({"age": HOUR, "saved_ago": 9 * HOUR}, {}, "a"),
    "saved in the future": ({"age": 10 * HOUR, "saved_ago": -HOUR}, {}, "a"),
    "only just restarted": ({"age": 60}, {"min_run_seconds": 600}, "b"),
}


@pytest.mark.parametrize(("run", "policy_fields", "victim"), LOST_WORK.values(), ids=LOST_WORK)
def test_the_victim_loses_the_least_work(run, policy_fields, victim):
    holders = [running(job("a"), ["a1"], **run), running(job("b"), ["a2"], age=3 * HOUR)]
    assert victims_of(decide([rack("a"), holders], job("new", priority=9), **policy_fields)) == {victim}


def test_lost_work_grows_with_the_size_of_the_victim():
    holders = [running(job("wide", pods(3)), ["a1", "a2", "b1"]), running(job("old"), ["b2"], age=2 * HOUR)]
    assert victims_of(decide([RACKS, holders], job("new", priority=9))) == {"old"}


def test_a_checkpoint_does_not_outweigh_priority():
    holders = [
        running(job("saved", priority=1), ["a1"], saved_ago=0),
        running(job("low"), ["a2"], age=99 * HOUR),
    ]
    assert victims_of(decide([rack("a"), holders], job("new", priority=9))) == {"low"}


@pytest.mark.parametrize("topology", [{}, {"required": SPINE}, {"preferred": RACK}], ids=str)
@pytest.mark.parametrize("evictable", [2000, 700, 699])
def test_the_kernels_prove_700_victims_of_2000_or_that_there_are_too_few(evictable, topology):
    nodes = [each for index in range(100) for each in rack(f"r{index}-", 20)]
    holders = [
        running(job(f"w{index}", priority=0 if index < evictable else 9), [each.name], age=9 * HOUR - index)
        for index, each in enumerate(nodes)
    ]
    decision = proved(
        scheduler_of(nodes, holders), job("new", pods(700, **topology), priority=9), solve=no_solver
    )
    if evictable < 700:
        assert waits(decision)
    else:
        assert victims_of(decision) == {f"w{index}" for index in range(evictable - 700, evictable)}
