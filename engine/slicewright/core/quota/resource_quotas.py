"""The check that the ResourceQuotas of a workload's namespace would let its missing pods be created."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from slicewright.model import QuotaCharge, ResourceQuota, Workload
from slicewright.model.matching import term_accepts
from slicewright.model.resource_quotas import pod_usage

MissingPods: TypeAlias = list[tuple[QuotaCharge, int]]
"""Pods that do not exist yet, as what one counts for and how many there are."""


class Shortage(NamedTuple):
    """A resource for which a ResourceQuota would refuse a pod."""

    quota: ResourceQuota
    resource: str
    needed: int
    """What the missing pods need. It is 0 if they are refused for not stating any amount."""
    available: int
    hard: int


def charges_of(workload: Workload) -> tuple[QuotaCharge, ...]:
    """Return the charges of a pending workload, with those of the pod sets that it does not list."""
    listed = {each.pod_set for each in workload.quota_charges}
    unlisted = (each for each in workload.pod_sets if each.name not in listed)
    return (*workload.quota_charges, *(QuotaCharge(each.name, pod_usage(each.requests)) for each in unlisted))


def missing_pods(charges: Iterable[QuotaCharge], counts: Mapping[str, int]) -> MissingPods:
    return [(each, pods) for each in charges if (pods := counts.get(each.pod_set, 0) - each.created) > 0]


def shortages(quota: ResourceQuota, wanted: MissingPods, promised: MissingPods) -> Iterator[Shortage]:
    """Yield what the quota lacks for the `wanted` pods, once the `promised` ones exist."""
    wanted = _covered(quota, wanted)
    needed, taken = _total(wanted), _total(_covered(quota, promised)) + Counter(dict(quota.used))
    for resource, hard in quota.hard:
        available = max(0, hard - taken[resource])
        if any(resource in charge.unset for charge, _ in wanted):
            yield Shortage(quota, resource, 0, available, hard)
        elif needed[resource] > available:
            yield Shortage(quota, resource, needed[resource], available, hard)


def _covered(quota: ResourceQuota, pods: MissingPods) -> MissingPods:
    return [each for each in pods if term_accepts(quota.scopes, dict(each[0].scopes))]


def _total(pods: MissingPods) -> Counter[str]:
    total = Counter[str]()
    for charge, count in pods:
        for resource, amount in charge.usage:
            total[resource] += count * amount
    return total
