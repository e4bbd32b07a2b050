"""Checks that the queue accepts the workload, and that the flavors and the usage match its pods."""

from collections import Counter
from collections.abc import Iterator, Sequence

from slicewright.audit.context import AuditContext
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.quota_usage import cohorts_from
from slicewright.audit.selectors import namespace_labels
from slicewright.model import Cluster, ClusterQueue, FlavorResource, Placement, Usage
from slicewright.model.matching import term_accepts
from slicewright.model.resources import needs_quota, quota_amounts


def is_active(cluster: Cluster, queue: ClusterQueue) -> bool:
    flavors = [cluster.flavors.get(name) for group in queue.resource_groups for name in group.flavors]
    return (
        not queue.stopped
        and all(
            flavor and (not flavor.topology or flavor.topology in cluster.topologies) for flavor in flavors
        )
        and all(check in cluster.admission_checks for check in queue.admission_checks)
        and cohorts_from(cluster, queue.cohort) is not None
    )


def queue_faults(context: AuditContext) -> Iterator[str]:
    cluster, workload, queue = context.cluster, context.workload, context.queue
    if not workload.queue or not (cluster.cluster_queues or cluster.local_queue_of(workload)):
        return
    if queue is None:
        yield f"LocalQueue {workload.queue} leads to no ClusterQueue"
        return
    if cluster.local_queues[f"{workload.namespace}/{workload.queue}"].stopped:
        yield f"LocalQueue {workload.queue} is stopped"
    if not is_active(cluster, queue):
        yield f"queue {queue.name} is not active"
    labels = namespace_labels(cluster, workload.namespace)
    if queue.namespace_selector is None or not term_accepts(queue.namespace_selector, labels):
        yield f"queue {queue.name} does not select namespace {workload.namespace}"


def flavor_faults(context: AuditContext, pod_sets: Sequence[PlacedPodSet]) -> Iterator[str]:
    if context.queue is None:
        yield from (f"pod set {each.name} has a flavor but no queue" for each in pod_sets if each.flavor_of)
        return
    groups = {resource: group for group in context.queue.resource_groups for resource in group.resources}
    chosen: dict[object, str] = {}
    for placed in pod_sets:
        for resource in _counted(context, placed):
            group, flavor = groups.get(resource), placed.flavor_of.get(resource)
            if group is None:
                if needs_quota(resource) and not context.policy.ignore_undeclared_resources:
                    yield f"queue {context.queue.name} does not cover {resource}"
            elif flavor is None or flavor not in group.flavors:
                yield f"pod set {placed.name} has none of its queue's flavors for {resource}"
            elif chosen.setdefault((placed.gang, group), flavor) != flavor:
                yield f"pod set {placed.name} mixes flavors within the resource group of {resource}"
        for resource, flavor in placed.flavor_of.items():
            if resource not in groups or flavor not in groups[resource].flavors:
                yield f"queue {context.queue.name} has no flavor {flavor} for {resource}"
        for each in placed.flavors:
            if taint := placed.untolerated(each.node_taints):
                yield f"pod set {placed.name} does not tolerate taint {taint.key} of flavor {each.name}"


def usage_of(context: AuditContext, pod_sets: Sequence[PlacedPodSet]) -> Usage:
    """Return the quota that the pods take in the flavors that they were given."""
    usage = Counter[FlavorResource]()
    groups = context.queue.resource_groups if context.queue else ()
    for placed in pod_sets:
        for resource, amount in _counted(context, placed).items():
            if any(resource in group.resources for group in groups):
                usage[placed.flavor_of[resource], resource] += amount
    return tuple(sorted(usage.items()))


def usage_faults(context: AuditContext, placement: Placement, usage: Usage) -> Iterator[str]:
    if placement.cluster_queue != (name := context.queue.name if context.queue else ""):
        yield f"the placement names queue {placement.cluster_queue!r}, not {name!r}"
    if (stated := sorted(entry for entry in placement.usage if entry[1])) != list(usage):
        yield f"the placement states the usage {stated}, but its pods take {list(usage)}"


def _counted(context: AuditContext, placed: PlacedPodSet) -> dict[str, int]:
    """Return the pod set's total of each resource that the policy does not exclude from quota."""
    excluded = context.policy.exclude_resource_prefixes
    taken = quota_amounts(placed.spec.requests, len(placed.nodes))
    return {resource: amount for resource, amount in taken.items() if not resource.startswith(excluded)}
