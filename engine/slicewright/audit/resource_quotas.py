"""Checks that the ResourceQuotas of the namespace let every missing pod of a placement be created."""

from collections.abc import Iterator

from slicewright.audit.context import AuditContext
from slicewright.audit.lookup import Lookup
from slicewright.audit.node_usage import workload_of
from slicewright.model import Hold, Placement, QuotaCharge, ResourceQuota, Workload
from slicewright.model.resource_quotas import pod_usage

_QUOTAS_BY_NAMESPACE = Lookup[str, ResourceQuota]((ResourceQuota,), lambda quota: (quota.namespace,))
_MISSING_PODS_BY_NAMESPACE = Lookup[str, Workload | Hold](
    (Workload, Hold),
    lambda each: (workload_of(each).namespace,) if isinstance(each, Hold) or any(_missing(each)) else (),
)


def resource_quota_faults(context: AuditContext, placement: Placement) -> Iterator[str]:
    for quota in context.totals.groups(_QUOTAS_BY_NAMESPACE).get(context.namespace, {}).values():
        own = [each for each in _placed(context.workload, placement) if _counts(quota, *each)]
        others = [each for each in _of_others(context) if _counts(quota, *each)] if own else []
        for resource, hard in quota.hard:
            total = dict(quota.used).get(resource, 0) + _sum(resource, own + others)
            if any(resource in charge.unset for charge, _ in own):
                yield f"ResourceQuota {quota.name} refuses pods that do not set {resource}"
            elif total > hard and _sum(resource, own):
                yield f"its pods bring {resource} to {total}, and ResourceQuota {quota.name} allows {hard}"


def _placed(workload: Workload, placement: Placement) -> Iterator[tuple[QuotaCharge, int]]:
    """Yield each charge of a workload that has not started, with the size of its pod set."""
    requests = {each.name: each.requests for each in workload.pod_sets}
    for placed in placement.pod_sets:
        listed = [each for each in workload.quota_charges if each.pod_set == placed.name]
        for charge in listed or [QuotaCharge(placed.name, pod_usage(requests.get(placed.name, ())))]:
            yield charge, len(placed.nodes)


def _missing(workload: Workload) -> Iterator[tuple[QuotaCharge, int]]:
    """Yield each charge of an admitted workload that lacks some pods, with the size of its pod set."""
    for charge in workload.quota_charges:
        for assignment in workload.admission.assignments if workload.admission else ():
            if assignment.pod_set == charge.pod_set and assignment.count > charge.created:
                yield charge, assignment.count


def _of_others(context: AuditContext) -> Iterator[tuple[QuotaCharge, int]]:
    for holder in context.totals.groups(_MISSING_PODS_BY_NAMESPACE).get(context.namespace, {}).values():
        if isinstance(holder, Hold):
            workload = context.cluster.workloads.get(holder.name, holder.workload)
            yield from _placed(workload, holder.outcome.placement)
        elif holder.name != context.workload.name:
            yield from _missing(holder)


def _counts(quota: ResourceQuota, charge: QuotaCharge, pods: int) -> bool:
    """Return whether the pod set has missing pods that the quota covers."""
    scopes = dict(charge.scopes)
    return pods > charge.created and all(each.accepts(scopes.get(each.key)) for each in quota.scopes)


def _sum(resource: str, pod_sets: list[tuple[QuotaCharge, int]]) -> int:
    return sum((pods - charge.created) * dict(charge.usage).get(resource, 0) for charge, pods in pod_sets)
