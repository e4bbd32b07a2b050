"""Fakes of the two components that every test needs and cannot run: kubelets and GKE's slice controller."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from tests.e2e.kube import NODES, PODS, SLICES, Kube, Watcher
from tests.e2e.objects import GKE

_FINALIZER = "accelerator.gke.io/slice-finalizer"


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class FakeKubelets:
    """The kubelets of all nodes.

    They start each bound pod, and end each deleted one that is not `lingering` or on a `dead` node.
    """

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self.lingering: set[str] = set()
        self.dead: set[str] = set()
        self.pods = Watcher(kube, PODS, self._reconcile)

    def end(self, name: str, phase: str) -> None:
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]}
        self._kube.patch(f"{PODS}/{name}/status", {"status": status})

    def die(self, node: str) -> None:
        """Stop one node's kubelet, and mark the node as the node lifecycle controller would."""
        self.dead.add(node)
        taints = self._kube.get(f"{NODES}/{node}")["spec"]["taints"]
        taints.append({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"})
        condition = {"type": "Ready", "status": "Unknown", "lastTransitionTime": now()}
        self._kube.patch(f"{NODES}/{node}/status", {"status": {"conditions": [condition]}})
        self._kube.patch(f"{NODES}/{node}", {"spec": {"taints": taints}})

    def is_alive(self, pod: dict) -> bool:
        return pod["spec"].get("nodeName") not in self.dead

    def end_lingering(self) -> None:
        names, self.lingering = self.lingering, set()
        for name in names:
            self._reconcile(self.pods.objects[name])

    def _reconcile(self, pod: dict) -> None:
        name, uid, phase = pod["metadata"]["name"], pod["metadata"]["uid"], pod["status"]["phase"]
        if not pod["spec"].get("nodeName") or name in self.lingering or not self.is_alive(pod):
            return
        if pod["metadata"].get("deletionGracePeriodSeconds"):
            self._kube.delete(f"{PODS}/{name}", gracePeriodSeconds=0, preconditions={"uid": uid})
        elif phase == "Pending" and "deletionTimestamp" not in pod["metadata"]:
            status = {
                "phase": "Running",
                "startTime": now(),
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            self._kube.patch(f"{PODS}/{name}/status", {"metadata": version, "status": status})


class FakeSliceController:
    """GKE's slice controller.

    It puts each new Slice in `initial_state`, and notes violations of GKE's rules.
    """

    def __init__(self, kube: Kube, pods: Callable[[], Iterable[dict]]) -> None:
        self._kube, self._pods = kube, pods
        self._hosts: dict[str, list[str]] = {}
        self.initial_state: Callable[[dict], str] = lambda _: "ACTIVE"
        self.violations: list[str] = []
        self.slices = Watcher(kube, SLICES, self._reconcile)

    def set_state(self, name: str, state: str) -> None:
        ready = state == "ACTIVE"
        if ready:
            self._label(name, name, self._kube.get(f"{SLICES}/{name}")["spec"]["topology"])
        condition = {"type": "Ready", "status": str(ready), "reason": state, "lastTransitionTime": now()}
        self._kube.patch(f"{SLICES}/{name}/status", {"status": {"conditions": [condition]}})

    def _reconcile(self, obj: dict) -> None:
        name, metadata = obj["metadata"]["name"], obj["metadata"]
        if "deletionTimestamp" in metadata:
            if name in self._hosts:
                self._tear_down(name)
        elif not metadata.get("finalizers") and name not in self._hosts:
            self._kube.patch(f"{SLICES}/{name}", {"metadata": {"finalizers": [_FINALIZER]}})
            hosts = self._hosts_of(obj["spec"])
            overlaps = [other for other, taken in self._hosts.items() if set(taken) & set(hosts)]
            self.violations += [f"Slice {name} overlaps {other}" for other in overlaps]
            self._hosts[name] = hosts
            self.set_state(name, "SliceCreationFailed" if overlaps else self.initial_state(obj))

    def _tear_down(self, name: str) -> None:
        for pod in self._pods():
            if pod["spec"].get("nodeName") in self._hosts[name] and pod["status"]["phase"] == "Running":
                self.violations.append(f"Slice {name} was deleted under pod {pod['metadata']['name']}")
        self._label(name, None, None)
        del self._hosts[name]
        self._kube.patch(f"{SLICES}/{name}", {"metadata": {"finalizers": None}})

    def _hosts_of(self, spec: dict) -> list[str]:
        shape = spec["topology"] if spec["topology"].startswith("2x") else "4x4x4"
        selector = f"{GKE}gke-tpu-partition-{shape}-id+in+({','.join(spec['partitionIds'])})"
        return [node["metadata"]["name"] for node in self._kube.items(f"{NODES}?labelSelector={selector}")]

    def _label(self, name: str, slice_name: str | None, shape: str | None) -> None:
        labels = {f"{GKE}gke-tpu-slice": slice_name, f"{GKE}gke-tpu-topology": shape}
        for host in self._hosts[name]:
            self._kube.patch(f"{NODES}/{host}", {"metadata": {"labels": labels}})
