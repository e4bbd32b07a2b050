"""Checks that the ResourceQuotas of the namespace let every missing pod of a placement be created."""

from collections.abc import Iterator

from slicewright.audit.context import AuditContext
from slicewright.model import Placement, QuotaCharge, ResourceQuota, Workload
from slicewright.model.resource_quotas import pod_usage


def resource_quota_faults(context: AuditContext, placement: Placement) -> Iterator[str]:
    namespace = context.workload.namespace
    for quota in context.cluster.resource_quotas.values():
        if quota.namespace != namespace:
            continue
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


def _of_others(context: AuditContext) -> Iterator[tuple[QuotaCharge, int]]:
    workloads, pending = context.cluster.workloads, context.workload
    for name, admission in context.admissions.items():
        if name != pending.name and workloads[name].namespace == pending.namespace:
            for assignment in admission.assignments:
                charges = (
                    each for each in workloads[name].quota_charges if each.pod_set == assignment.pod_set
                )
                yield from ((charge, assignment.count) for charge in charges)
    for hold in context.holds:
        if hold.workload.namespace == pending.namespace:
            yield from _placed(workloads.get(hold.name, hold.workload), hold.outcome.placement)


def _counts(quota: ResourceQuota, charge: QuotaCharge, pods: int) -> bool:
    """Return whether the pod set has missing pods that the quota covers."""
    scopes = dict(charge.scopes)
    return pods > charge.created and all(each.accepts(scopes.get(each.key)) for each in quota.scopes)


def _sum(resource: str, pod_sets: list[tuple[QuotaCharge, int]]) -> int:
    return sum((pods - charge.created) * dict(charge.usage).get(resource, 0) for charge, pods in pod_sets)
