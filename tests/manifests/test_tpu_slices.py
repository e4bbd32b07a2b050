"""How each kind fills dynamic TPU slices."""

import pytest

from slicewright.model.names import SLICE_NAME_LABEL, TPU
from tests.manifests.documents import SHAPE, counts, job, obj, sole, template


def on(shape, **spec):
    return template({TPU: 4}, {SHAPE: shape}, **spec)


def pytorch(shape, workers):
    specs = {"Master": {"template": on(shape)}, "Worker": {"replicas": workers, "template": on(shape)}}
    return obj("PyTorchJob", "torch", {"pytorchReplicaSpecs": specs})


def ray(replicas, hosts):
    workers = {"groupName": "w", "replicas": replicas, "numOfHosts": hosts, "template": on("2x2x4")}
    return obj(
        "RayCluster", "ray", {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [workers]}
    )


def test_a_master_shares_the_slice_of_its_workers():
    workload = sole(pytorch("2x2x4", 3))
    assert counts(workload) == {"master": 1, "worker": 3}
    assert [each.topology.group for each in workload.pod_sets] == ["slice", "slice"]


def test_a_master_that_fills_a_slice_has_its_own():
    assert [each.topology.group for each in sole(pytorch("2x2x1", 3)).pod_sets] == ["", ""]


def test_a_group_of_a_leader_worker_set_is_one_slice():
    group = {"size": 4, "workerTemplate": on("2x2x2")}
    error = sole(obj("LeaderWorkerSet", "serve", {"leaderWorkerTemplate": group})).error
    assert "leaderWorkerTemplate.size: 4 pods" in error
    assert "try 2 pods" in error


def test_a_ray_replica_of_several_hosts_is_one_slice():
    assert "numOfHosts: 2 pods" in sole(ray(2, 2)).error
    assert (counts(sole(ray(2, 4)))["w"], counts(sole(ray(4, 1)))["w"]) == (8, 4)


@pytest.mark.parametrize(
    ("name", "is_valid"),
    [("a" * 49, True), ("a" * 50, False), ("My_Slice", False), ("1a", False), ("a-", False)],
)
def test_a_selected_slice_needs_a_name_that_gke_accepts(name, is_valid):
    error = sole(job(pod_template=on("2x2x1", nodeSelector={SLICE_NAME_LABEL: name}))).error
    assert (error == "") if is_valid else ("no Slice can be named" in error)
