"""The message and the reasons that a waiting workload gets."""

import pytest
from msgspec.structs import replace

from slicewright.core.solver import Solution
from slicewright.model import (
    Hold,
    Layer,
    Node,
    NodeFilter,
    Occupant,
    PodSet,
    Preemption,
    Taint,
    WaitCode,
    amounts,
)
from slicewright.model.names import CPU, MEMORY, PARTITION_ID_LABELS, SLICE_SHAPE_LABEL, TPU
from slicewright.model.tpu_pools import POOL_LABEL
from tests.builders import (
    GPU,
    NOW,
    RACK,
    block,
    cube,
    hosts,
    job,
    node,
    pods,
    queue,
    rack,
    running,
    slice_on,
    tpu_job,
    tpu_pods,
)
from tests.scheduling import decide, proved, reasons, scheduler_of

C0, C1 = hosts("b0c0"), hosts("b0c1")
LEADER = replace(tpu_pods("2x2x2", name="leader", group="g"), count=1, requests=((CPU, 1),))
FOREIGN = slice_on("theirs", "4x4x4", C0, ours=False)
ON_A1 = running(job("old", queue="q"), ["a1"])

ON_NODES = {
    "needs 1 pod; the cluster has no nodes": ([], pods()),
    "needs 2 pods in one rack; the cluster has no nodes": ([], pods(2, required=RACK)),
    f"needs 2 pods; there is room for 1; 1 node is short of {GPU}, and it may not preempt the rest": (
        [rack("a"), ON_A1],
        pods(2),
    ),
    "needs 2 pods in one rack; the best has room for none; "
    f"1 node lacks the label {RACK}, and no preemption would help": (node("n"), pods(2, required=RACK)),
    "needs 1 pod; there is room for none; "
    "1 node is short of x/a, 1 node is short of x/b, and no preemption would help": (
        node("n"),
        pods(extra={"x/a": 1, "x/b": 1}),
    ),
    "needs 3 pods; there is room for 1; 1 node has the untolerated taint repair, "
    "1 node is cordoned or not Ready, and no preemption would help": (
        [node("a"), node("b", taints=(Taint("repair"),)), node("c", cordoned=True)],
        pods(3),
    ),
    f"needs 3 pods; there is room for 1; 1 node is short of {GPU}, "
    "and even with nothing running only 2 would fit": ([rack("a"), ON_A1], pods(3)),
    "needs 4 pods, in runs of 2 to a rack; there is room for 2; "
    f"1 node is short of {GPU}, and no preemption would help": (
        [rack("a", 1), rack("b", 3), ON_A1],
        pods(4, layers=[(RACK, 2)]),
    ),
    "needs 9 pods; there is room for 4, and no preemption would help; its minimum of 5 pods does no better": (
        rack("a", 4),
        replace(pods(9), min_count=5),
    ),
    "pod sets a and b each find room, but not together": (
        rack("a"),
        pods(2, name="a"),
        pods(1, name="b", gpus=4),
    ),
}

ON_SLICES = {
    "needs a 2x2x1 partition; no node has TPU7x partition labels": (rack("a"), tpu_pods("2x2x1")),
    "needs 2 cubes in one block; the best block has 1 free, "
    "1 more is under a Slice that is not ours, not Ready or reserved": (
        [block(), FOREIGN],
        tpu_pods("4x4x8"),
    ),
    "needs a Slice named used; that name is in use, and it may not preempt those who use it": (
        [block(), running(tpu_job("old", "4x4x4"), C0), slice_on("used", "4x4x4", C0, owner="old")],
        tpu_pods("2x2x1", slice_name="used"),
    ),
    f"needs 2 cubes in one block; the best block has 1 free, 1 more is short of {TPU}": (
        [block(), Occupant("x/stray", C0[0], ((TPU, 4),))],
        tpu_pods("4x4x8"),
    ),
    "needs 2 cubes in one block; the best block has none free, 2 are short of cpu": (
        block(),
        tpu_pods("4x4x8", cpu=10**6),
    ),
    "needs a 2x2x2 Slice named theirs; one exists that is 4x4x4 and may not be deleted": (
        [block(), FOREIGN],
        tpu_pods("2x2x2", slice_name="theirs"),
    ),
    "needs 1 cube in the existing Slice theirs; none is free, 1 is UNHEALTHY, and no preemption would help": (
        [cube("b0c0", broken=[1]), cube("b0c1", broken=[1]), cube("b0c2"), FOREIGN],
        tpu_pods("4x4x4", slice_name="theirs"),
    ),
    "needs 4 cubes, 2 in one block for each slice; 4 are free (enough for 1 slice), "
    "and no preemption would help": ([block("b0", 3), block("b1", 1)], tpu_pods("4x4x8", slices=2)),
    "needs 2 partitions of 2x2x2 in one 2x2x2 partition; no such partition is large enough": (
        block(),
        tpu_pods("2x2x2", slices=2, required=PARTITION_ID_LABELS[1]),
    ),
    "needs a 2x2x2 partition; no free one has a host that takes the leader as well, "
    f"as it does not tolerate the taint {TPU}": (
        block(),
        LEADER,
        tpu_pods("2x2x2", group="g"),
    ),
}


