"""The pending workloads, grouped by the LocalQueue that they name."""

from collections.abc import Iterator

from slicewright.model import Change, Cluster, Workload


class PendingIndex:
    """Finds the workloads that wait in one queue without a pass over all that run or wait elsewhere."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_queue: dict[tuple[str, str], dict[str, Workload]] = {}

    def replace(self, before: Change | None, after: Change) -> None:
        if isinstance(before, Workload) and before.admission is None:
            key = before.namespace, before.queue
            del self._by_queue[key][before.name]
            if not self._by_queue[key]:
                del self._by_queue[key]
        if isinstance(after, Workload) and after.admission is None:
            self._by_queue.setdefault((after.namespace, after.queue), {})[after.name] = after

    def of(self, cluster_queue: str | None) -> Iterator[Workload]:
        """Yield the pending workloads of a ClusterQueue, or all of them."""
        for workloads in self._by_queue.values():
            queue = self._cluster.queue_of(next(iter(workloads.values())))
            if cluster_queue is None or (queue and queue.name == cluster_queue):
                yield from workloads.values()
