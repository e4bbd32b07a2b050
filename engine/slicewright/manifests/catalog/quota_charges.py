"""What pods count for in ResourceQuotas, and the usage of a quota whose status does not give it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from slicewright.manifests.catalog.claim_binding import Claims
from slicewright.manifests.catalog.gang import GangObjects, Member, SchedulerFilter
from slicewright.manifests.catalog.lookup import ObjectIndex, ObjectLookup
from slicewright.manifests.catalog.unevaluated import leaving_out
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.device_claims import ResourceClaim
from slicewright.manifests.schema.pods import Pod
from slicewright.manifests.schema.requests import PodResources, Requests
from slicewright.manifests.schema.resource_quotas import PRIORITY_CLASS_SCOPE, RESOURCE_QUOTA, UncountedQuota
from slicewright.manifests.schema.storage import Claim
from slicewright.manifests.schema.templates import Template
from slicewright.model import Change, Drop, Phase, QuotaCharge, ResourceQuota, Workload, amounts
from slicewright.model.matching import term_accepts
from slicewright.model.names import CPU, MEMORY, PODS
from slicewright.model.resource_quotas import pod_usage
from slicewright.model.resources import MAX_QUANTITY

_ENDED_POD = ((f"count/{PODS}", 1),)


def with_quota_charges(
    workload: Workload,
    specs: Sequence[PodSetSpec],
    members: Sequence[Member],
    job_class: str,
    lookup: ObjectLookup,
) -> Workload:
    """Return the workload with its charges, if its namespace has a quota. `job_class` is its owner's."""
    if not lookup.has_any(RESOURCE_QUOTA, lookup.namespace):
        return workload
    if workload.admission is None:
        own = [each for each in lookup.malformed(RESOURCE_QUOTA) if each.key.namespace == lookup.namespace]
        workload = leaving_out(workload, [f"{each.key}, which cannot be read" for each in own])
    # A gang that is leaving makes no more pods, and an input may leave out those of one that runs.
    is_settled = workload.admission and (workload.admission.phase is not Phase.RUNNING or not members)
    charges = []
    for spec in specs:
        pods = [each.pod for each in members if each.pod_set == spec.name]
        present = sum(_exists(pod) and not pod.meta.terminating for pod in pods)
        due = spec.count if spec.due is None else min(spec.due, spec.count)
        missing = 0 if is_settled else max(0, due - present)
        # A real pod shows what webhooks will add to the next.
        real = next((pod for pod in pods if pod.meta.uid), None)
        charge = _charge(real.body.template, None) if real else _charge(spec.template, lookup, job_class)
        charges.append(replace(charge, pod_set=spec.name, created=spec.count - missing))
    return replace(workload, quota_charges=tuple(charges))


