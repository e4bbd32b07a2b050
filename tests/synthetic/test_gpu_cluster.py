"""Tests of the synthetic GPU cluster."""

from collections import Counter, defaultdict

import pytest

from slicewright.model import Cluster, InputError
from slicewright.model.names import BLOCK_LABEL
from slicewright.synthetic import GPU, GPU_LEVELS, gpu_cluster, gpu_workload, running


@pytest.fixture(scope="module")
def cluster():
    return Cluster(gpu_cluster(nodes=1100, faults=0.01, fill=0.95, queues=3))


def test_a_seed_names_one_cluster():
    assert gpu_cluster(seed=1, pending=2) == gpu_cluster(seed=1, pending=2) != gpu_cluster(seed=2, pending=2)


def test_there_are_three_levels(cluster):
    assert cluster.topologies["gpu"].levels == GPU_LEVELS
    domains = [len({node.labels[level] for node in cluster.nodes.values()}) for level in GPU_LEVELS]
    assert domains == [3, 35, 1100]


def test_workloads_share_ready_nodes_and_overfill_none(cluster):
    used, holders = defaultdict(Counter), Counter()
    for workload in cluster.workloads.values():
        nodes = workload.admission.assignments[0].nodes
        assert len({cluster.nodes[name].labels[BLOCK_LABEL] for name in nodes}) == 1
        holders.update(nodes)
        for name in nodes:
            used[name].update(dict(workload.pod_sets[0].requests))
    for name, requests in used.items():
        assert cluster.nodes[name].ready
        assert requests <= Counter(cluster.nodes[name].allocatable)
    assert max(holders.values()) > 1
    assert sum(not node.ready for node in cluster.nodes.values()) == 11
    assert 0.95 <= sum(requests[GPU] for requests in used.values()) / 8800 < 0.96


def test_running_needs_a_node_for_each_pod():
    with pytest.raises(InputError, match="has 2 pods"):
        running(gpu_workload("default/train", 2), ["only-one"], since=0)
