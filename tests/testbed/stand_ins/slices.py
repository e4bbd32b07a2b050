"""A stand-in for GKE's slice controller."""

import asyncio
from collections.abc import Callable

from slicewright.kube.objects import condition_of, has_ended, is_terminating, labels_of, node_of, uid_of
from tests.e2e.objects import GKE
from tests.testbed.stand_ins.kubelets import Kubelets
from tests.testbed.stand_ins.reconciler import Reconciler, address_of, condition

_FINALIZER = "accelerator.gke.io/slice-finalizer"


class SliceController(Reconciler):
    """It forms each new Slice, which then takes `initial_state`, and notes violations of GKE's rules."""

    kind = "Slice"

    def __init__(self, server, kubelets: Kubelets) -> None:
        super().__init__(server)
        self._kubelets = kubelets
        self.forming_seconds = 2.0
        self.teardown_seconds = 1.0
        self.initial_state: Callable[[dict], str] = lambda _: "ACTIVE"
        self.hosts: dict[str, list[str]] = {}
        """The nodes of each Slice that is formed or forming."""
        self.violations: list[str] = []

    def set_state(self, name: str, state: str) -> None:
        obj, is_ready = self.server.get(self.kind, name), state in ("ACTIVE", "ACTIVE_DEGRADED")
        if is_ready:
            self._label(self.hosts[name], name, obj["spec"]["topology"])
        self.set_status(obj, conditions=[condition("Ready", is_ready, state)])

    def on_change(self, change: str, obj: dict, old: dict | None) -> None:
        if obj["kind"] != self.kind:
            return
        if change == "ADDED":
            self.enqueue(address_of(obj))
        elif change == "MODIFIED" and is_terminating(obj) and not is_terminating(old):
            self._check_is_empty(obj["metadata"]["name"])
            asyncio.get_running_loop().call_later(self.teardown_seconds, self._tear_down, obj)

    def reconcile(self, obj: dict) -> None:
        name, hosts = obj["metadata"]["name"], self._hosts_of(obj["spec"])
        if name in self.hosts:
            return
        self.server.patch(obj, {"metadata": {"finalizers": [_FINALIZER]}})
        overlaps = [other for other, taken in self.hosts.items() if set(taken) & set(hosts)]
        self.violations += [f"Slice {name} overlaps {other}" for other in overlaps]
        self.hosts[name] = [] if overlaps else hosts
        self.set_state(name, "SliceCreationFailed" if overlaps else "ACTIVATING")
        asyncio.get_running_loop().call_later(self.forming_seconds, self._form, obj)

    def _form(self, created: dict) -> None:
        name, obj = created["metadata"]["name"], self.server.get(*address_of(created))
        if obj is None or uid_of(obj) != uid_of(created) or is_terminating(obj):
            return
        if condition_of(obj, "Ready")["reason"] == "ACTIVATING":
            is_whole = self._kubelets.dead.keys().isdisjoint(self.hosts[name])
            self.set_state(name, self.initial_state(obj) if is_whole else "FAILED")

    def _check_is_empty(self, name: str) -> None:
        """Note the pods that still run on the Slice. Nothing runs on a node that is dead, or just was."""
        for pod in self.server.list("Pod"):
            is_alive = node_of(pod) not in self._kubelets.dead and not has_ended(pod)
            is_stuck = is_terminating(pod) and condition_of(pod, "Ready").get("status") == "False"
            if node_of(pod) in self.hosts.get(name, ()) and is_alive and not is_stuck:
                self.violations.append(f"Slice {name} was deleted under pod {pod['metadata']['name']}")

    def _tear_down(self, obj: dict) -> None:
        self._label(self.hosts.pop(obj["metadata"]["name"], []), None, None)
        self.server.patch(obj, {"metadata": {"finalizers": None}})

    def _hosts_of(self, spec: dict) -> list[str]:
        shape = spec["topology"] if spec["topology"].startswith("2x") else "4x4x4"
        key, wanted = f"{GKE}gke-tpu-partition-{shape}-id", spec.get("partitionIds") or ()
        return [
            node["metadata"]["name"]
            for node in self.server.list("Node")
            if labels_of(node).get(key) in wanted
        ]

    def _label(self, hosts: list[str], name: str | None, shape: str | None) -> None:
        labels = {f"{GKE}gke-tpu-slice": name, f"{GKE}gke-tpu-topology": shape}
        for host in hosts:
            if node := self.server.get("Node", host):
                self.server.patch(node, {"metadata": {"labels": labels}})
