"""The ResourceQuotas of each namespace, and the started workloads whose pods they do not count yet."""

from slicewright.model import Cluster, ResourceQuota, Workload


class ResourceQuotas:
    """The cluster's ResourceQuotas and starting workloads, by namespace."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._quotas: dict[str, dict[str, ResourceQuota]] = {}
        self._starting: dict[str, dict[str, Workload]] = {}

    def of(self, namespace: str) -> list[ResourceQuota]:
        return [quota for _, quota in sorted(self._quotas.get(namespace, {}).items())]

    def starting(self, namespace: str) -> dict[str, Workload]:
        """Return the started workloads that have pods still to create."""
        return self._starting.get(namespace, {})

    def refresh_quota(self, name: str) -> None:
        quotas = self._quotas.setdefault(name.partition("/")[0], {})
        quotas.pop(name, None)
        if quota := self._cluster.resource_quotas.get(name):
            quotas[name] = quota

    def refresh_workload(self, name: str) -> None:
        if self._starting:
            self._starting.get(name.partition("/")[0], {}).pop(name, None)
        workload = self._cluster.workloads.get(name)
        if workload and workload.quota_charges and workload.admission:
            counts = {each.pod_set: each.count for each in workload.admission.assignments}
            if any(each.created < counts.get(each.pod_set, 0) for each in workload.quota_charges):
                self._starting.setdefault(workload.namespace, {})[name] = workload
