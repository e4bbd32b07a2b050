"""Finds the ClusterQueue that a workload's LocalQueue leads to."""

from slicewright.core.quota.tree import Queue, QuotaTree
from slicewright.model import Cluster, Wait, WaitCode, WaitReason, Workload
from slicewright.model.matching import term_accepts
from slicewright.model.names import NAMESPACE_NAME_LABEL


def route(cluster: Cluster, tree: QuotaTree, workload: Workload) -> Queue | Wait | None:
    """Return the workload's queue, a Wait that says why no queue takes it, or None if it bypasses quota."""
    local = cluster.local_queue_of(workload)
    # A LocalQueue shows that quotas are meant, even while the only ClusterQueue is being made again.
    if not tree.has_queues and local is None:
        return tree.queues[""]
    if not workload.queue:
        return None
    namespace = workload.namespace
    name = f"{namespace}/{workload.queue}"
    if local is None:
        return _wait(WaitCode.QUEUE_MISSING, name, f"LocalQueue {name} does not exist")
    if (spec := cluster.queue_of(workload)) is None:
        message = f"ClusterQueue {local.cluster_queue}, which LocalQueue {name} names, does not exist"
        return _wait(WaitCode.QUEUE_MISSING, local.cluster_queue, message)
    queue = tree.queues[spec.name]
    if local.stopped:
        return _wait(WaitCode.QUEUE_INACTIVE, name, f"LocalQueue {name} is stopped")
    if queue.inactive_reason:
        return _wait(
            WaitCode.QUEUE_INACTIVE, queue.name, f"queue {queue.name} is inactive: {queue.inactive_reason}"
        )
    if (selector := queue.spec.namespace_selector) is None:
        message = f"queue {queue.name} has no namespaceSelector, so it takes no namespace; {{}} takes all"
        return _wait(WaitCode.NAMESPACE_REFUSED, namespace, message)
    known = cluster.namespaces.get(namespace)
    if not term_accepts(selector, {NAMESPACE_NAME_LABEL: namespace, **(known.labels if known else {})}):
        message = f"the namespaceSelector of queue {queue.name} does not select namespace {namespace}"
        return _wait(WaitCode.NAMESPACE_REFUSED, namespace, message)
    return queue


def _wait(code: WaitCode, subject: str, message: str) -> Wait:
    return Wait(message, (WaitReason(code, subject),))
