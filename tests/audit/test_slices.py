"""The audit checks TPU partitions, and the Slices that already exist on them."""

import pytest
from msgspec.structs import replace

from slicewright.model import Fit, Hold, Placement, PodSetPlacement, Policy, Toleration
from slicewright.model.names import BLOCK_LABEL, DEGRADED, PARTITION_ID_LABELS, PARTITION_STATE_LABELS
from tests.audit.decisions import faults, plan, victim
from tests.builders import NOW, block, cube, hosts, job, pods, relabel, running, slice_on, tpu_job, tpu_pods

CUBE = hosts("c0")
PAIR = hosts("c0", 0, 2)


def faults_on(cluster, shape, nodes, *, workload=None, name="fresh", reused=False, **options):
    workload = workload or tpu_job("new", shape, priority=1)
    return faults(cluster, workload, nodes, slices=[plan(name, shape, nodes, reused=reused)], **options)


def with_first_host(labels):
    first, *others = cube()
    return [relabel(first, labels), others]


UNUSABLE = {
    "unhealthy": (cube(broken=[9]), "is UNHEALTHY"),
    "two states": (with_first_host({PARTITION_STATE_LABELS[4]: DEGRADED}), "disagree on"),
    "two blocks": (with_first_host({BLOCK_LABEL: "b9"}), "lies in two blocks"),
    "a host too many": ([cube(), replace(cube()[0], name="extra")], "has 17 hosts"),
}


