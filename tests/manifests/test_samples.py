"""Tests that read unedited public manifests."""

import pytest

from slicewright import manifests
from slicewright.model import Cluster
from slicewright.model.names import TPU

MIB = 2**20
HOST = {TPU: 4}
READINGS = {
    "gke-samples-big-super-slice": [(192, HOST, "4x12x16")],
    "gke-samples-two-super-slices": [(128, HOST, "4x8x8")],
    "gke-samples-tpu-job-jax-v7x-64": [(16, HOST, "4x4x4")],
    "gke-samples-tpu-multislice-jax": [(32, HOST, "4x4x4")],
    "tpu-recipes-gemma4-26b-4x8x8": [(64, HOST, "4x8x8")],
    "xpk-super-slicing": [(80, HOST, "4x4x20")],
    "xpk-pathways_super-slicing": [(1, {"cpu": 48_000, "memory": 232 * 10**9}, None), (80, HOST, "4x4x20")],
    "llm-d-decode-lws": [(1, HOST | {"cpu": 200_000, "memory": 900 * 1024 * MIB}, "2x2x1")],
    "torch-tpu-singlehost-job": [(1, HOST, "2x2x1")],
    "cluster-toolkit-static-tpu7x": [(1, HOST, None)],
    "kueue-sparkapplication": [(count, {"cpu": 1000, "memory": 1408 * MIB}, None) for count in (1, 2)],
    "kueue-pytorchjob": [(1, {"cpu": 1000, "memory": 200 * MIB}, None)] * 2,
}


@pytest.fixture
def read(shared):
    def read(name):
        entities, warnings = manifests.load((shared / "data" / "manifests").glob(f"{name}.*"))
        assert not warnings
        return entities

    return read


@pytest.mark.parametrize("name", READINGS)
def test_a_workload(read, name):
    (workload,) = read(name)
    reading = [
        (each.count, dict(each.requests), each.slice and str(each.slice.shape)) for each in workload.pod_sets
    ]
    assert (reading, workload.error) == (READINGS[name], "")


def test_labels_of_a_formed_slice_filter_no_node(read):
    (pod_set,) = read("gke-samples-tpu-job-jax-v7x-64")[0].pod_sets
    assert (pod_set.slice.name, pod_set.node_filter.label_keys) == (
        "test-slice",
        {"cloud.google.com/gke-tpu-accelerator"},
    )


def test_queues_in_v1beta1(read):
    cluster = Cluster(read("gke-dynamic-slice-topology"))
    queue = cluster.cluster_queues[cluster.local_queues["default/lq"].cluster_queue]
    flavor = cluster.flavors[queue.quotas[0].flavor]
    assert (queue.name, queue.admission_checks) == ("cq", tuple(cluster.admission_checks))
    assert len(cluster.topologies[flavor.topology].levels) == 3
