"""Tests of the synthetic TPU fleet."""

from collections import Counter, defaultdict

import pytest

from slicewright.model import Cluster, InputError, LimitError
from slicewright.model.names import (
    BLOCK_LABEL,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    SLICE_NAME_LABEL,
    TPU,
)
from slicewright.synthetic import NOW, SHAPE_MIX, tpu_fleet


@pytest.fixture(scope="module")
def busy():
    return Cluster(tpu_fleet(blocks=3, cubes=144, fill=0.97, faults=0.03, queues=6, pending=20, slices=True))


def partitions(cluster, level):
    members = defaultdict(list)
    for node in cluster.nodes.values():
        members[node.labels[PARTITION_ID_LABELS[level]]].append(node)
    return members


def started(cluster):
    return [workload for workload in cluster.workloads.values() if workload.admission]


def test_a_seed_names_one_fleet():
    assert tpu_fleet(seed=7, queues=2, pending=3) == tpu_fleet(seed=7, queues=2, pending=3)
    assert tpu_fleet(seed=7) != tpu_fleet(seed=8)


def test_the_nodes_do_not_depend_on_the_load():
    assert Cluster(tpu_fleet(fill=0)).nodes == Cluster(tpu_fleet(fill=0.9, queues=3, pending=5)).nodes


@pytest.mark.parametrize("level", range(5))
def test_partitions_nest_and_agree_on_their_state(busy, level):
    parent = (*PARTITION_ID_LABELS, BLOCK_LABEL)[level + 1]
    for nodes in partitions(busy, level).values():
        (state,) = {node.labels[PARTITION_STATE_LABELS[level]] for node in nodes}
        assert len({node.labels[parent] for node in nodes}) == 1
        assert len(nodes) == 2**level - (state == "INCOMPLETE")
        assert all(node.ready for node in nodes) == (state != "UNHEALTHY")
        assert state != "DEGRADED" or level == 4


def test_faults_take_every_state(busy):
    states = Counter(nodes[0].labels[PARTITION_STATE_LABELS[4]] for nodes in partitions(busy, 4).values())
    assert states == {"HEALTHY": 419, "DEGRADED": 4, "UNHEALTHY": 3, "INCOMPLETE": 3, "UNSET": 3}


def test_each_workload_fills_usable_partitions_of_one_block_in_rank_order(busy):
    for workload in started(busy):
        shape = workload.pod_sets[0].slice.shape
        labels = [busy.nodes[name].labels for name in workload.admission.assignments[0].nodes]
        formed = busy.slices[labels[0][SLICE_NAME_LABEL]]
        assert (formed.owner, formed.shape) == (workload.name, shape)
        in_order = [each for each in formed.partition_ids for _ in range(2**shape.level)]
        assert [each[PARTITION_ID_LABELS[shape.level]] for each in labels] == in_order
        assert {each[PARTITION_STATE_LABELS[shape.level]] for each in labels} <= {"HEALTHY", "DEGRADED"}
        assert len({each[BLOCK_LABEL] for each in labels}) == 1


@pytest.mark.parametrize("fill", [0, 0.25, 0.97, 1])
def test_the_fill_is_met_and_no_node_is_used_twice(fill):
    cluster = Cluster(tpu_fleet(blocks=2, cubes=144, faults=0, fill=fill))
    used = [name for workload in started(cluster) for name in workload.admission.assignments[0].nodes]
    assert len(set(used)) == len(used)
    assert fill <= len(used) / len(cluster.nodes) < fill + 0.01


def test_a_fleet_of_faults_runs_what_it_can():
    cluster = Cluster(tpu_fleet(blocks=1, cubes=4, faults=1, fill=1))
    assert sum(workload.size for workload in started(cluster)) == (16 + 15 + 15) * 4


def test_quotas_add_up_to_the_fleet_and_some_teams_borrow(busy):
    used = Counter()
    for workload in started(busy):
        assert workload.admission.usage == ((("tpu7x", TPU), workload.size),)
        used[workload.admission.cluster_queue] += workload.size
    nominal = {name: queue.quotas[0].nominal for name, queue in busy.cluster_queues.items()}
    assert sum(nominal.values()) == 4 * len(busy.nodes)
    assert {used[name] > nominal[name] for name in nominal} == {True, False}


def test_times_run_forwards_and_some_workloads_checkpoint(busy):
    for workload in started(busy):
        admission = workload.admission
        assert workload.queued_at <= admission.reserved_at <= (admission.checkpoint_at or NOW) <= NOW
    assert {workload.admission.checkpoint_at is None for workload in started(busy)} == {True, False}


def test_pending_workloads_are_of_the_mix_and_no_larger_than_a_block():
    cluster = Cluster(tpu_fleet(blocks=2, cubes=2, fill=0, pending=300))
    shapes = {workload.pod_sets[0].slice.shape for workload in cluster.workloads.values()}
    assert shapes == {shape for shape in SHAPE_MIX if shape.chips <= 128}
    assert len(cluster.workloads) == 300


@pytest.mark.parametrize(
    "option",
    [
        {"blocks": 0},
        {"cubes": 145},
        {"faults": -0.1},
        {"fill": 97},
        {"fill": float("nan")},
        {"queues": -1},
        {"pending": -1},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=f"^{next(iter(option))} is .* must lie between"):
        tpu_fleet(**option)


def test_a_fleet_past_the_limit_is_refused_before_it_is_built():
    with pytest.raises(LimitError, match="230400000 nodes"):
        tpu_fleet(blocks=100_000, cubes=144)