class ResourceQuotas:
    """The catalog's ResourceQuotas. One that has no `status.used` is given the usage of the other objects."""

    def __init__(self, index: ObjectIndex) -> None:
        self._index = index
        self._reported: dict[Key, ResourceQuota] = {}
        self._uncounted: set[Key] = set()

    def changes(self, edited: Collection[Key], gangs: Mapping[str, GangObjects]) -> Iterator[Change]:
        """Yield the changes to quotas that follow from these edits."""
        stale = {key for key in edited if key.kind == RESOURCE_QUOTA.name and not key.group}
        if self._uncounted:
            namespaces = {key.namespace for key in edited}
            stale.update(key for key in self._uncounted if not namespaces.isdisjoint((key.namespace, "")))
        if not stale:
            return
        charges = self._charges({key.namespace for key in stale if self._is_uncounted(key)}, gangs)
        for key in sorted(stale):
            found, before = self._index.objects.get(key), self._reported.pop(key, None)
            self._uncounted.discard(key)
            after: ResourceQuota | UncountedQuota | None = found.body if found else None
            if isinstance(after, UncountedQuota):
                self._uncounted.add(key)
                after = _counted(after.quota, charges[key.namespace])
            if after:
                self._reported[key] = after
            if after != before:
                yield after or Drop(ResourceQuota, key.path)

    def _is_uncounted(self, key: Key) -> bool:
        return key in self._index.objects and isinstance(self._index.objects[key].body, UncountedQuota)

    def _charges(
        self, namespaces: set[str], gangs: Mapping[str, GangObjects]
    ) -> dict[str, list[QuotaCharge]]:
        """Return the charges of all that exists in each of these namespaces."""
        if not namespaces:
            return {}
        lookups = {name: ObjectLookup(self._index, name, SchedulerFilter()) for name in namespaces}
        charges = {name: list[QuotaCharge]() for name in namespaces}
        for key, each in self._index.objects.items():
            if (lookup := lookups.get(key.namespace)) is None:
                continue
            if isinstance(each.body, Pod) and _exists(each):
                charge = _charge(each.body.template, None if each.meta.uid else lookup)
                usage = _ENDED_POD if each.body.has_ended else charge.usage
                charges[key.namespace].append(replace(charge, usage=usage, created=1))
            elif isinstance(each.body, Claim):
                charges[key.namespace].append(QuotaCharge("", Claims(lookup).quota_usage(each.body.spec), 1))
            elif isinstance(each.body, ResourceClaim):
                charges[key.namespace].append(QuotaCharge("", each.body.spec.quota_usage, 1))
        for gang in gangs.values():
            workload = gang.workload
            if workload and workload.admission and not gang.members and workload.namespace in namespaces:
                charges[workload.namespace] += workload.quota_charges
        return charges


def _counted(quota: ResourceQuota, charges: Iterable[QuotaCharge]) -> ResourceQuota:
    used = Counter[str]()
    for charge in charges:
        if term_accepts(quota.scopes, dict(charge.scopes)):
            used.update({resource: amount * charge.created for resource, amount in charge.usage})
    return replace(quota, used=amounts({name: min(used[name], MAX_QUANTITY) for name, _ in quota.hard}))


def _exists(pod: Object) -> bool:
    """Whether the API server has the pod. If not, it is a manifest that is yet to be applied."""
    return bool(pod.meta.uid or pod.meta.owner or pod.meta.created_at or pod.body.node or pod.body.has_ended)


def _charge(template: Template, lookup: ObjectLookup | None, job_class: str = "") -> QuotaCharge:
    """Return what a pod counts for. With a lookup, it first gets the defaults that the API server adds."""
    resources, priority_class = template.resources, template.priority_class or job_class
    requests, limits = lookup.container_defaults() if lookup else ({}, {})
    overhead = lookup.overhead(template) if lookup else None
    if lookup and not priority_class:
        priority_class = lookup.default_priority_class()
    asked, capped = resources.total(requests, overhead), resources.total_limits(limits, overhead)
    own = replace(resources, overhead={})
    scopes = {
        PRIORITY_CLASS_SCOPE: bool(priority_class),
        "Terminating": template.deadline_seconds is not None,
        "BestEffort": {CPU, MEMORY}.isdisjoint(dict((*own.total(requests), *own.total_limits(limits)))),
        "CrossNamespacePodAffinity": template.has_cross_namespace_affinity,
    }
    labels = {name: priority_class if name == PRIORITY_CLASS_SCOPE else "" for name in scopes if scopes[name]}
    unset = tuple(_unset(resources, requests, limits))
    return QuotaCharge("", pod_usage(asked, capped), scopes=tuple(sorted(labels.items())), unset=unset)


def _unset(resources: PodResources, requests: Requests, limits: Requests) -> Iterator[str]:
    """Yield the resources that a quota would demand of every container, and that one leaves out."""
    if resources.pod_requests or resources.pod_limits:
        return
    asked = (*resources.containers, *(own for own, _ in resources.init_containers))
    for name in (CPU, MEMORY):
        if name not in requests and any(name not in each for each in asked):
            yield from (name, f"requests.{name}")
        if name not in limits and any(name not in each for each in resources.limits):
            yield f"limits.{name}"
