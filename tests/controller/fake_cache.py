"""A GangCache for tests, and builders of the pods to put in it."""

from copy import deepcopy

from slicewright.controller import LivePolicy
from slicewright.controller.cache.gang_cache import GangCache
from slicewright.controller.change_signal import ChangeSignal
from slicewright.controller.kinds import kind_of
from slicewright.controller.redaction import redact
from slicewright.kube.objects import key_of
from slicewright.runtime import Engine
from tests.e2e.objects import RANK, priority_classes

CREATED = "2026-01-01T00:00:00Z"


class FakeCache(GangCache):
    """A GangCache with no API server. Tests hand it objects as its informers would."""

    def __init__(self, *objects, **rules):
        super().__init__(Engine(), LivePolicy(**rules), ChangeSignal())
        self.signer.key = b"key"
        self.informers.stale.clear()
        self.put(*priority_classes(), *objects)

    def put(self, *objects):
        for obj in objects:
            obj["metadata"].setdefault("uid", f"uid-{obj['metadata']['name']}")
            obj["metadata"].setdefault("creationTimestamp", CREATED)
            kept = {key: obj[key] for key in ("apiVersion", "kind")} | redact(kind_of(obj), deepcopy(obj))
            self.informers.put(kind_of(obj), key_of(obj), kept)
        self.refresh()

    def drop(self, obj):
        self.informers.put(kind_of(obj), key_of(obj), None)
        self.refresh()

    def state(self, name):
        return self.states[f"default/{name}"]

    def workload(self, name):
        """Return the workload as the engine sees it, or None if it sees none."""
        return self.engine.cluster.workloads.get(f"default/{name}")


def running_on(pod, node):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return pod | {"spec": pod["spec"] | {"nodeName": node}, "status": status}


def pods_of(job, nodes=(), **spec):
    """Return the pods that the Job controller would create. `spec` is what admission adds to them."""
    name, template = job["metadata"]["name"], job["spec"]["template"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": f"uid-{name}", "controller": True}
    pods = []
    for rank in range(job["spec"]["parallelism"]):
        metadata = {"name": f"{name}-{rank}", "namespace": "default", "labels": {RANK: str(rank)}}
        metadata |= {"ownerReferences": [owner], "annotations": dict(template["metadata"]["annotations"])}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"] | spec}
        pods.append(running_on(pod, nodes[rank]) if nodes else pod)
    return pods