@pytest.mark.parametrize(("cluster", "fault"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_cube(cluster, fault):
    assert fault in faults_on(cluster, "4x4x4", CUBE)


def test_a_healthy_pair_in_an_unhealthy_cube_is_usable():
    assert faults_on(cube(broken=[9]), "2x2x2", PAIR) == ""


def test_a_pair_that_lies_in_two_cubes_is_not():
    assert "disagree on" in faults_on(with_first_host({PARTITION_ID_LABELS[4]: "c9"}), "2x2x2", PAIR)


MISLABELLED = {
    "two blocks": (with_first_host({BLOCK_LABEL: "b9"}), "lies in two blocks"),
    "a host too many": ([cube(), replace(cube()[0], name="extra")], "cube of 17 hosts"),
    "a pair in two fours": (with_first_host({PARTITION_ID_LABELS[2]: "other"}), "do not nest"),
}


@pytest.mark.parametrize(("cluster", "fault"), MISLABELLED.values(), ids=MISLABELLED)
def test_no_part_of_a_mislabelled_cube_is_usable(cluster, fault):
    assert fault in faults_on(cluster, "2x2x2", hosts("c0", 14, 2))


def test_degraded_cubes_follow_the_policy_unless_the_pods_select_on_health():
    degraded, strict = cube(state=DEGRADED), Policy(accept_degraded=False)
    selecting = job("new", tpu_pods("4x4x4", selector={PARTITION_STATE_LABELS[4]: DEGRADED}))
    assert faults_on(degraded, "4x4x4", CUBE) == ""
    assert "is DEGRADED" in faults_on(degraded, "4x4x4", CUBE, policy=strict)
    assert faults_on(degraded, "4x4x4", CUBE, workload=selecting, policy=strict) == ""


def test_neighbours_are_not_a_pair():
    assert "does not list 1 different partitions" in faults_on(cube(), "2x2x2", hosts("c0", 1, 2))


def test_pods_that_share_a_host_have_consecutive_ranks():
    workload, (one, two) = job("new", tpu_pods("2x2x2", chips=2)), PAIR
    assert faults_on(cube(), "2x2x2", [one, one, two, two], workload=workload) == ""
    assert "consecutive ranks" in faults_on(cube(), "2x2x2", [one, two, one, two], workload=workload)


def test_a_slice_lies_in_one_block_and_a_pod_set_if_it_asks():
    blocks, nodes = [block("b0", 1), block("b1", 1)], hosts("b0c0") + hosts("b1c0")
    two = [plan("one", "4x4x4", nodes[:16]), plan("two", "4x4x4", nodes[16:])]
    together = job("new", tpu_pods("4x4x4", slices=2, required=BLOCK_LABEL))
    assert "spans blocks" in faults_on(blocks, "4x4x8", nodes)
    assert faults(blocks, tpu_job("new", "4x4x4", slices=2), nodes, slices=two) == ""
    assert "not in one domain" in faults(blocks, together, nodes, slices=two)
    same_name = [two[0], replace(two[1], name="one")]
    assert "used twice" in faults(blocks, tpu_job("new", "4x4x4", slices=2), nodes, slices=same_name)


def test_a_leader_sits_in_its_workers_slice():
    workers = tpu_pods("2x2x2", name="workers", group="g")
    leader = pods(name="leader", gpus=0, cpu=1, group="g", tolerations=(Toleration(operator="Exists"),))
    workload, slices = job("new", replace(leader, slice=workers.slice), workers), [plan("s", "2x2x2", PAIR)]
    assert faults(cube(), workload, ["c0-01"], PAIR, slices=slices) == ""
    assert "outside" in faults(cube(), workload, ["c0-02"], PAIR, slices=slices)


def test_overlap_is_by_node():
    cluster = [cube(), slice_on("old", "2x2x1", ["c0-07"])]
    assert "overlaps slice old" in faults_on(cluster, "4x4x4", CUBE)
    assert faults_on(cluster, "4x4x4", CUBE, delete=["old"]) == ""
    assert "not in the way" in faults_on(cluster, "2x2x2", PAIR, delete=["old"])
    assert "its name is taken" in faults_on(cluster, "2x2x2", PAIR, name="old")


HELD_PLACEMENT = Placement((PodSetPlacement("main", (), (plan("old", "4x4x4", CUBE, reused=True),)),))
NOT_IDLE = {
    "foreign": ([slice_on("old", "4x4x4", CUBE, ours=False)], "not ours"),
    "forming": ([slice_on("old", "4x4x4", CUBE, ready=False)], "not ready"),
    "owned": ([slice_on("old", "4x4x4", CUBE, owner="absent")], "belongs to default/absent"),
    "held": (
        [slice_on("old", "4x4x4", CUBE), Hold(job("other"), Fit(HELD_PLACEMENT), NOW + 1)],
        "a hold has it",
    ),
    "in use": (
        [slice_on("old", "4x4x4", CUBE), running(tpu_job("user", "2x2x1"), ["c0-15"])],
        "pods run on it",
    ),
}


@pytest.mark.parametrize(("entities", "fault"), NOT_IDLE.values(), ids=NOT_IDLE)
def test_only_our_idle_slices_are_deleted_or_reused(entities, fault):
    assert fault in faults_on([cube(), entities], "2x2x2", PAIR, delete=["old"])
    assert fault in faults_on([cube(), entities], "4x4x4", CUBE, name="old", reused=True)


def test_reuse_needs_the_same_partitions_and_the_name_that_the_pods_ask_for():
    cluster = [cube(), slice_on("old", "2x2x2", PAIR)]
    naming = job("new", tpu_pods("2x2x2", slice_name="mine"))
    assert faults_on(cluster, "2x2x2", PAIR, name="old", reused=True) == ""
    assert "other partitions" in faults_on(cluster, "2x2x2", hosts("c0", 2, 2), name="old", reused=True)
    assert "that the pods name" in faults_on(cluster, "2x2x2", PAIR, workload=naming, name="old", reused=True)


def test_a_foreign_slice_serves_pods_that_name_it():
    cluster = [cube(), slice_on("theirs", "2x2x2", PAIR, ours=False)]
    naming = job("new", tpu_pods("2x2x2", slice_name="theirs"))
    assert faults_on(cluster, "2x2x2", PAIR, workload=naming, name="theirs", reused=True) == ""


@pytest.mark.parametrize(
    ("ours", "deletes", "reusable"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_a_victims_slice_is_reused_unless_it_goes_with_the_victim(ours, deletes, reusable):
    old = running(tpu_job("old", "2x2x2", deletes_slices=deletes), PAIR)
    cluster, victims = [cube(), old, slice_on("s", "2x2x2", PAIR, ours=ours, owner="old")], [victim("old")]
    assert (faults_on(cluster, "2x2x2", PAIR, name="s", reused=True, victims=victims) == "") is reusable
    assert faults_on(cluster, "2x2x2", PAIR, victims=victims, delete=["s"] if ours else []) == ""
