"""Workers that Ray's autoscaler adds, in objects that no controller of ours has annotated."""

from slicewright.runtime import PodVerbs
from tests.builders import rack
from tests.runtime.harness import engine_with, read

_SPEC = {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "8"}}}]}
_STARTED, _LATER = "2026-01-01T00:00:00Z", "2026-01-01T01:00:00Z"


def ray_cluster(replicas):
    group = {"groupName": "gpu", "replicas": replicas, "numOfHosts": 2, "template": {"spec": _SPEC}}
    spec = {"headGroupSpec": {"template": {"spec": _SPEC}}, "workerGroupSpecs": [group]}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": "ray", "namespace": "default", "uid": "ray"},
        "spec": spec | {"enableInTreeAutoscaling": True},
    }


def ray_pod(name, node="", created=_STARTED):
    role = (
        {"ray.io/node-type": "head"}
        if name == "head"
        else {"ray.io/node-type": "worker", "ray.io/group": "gpu"}
    )
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "ray", "uid": "ray", "controller": True}
    metadata = {"name": name, "namespace": "default", "uid": name, "creationTimestamp": created}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"labels": role, "ownerReferences": [owner]},
        "spec": _SPEC | {"nodeName": node},
        "status": {"phase": "Running", "startTime": created} if node else {},
    }


def grown(clock, nodes, *added):
    engine = engine_with(clock, rack("r", nodes))
    first = [ray_pod(name, f"r{at}") for at, name in enumerate(("head", "a", "b"), 1)]
    engine.sync(read(ray_cluster(3), *first, *(ray_pod(name, created=_LATER) for name in added)))
    return engine


async def test_each_replica_whose_pods_exist_is_decided_whole(clock):
    planned = await grown(clock, 6, *"cdef").plan()
    outcomes = [(each.workload, type(each.outcome).__name__) for each in planned.decisions]
    assert outcomes == [("default/ray+c", "Fit"), ("default/ray+e", "Wait")]
    assert [each.name for each in grown(clock, 6, *"cde").scheduler.pending()] == ["default/ray+c"]


async def test_a_worker_that_existed_at_the_start_is_missing_and_not_added(clock):
    engine = engine_with(clock, rack("r", 3))
    engine.sync(read(ray_cluster(1), ray_pod("head", "r1"), ray_pod("a"), ray_pod("b")))
    assert (engine.scheduler.pending(), [*engine.scheduler.incomplete]) == ([], ["default/ray"])


async def test_the_second_host_of_a_replica_keeps_its_node_once_the_first_is_bound(clock):
    engine = grown(clock, 5, *"cd")
    verbs = PodVerbs(engine)
    first = await verbs.answer("default/c")
    engine.sync(read(ray_pod("c", first.node, _LATER)))
    assert {first.node, *(await verbs.answer("default/d")).filter(["r4", "r5"])} == {"r4", "r5"}