@pytest.mark.parametrize("message", ON_NODES | ON_SLICES)
def test_the_message_gives_the_need_the_supply_and_the_cause(message):
    cluster, *pod_sets = (ON_NODES | ON_SLICES)[message]
    assert decide(cluster, job("new", *pod_sets)).outcome.message == message


def test_a_large_slice_is_told_what_the_best_block_lacks():
    cubes = [cube(f"b0c{at}", broken=[0] * (at >= 12)) for at in range(14)]
    old = running(tpu_job("old", "4x4x12", queue="team-a"), [*C0, *C1, *hosts("b0c2")])
    cluster = [cubes, block("b1", 8), queue("team-a", {TPU: 4096}), old]
    decision = decide(cluster, tpu_job("new", "4x12x16", queue="team-a"))
    assert decision.outcome.message == (
        "needs 12 cubes in one block; the best block has 9 free, 2 more are UNHEALTHY, "
        "and queue team-a may not preempt the rest"
    )
    assert [(each.needed, each.available) for each in reasons(decision, WaitCode.NO_ROOM)] == [(12, 9)]
    assert decision.outcome.blockers == ("default/old",)


@pytest.mark.parametrize(
    ("cluster", "held", "asked", "message"),
    [
        (rack("a"), pods(), pods(2), "needs 2 pods; there is room for 1; 1 node is held for default/first"),
        (
            block(),
            tpu_pods("2x2x1"),
            tpu_pods("4x4x8"),
            "needs 2 cubes in one block; the best block has 1 free, 1 more is held for another workload",
        ),
    ],
)
def test_room_that_is_held_is_said_to_be(cluster, held, asked, message):
    scheduler, first = scheduler_of(cluster), job("first", held)
    scheduler.apply([Hold(first, proved(scheduler, first).outcome, NOW + 60)])
    assert proved(scheduler, job("new", asked)).outcome.message == message


@pytest.mark.parametrize(
    ("asked", "preemption", "ending"),
    [
        (2, Preemption(), "has 8 left, and has no preemption policy"),
        (2, Preemption("LowerPriority"), "has 8 left, and may not preempt enough to free it"),
        (3, Preemption("LowerPriority"), "can never have more than 16"),
    ],
)
def test_a_shortage_of_quota_says_whether_waiting_can_help(asked, preemption, ending):
    cluster = [rack("a", 4), queue("q", {GPU: 16}, preemption=preemption), ON_A1]
    message = decide(cluster, job("new", pods(asked), queue="q")).outcome.message
    assert message == f"needs {8 * asked} {GPU} in flavor default; queue q {ending}"


def test_amounts_are_spelt_as_in_a_manifest():
    cluster = [node("n", extra={MEMORY: 2**40}), queue("q", {CPU: 1000, MEMORY: 2**29})]
    new = job("new", pods(gpus=0, cpu=1500, extra={MEMORY: 2**30}), queue="q")
    message = decide(cluster, new).outcome.message
    assert all(f" {amount}" in message for amount in ("1500m cpu", "1Gi memory", "512Mi"))


def test_a_search_that_was_cut_short_claims_no_impossibility():
    new = job("new", pods(2, name="a", required=RACK), pods(2, name="b", gpus=5, required=RACK))
    decision = scheduler_of(rack("a", 3), rack("b", 1)).decide(new, NOW, solve=lambda _: Solution())
    assert not decision.proof.optimal and reasons(decision, WaitCode.OUT_OF_TIME)
    assert "but not together" not in decision.outcome.message


def test_a_leader_is_told_of_the_taint_that_its_workers_tolerate_by_asking_for_chips():
    nodes = [replace(each, taints=(Taint(TPU),)) for each in cube("b0c0")]
    decision = decide(nodes, job("new", LEADER, tpu_pods("2x2x2", group="g")))
    assert [each.subject for each in reasons(decision, WaitCode.TAINT_NOT_TOLERATED)] == [TPU]


@pytest.mark.parametrize(("count", "warnings"), [(1, 0), (2, 1)])
def test_tpu_pods_on_several_hosts_are_warned_if_they_ask_for_no_slice(count, warnings):
    decision = decide(cube("b0c0"), job("new", replace(tpu_pods("2x2x1"), count=count, slice=None)))
    assert sum("may not be connected" in each for each in decision.warnings) == warnings


@pytest.mark.parametrize(
    ("shape", "exclusive", "is_warned"),
    [("2x2x1", None, False), ("2x2x2", None, True), ("2x2x2", Layer(POOL_LABEL, 2), False)],
)
def test_selecting_a_static_slice_does_not_by_itself_connect_its_hosts(shape, exclusive, is_warned):
    labels = {SLICE_SHAPE_LABEL: shape, POOL_LABEL: "a"}
    nodes = [Node(name, labels, {TPU: 4, "pods": 9}) for name in "ab"]
    selector = NodeFilter(((SLICE_SHAPE_LABEL, shape),))
    decision = decide(nodes, job("new", PodSet("main", 2, amounts({TPU: 4}), selector, exclusive=exclusive)))
    assert any("may not be connected" in each for each in decision.warnings) == is_warned
