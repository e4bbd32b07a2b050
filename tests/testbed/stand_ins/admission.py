"""The admission plugins that complete a new pod: Priority and ExtendedResourceToleration."""

from tests.testbed.stand_ins.node_filters import requests_of


class PodAdmission:
    """A mutating webhook for `ApiServer.admit`."""

    def __init__(self, server) -> None:
        self._server = server
        self.tolerates_extended_resources = True
        """GKE turns this plugin on. By default, Kubernetes does not."""

    def __call__(self, obj: dict, old: dict | None) -> None:
        if old is not None or obj["kind"] != "Pod":
            return
        spec = obj["spec"]
        named = self._server.get("PriorityClass", spec.get("priorityClassName", "")) or {}
        policy = named.get("preemptionPolicy", "PreemptLowerPriority")
        spec = {"priority": named.get("value", 0), "preemptionPolicy": policy} | spec
        extended = [name for name in requests_of(obj) if "/" in name and self.tolerates_extended_resources]
        if added := [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in extended]:
            spec["tolerations"] = [*spec.get("tolerations", ()), *added]
        obj["spec"] = spec  # The top level is the server's own copy until it is stored.
