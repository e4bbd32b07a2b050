"""Variations on the reported bugs in which a fit is missed, wrongly claimed or badly explained."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from slicewright.core.scheduler import Scheduler
from slicewright.model import Cluster, Fit, Occupant, Policy, Taint, WaitCode
from slicewright.model.names import CPU, HOSTNAME_LABEL, MEMORY, PODS
from tests.builders import (
    GPU,
    NOW,
    RACK,
    SPINE,
    block,
    cube,
    flatten,
    job,
    node,
    nodes_of,
    pods,
    rack,
    running,
    tpu_job,
    victims_of,
)
from tests.scheduling import decide, proved, reasons, scheduler_of, waits


def on_one_spine(counts, **fields):
    roles = (pods(count, name=f"role{at}", required=SPINE, group="rl") for at, count in enumerate(counts))
    return job("new", *roles, **fields)


@pytest.mark.parametrize("counts", [(2, 3), *permutations((3, 1, 2)), (1,) * 6], ids=str)
def test_any_number_of_pod_sets_find_the_spine_that_holds_them_all(counts):
    decision = decide([rack("a", 3, spine="s1"), rack("b", 6, spine="s2")], on_one_spine(counts))
    assert {name[0] for name in nodes_of(decision)} == {"b"}


def test_pod_sets_that_fit_only_on_different_spines_wait():
    assert waits(decide([rack("a", 3, spine="s1"), rack("b", 4, spine="s2")], on_one_spine((3, 2))))


def test_one_spine_is_cleared_for_all_the_pod_sets():
    holders = [running(job("x"), ["a1"], age=60), running(job("y"), ["b1"])]
    cluster = [rack("a", 3, spine="s1"), rack("b", 5, spine="s2"), holders]
    assert victims_of(decide(cluster, on_one_spine((3, 2), priority=9))) == {"y"}


NEEDS_BACKTRACKING = {
    "the first set would take the only node that the second selects": (
        [node("a", labels={"fast": "yes"}), node("b")],
        [pods(name="any"), pods(name="picky", selector={"fast": "yes"})],
    ),
    "the first set would take the only rack that holds the second": (
        [rack("a", 2), rack("b", 1), rack("c", 1)],
        [pods(2, name="loose", preferred=RACK), pods(2, name="tight", required=RACK)],
    ),
    "only mixed nodes hold them all": (
        rack("a", 2),
        [pods(2, name="small", gpus=3), pods(2, name="large", gpus=5)],
    ),
    "one set needs the CPUs and the other the GPUs": (
        rack("a", 2),
        [pods(2, name="cpu", gpus=1, cpu=32_000), pods(2, name="gpu", gpus=7, cpu=1000)],
    ),
}


@pytest.mark.parametrize(("cluster", "pod_sets"), NEEDS_BACKTRACKING.values(), ids=NEEDS_BACKTRACKING)
def test_a_placement_that_exists_is_found(cluster, pod_sets):
    for ordered in permutations(pod_sets):
        assert isinstance(decide(cluster, job("new", *ordered)).outcome, Fit)


ONLY_IN_TOTAL = {
    "GPUs": (rack("a", 3), [pods(4, gpus=5)]),
    "memory": (rack("a", 2, extra={MEMORY: 3 << 30}), [pods(3, gpus=1, extra={MEMORY: 2 << 30})]),
    "each resource on another node": ([node("a", gpus=1), node("b", cpu=1000)], [pods(gpus=2, cpu=2000)]),
    "pod slots": ([node("a", extra={PODS: 1}), node("b", gpus=1)], [pods(3, gpus=1)]),
    "runs of four in racks of three": ([rack("a", 3), rack("b", 3)], [pods(4, layers=[(RACK, 4)])]),
    "pairs on nodes that hold three": (rack("a", 2, gpus=3), [pods(6, gpus=1, layers=[(HOSTNAME_LABEL, 2)])]),
    "two pod sets, each of which fits": (rack("a", 2), [pods(2, name="x", gpus=5), pods(name="y", gpus=4)]),
}


@pytest.mark.parametrize(("cluster", "pod_sets"), ONLY_IN_TOTAL.values(), ids=ONLY_IN_TOTAL)
def test_pods_that_fit_only_in_total_wait(cluster, pod_sets):
    assert reasons(decide(cluster, job("new", *pod_sets)), WaitCode.NO_ROOM)


def test_free_hosts_that_form_no_partition_hold_no_slice():
    holders = [running(tpu_job(f"w{at}", "2x2x1"), [f"c0-{at:02}"]) for at in range(0, 16, 2)]
    assert waits(decide([cube(), holders], tpu_job("new", "2x2x2")))
    assert waits(decide([block("b0", 1), block("b1", 1)], tpu_job("new", "4x4x8")))


WANTED = {"zone": "1"}
CAUSES = {
    "taint": ({"taints": (Taint("repair"),)}, WaitCode.TAINT_NOT_TOLERATED),
    "cordon": ({"cordoned": True}, WaitCode.NODE_UNAVAILABLE),
    "not Ready": ({"ready": False}, WaitCode.NODE_UNAVAILABLE),
    "selector": ({"labels": {"zone": "2"}}, WaitCode.SELECTOR_MISMATCH),
    "cpu": ({"cpu": 1000}, WaitCode.RESOURCE_SHORT),
    "GPUs": ({"gpus": 4}, WaitCode.RESOURCE_SHORT),
    "pod slots": ({"extra": {PODS: 0}}, WaitCode.RESOURCE_SHORT),
}


@pytest.mark.parametrize(("flaw", "code"), CAUSES.values(), ids=CAUSES)
def test_a_wait_says_how_many_pods_fit_and_how_many_nodes_each_cause_takes(flaw, code):
    cluster = [rack("good", 2, labels=WANTED), rack("bad", 3, **{"labels": WANTED, **flaw})]
    decision = decide(cluster, job("new", pods(4, cpu=2000, selector=WANTED)))
    assert [(each.needed, each.available) for each in reasons(decision, WaitCode.NO_ROOM)] == [(4, 2)]
    assert [each.count for each in reasons(decision, code)] == [3]


def test_a_wait_names_each_resource_that_is_short():
    cluster = [node("a"), node("b"), node("c", gpus=4), Occupant("system/agent", "b", ((CPU, 63_000),))]
    short = reasons(decide(cluster, job("new", pods(2, cpu=2000))), WaitCode.RESOURCE_SHORT)
    assert {each.subject: each.count for each in short} == {CPU: 1, GPU: 1}


def test_a_what_if_leaves_no_trace():
    entities = flatten(rack("a"), running(job("low"), ["a2"]))
    scheduler, workload = scheduler_of(entities), job("new", pods(2), priority=9)
    before = proved(scheduler, workload)
    undo = scheduler.apply([node("extra")])
    assert victims_of(scheduler.plan([workload], NOW)[0]) == set()
    scheduler.apply(undo)
    assert victims_of(before) == {"low"}
    assert scheduler.plan([workload], NOW) == [before]
    assert list(scheduler.cluster) == list(Cluster(entities))


def test_policies_can_be_compared_on_one_snapshot():
    holders = [running(job("saved"), ["a1"], saved_ago=10), running(job("newest"), ["a2"], age=600)]
    entities, policy = flatten(rack("a"), holders), Policy()
    for order, victim in {"optimal": "saved", "greedy": "newest"}.items():
        (decision,) = Scheduler(replace(policy, victim_order=order), entities).plan(
            [job("new", priority=9)], NOW
        )
        assert victims_of(decision) == {victim}
