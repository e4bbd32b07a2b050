"""A clock that tests move, and entities as the Kubernetes objects that Sync takes."""

import asyncio

from slicewright import manifests
from slicewright.runtime import Engine
from tests.builders import NOW, flatten


class Clock:
    """A clock that moves only when a test changes `time`."""

    def __init__(self):
        self.time = float(NOW)

    def __call__(self):
        return self.time


def documents(*entities):
    return list(manifests.write_objects(flatten(*entities)))


def objects(*entities):
    return read(*documents(*entities))


def read(*dictionaries):
    return [manifests.from_dict(each, "test") for each in dictionaries]


def keys(*entities):
    return [each.key for each in objects(*entities)]


def engine_with(clock, *entities, policy=None):
    engine = Engine(policy, clock=clock)
    engine.sync(objects(*entities))
    return engine


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.002)


def group_pod(group, size, rank, node="", gpus=8, priority=0):
    """Return one pod of a gang of plain pods."""
    metadata = {
        "name": f"{group}-{rank}",
        "namespace": "default",
        "uid": f"uid-{group}-{rank}",
        "labels": {"kueue.x-k8s.io/pod-group-name": group, "kueue.x-k8s.io/pod-group-pod-index": str(rank)},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": str(size)},
    }
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
    spec = {"containers": [container], "priority": priority} | ({"nodeName": node} if node else {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def batch_job(name, pods=1, gpus=8):
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
    spec = {"parallelism": pods, "completions": pods, "template": {"spec": {"containers": [container]}}}
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
