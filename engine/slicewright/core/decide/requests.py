"""Reduces a workload to what its wait depends on, so that those which ask for the same share one search."""

from bisect import bisect_right
from collections.abc import Hashable

from msgspec.structs import replace

from slicewright.core.constraints.classes import is_constrained
from slicewright.core.decide.namespace_quota import quota_shortages
from slicewright.core.index import Index
from slicewright.model import Workload


def request_of(index: Index, workload: Workload) -> Hashable | None:
    """Return a key that is equal for workloads that wait alike, or None if this one is a case of its own.

    It names the fields that do not matter, so a new field of Workload counts until it is listed here.
    """
    name, cluster = workload.name, index.cluster
    if name in cluster.holds or name in index.holder_index.holder_of:
        return None
    # A ResourceQuota also counts pending workloads, which the memo does not follow.
    if cluster.resource_quotas and quota_shortages(index, workload):
        return None
    pod_sets = workload.pod_sets
    if any(each.pods for each in pod_sets) and not is_constrained(index.pods, workload):
        pod_sets = tuple([replace(each, pods=()) for each in pod_sets])
    return replace(
        workload,
        name=name if name in index.fleet.slice_table.owned else workload.namespace + "/",
        pod_sets=pod_sets,
        queued_at=_older_peers(index, workload),
        uid="",
        max_run_seconds=None,
        warnings=(),
        retry_risk="",
        quota_charges=(),
    )


def _older_peers(index: Index, workload: Workload) -> int:
    """Return how many running workloads of its priority are too old to be its victims, if age matters."""
    queue = index.cluster.queue_of(workload)
    if queue is None or queue.preemption.within_queue != "LowerOrNewerEqualPriority":
        return 0
    key = "queued at", workload.priority
    if (times := index.memo.facts().get(key)) is None:
        running = index.holder_index.workload_of.values()
        times = sorted([each.queued_at for each in running if each.priority == workload.priority])
        index.memo.add(key, times)
    return bisect_right(times, workload.queued_at)
