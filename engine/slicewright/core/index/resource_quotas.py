"""The ResourceQuotas of each namespace, and the started workloads that they limit."""

from collections.abc import Collection
from dataclasses import dataclass, field

from slicewright.model import Cluster, ResourceQuota, Workload


@dataclass(slots=True)
class _LimitedNamespace:
    quotas: dict[str, ResourceQuota] = field(default_factory=dict)
    started: dict[str, Workload] = field(default_factory=dict)
    starting: dict[str, Workload] = field(default_factory=dict)


class ResourceQuotas:
    """The quotas and the started workloads of each namespace that has a ResourceQuota."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._namespaces: dict[str, _LimitedNamespace] = {}

    def of(self, namespace: str) -> list[ResourceQuota]:
        found = self._namespaces.get(namespace)
        return [found.quotas[name] for name in sorted(found.quotas)] if found else []

    def started(self, namespace: str) -> Collection[Workload]:
        return self._namespaces[namespace].started.values()

    def starting(self, namespace: str) -> Collection[Workload]:
        """Return the started workloads that have pods still to create."""
        return self._namespaces[namespace].starting.values()

    def refresh_quota(self, name: str) -> None:
        namespace = name.partition("/")[0]
        if quota := self._cluster.resource_quotas.get(name):
            if namespace not in self._namespaces:
                self._namespaces[namespace] = _LimitedNamespace()
                for each in self._cluster.workloads:
                    if each.startswith(f"{namespace}/"):
                        self.refresh_workload(each)
            self._namespaces[namespace].quotas[name] = quota
        elif found := self._namespaces.get(namespace):
            found.quotas.pop(name, None)
            if not found.quotas:
                del self._namespaces[namespace]

    def refresh_workload(self, name: str) -> None:
        if not self._namespaces or not (found := self._namespaces.get(name.partition("/")[0])):
            return
        found.started.pop(name, None)
        found.starting.pop(name, None)
        workload = self._cluster.workloads.get(name)
        if workload and workload.admission:
            found.started[name] = workload
            counts = {each.pod_set: each.count for each in workload.admission.assignments}
            if any(each.created < counts.get(each.pod_set, 0) for each in workload.quota_charges):
                found.starting[name] = workload
