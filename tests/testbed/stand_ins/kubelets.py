"""A stand-in for the kubelets of all nodes, and for what the control plane does when one stops answering."""

import asyncio
import time

from slicewright.kube.objects import has_ended, is_terminating, node_of, phase_of, uid_of
from tests.testbed.clock import timestamp
from tests.testbed.stand_ins.reconciler import Reconciler, address_of, condition, conditions_with

_UNREACHABLE = "node.kubernetes.io/unreachable"


class Kubelets(Reconciler):
    """They start each bound pod, and end each deleted one. On a dead node they do neither."""

    kind = "Pod"

    def __init__(self, server) -> None:
        super().__init__(server)
        self.stop_seconds = 1.0
        """How long a container takes to exit when it is told to. The pod's grace period cuts it short."""
        self.toleration_seconds = 300.0
        """How long a pod stays on an unreachable node before it is deleted."""
        self.lingering: set[str] = set()
        """The names of the pods that stay terminating until `end_lingering`."""
        self.dead: dict[str, float] = {}
        """When each dead node died."""
        self._exit_at: dict[str, float] = {}

    def on_change(self, change: str, obj: dict, old: dict | None) -> None:
        if obj["kind"] == "Pod" and node_of(obj) and (is_terminating(obj) or phase_of(obj) == "Pending"):
            self.enqueue(address_of(obj))

    def end(self, pod: dict, phase: str) -> None:
        self.set_status(pod, phase=phase, conditions=conditions_with(pod, condition("Ready", False)))

    def end_lingering(self) -> None:
        self.lingering = set()
        for pod in self.server.list("Pod"):
            self.enqueue(address_of(pod))

    def kill(self, name: str, noticed_after: float = 0) -> None:
        """Stop a node's kubelet. The control plane marks the node as unreachable once it has noticed."""
        self.dead[name] = died = time.monotonic()
        if noticed_after:
            asyncio.get_running_loop().call_later(noticed_after, self._notice, name, died)
        else:
            self._notice(name, died)

    def revive(self, name: str) -> None:
        del self.dead[name]
        self._set_reachable(name, True)
        for pod in self.pods_on(name):
            self.enqueue(address_of(pod))

    def pods_on(self, name: str) -> list[dict]:
        return [pod for pod in self.server.list("Pod") if node_of(pod) == name and not has_ended(pod)]

    def reconcile(self, pod: dict) -> None:
        if not node_of(pod) or node_of(pod) in self.dead:
            return
        if not is_terminating(pod):
            if phase_of(pod) == "Pending":
                ready = conditions_with(pod, condition("Ready", True))
                self.set_status(pod, phase="Running", startTime=timestamp(), conditions=ready)
        elif pod["metadata"]["name"] not in self.lingering:
            self._stop(pod)

    def _stop(self, pod: dict) -> None:
        grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
        if uid_of(pod) not in self._exit_at:
            seconds = min(grace, self.stop_seconds)
            self._exit_at[uid_of(pod)] = time.monotonic() + seconds
            self.enqueue_after(seconds, pod)
        elif time.monotonic() >= self._exit_at[uid_of(pod)]:
            if not has_ended(pod):
                self.end(pod, "Failed")
            if grace:
                self.server.delete(pod, grace=0)

    def _notice(self, name: str, died: float) -> None:
        if self.dead.get(name) == died:
            self._set_reachable(name, False)
            for pod in self.pods_on(name):
                self.set_status(pod, conditions=conditions_with(pod, condition("Ready", False)))
            asyncio.get_running_loop().call_later(self.toleration_seconds, self._delete_pods, name, died)

    def _delete_pods(self, name: str, died: float) -> None:
        """Act as the taint manager does. It keeps watching, since a late Binding may still name the node."""
        if self.dead.get(name) == died:
            for pod in self.pods_on(name):
                if not is_terminating(pod):
                    target = condition("DisruptionTarget", True, "DeletionByTaintManager")
                    self.set_status(pod, conditions=conditions_with(pod, target))
                    self.server.delete(pod)
            pause = max(self.toleration_seconds, 1)
            asyncio.get_running_loop().call_later(pause, self._delete_pods, name, died)

    def _set_reachable(self, name: str, is_reachable: bool) -> None:
        if node := self.server.get("Node", name):
            taints = [each for each in node["spec"].get("taints") or () if each["key"] != _UNREACHABLE]
            if not is_reachable:
                since = {"key": _UNREACHABLE, "timeAdded": timestamp()}
                taints += [since | {"effect": effect} for effect in ("NoSchedule", "NoExecute")]
            conditions = conditions_with(node, condition("Ready", is_reachable or "Unknown"))
            self.server.patch(node, {"spec": {"taints": taints}})
            self.set_status(node, conditions=conditions)
