"""Turns the device claims of a gang's pods into requests, node selectors and affinity."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from slicewright.manifests.catalog.colocation import NO_INFO, merged, with_more
from slicewright.manifests.catalog.gang import Member
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.unevaluated import leaving_out
from slicewright.manifests.devices import index
from slicewright.manifests.devices.demand import Demand, caveats, depends_on_order
from slicewright.manifests.devices.index import Carried, Overcharged, User, is_same_uid
from slicewright.manifests.devices.shares import MAX_SHARES, Share, is_whole
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.base import within
from slicewright.manifests.schema.device_claims import (
    RESOURCE_CLAIM,
    Alternative,
    ClaimSpec,
    DeviceFilter,
    PodClaim,
    ResourceClaim,
    Selection,
    selection_of,
)
from slicewright.manifests.schema.devices import DRA, RESOURCE_SLICE, TAINT_RULE
from slicewright.manifests.schema.templates import Template
from slicewright.model import (
    InputError,
    PodAffinityTerm,
    PodInfo,
    PodSet,
    QuotaCharge,
    Requirement,
    Workload,
    amounts,
)
from slicewright.model.matching import NODE_NAME_FIELD, Term
from slicewright.model.names import DEVICE_CLAIM_PREFIX, DEVICE_CLASS_PREFIX, THOUSANDTHS_PREFIX
from slicewright.model.resources import WHOLE

_Value = TypeVar("_Value")

_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"


@dataclass
class _Pods:
    """One pod that exists, or all the pods of a set that do not."""

    pod_set: PodSet
    template: Template
    count: int = 1
    member: Member | None = None
    amounts: Counter[str] = field(default_factory=Counter)
    """What the devices of each pod add to its requests."""
    info: PodInfo = NO_INFO
    allocated: list[Key] = field(default_factory=list)
    """The allocated claims of this pod alone, if they are not yet in `amounts`."""

    @property
    def node(self) -> str:
        return self.member.node if self.member else ""

    def keep_to(self, *selectors: tuple[Term, ...] | None) -> None:
        given = tuple(each for each in selectors if each is not None)
        self.info = merged(self.info, PodInfo(node_selectors=given))


def with_devices(
    workload: Workload,
    specs: Sequence[PodSetSpec],
    members: Sequence[Member],
    lookup: ObjectLookup,
) -> Workload:
    """Return the workload with its devices. `specs` match its pod sets. A bad claim raises InputError."""
    claims = [each.pod.body.template.device_claims for each in members]
    if not any(claims + [each.template.device_claims for each in specs]):
        asked = [name for each in workload.pod_sets for name, _ in each.requests if "/" in name]
        if asked:
            lookup.reads.add(index.CLASSES)
        if not lookup.devices.classes or not any(_class_of(name, lookup) for name in asked):
            return workload
    groups = [
        each
        for pod_set, spec in zip(workload.pod_sets, specs, strict=True)
        for each in _groups(pod_set, spec.template, members)
    ]
    return _GangDevices(workload, groups, lookup).applied()


def _class_of(resource: str, lookup: ObjectLookup) -> str:
    """Return the DeviceClass that can serve a container's request, or ""."""
    name = resource.removeprefix(DEVICE_CLASS_PREFIX)
    is_implicit = name != resource and name in lookup.devices.classes
    return name if is_implicit else lookup.devices.counted.extended.get(resource, "")


def _groups(pod_set: PodSet, template: Template, members: Sequence[Member]) -> list[_Pods]:
    own = [each for each in members if each.pod_set == pod_set.name and each.rank >= 0]
    groups = [_Pods(pod_set, each.pod.body.template, member=each) for each in own]
    return (
        [*groups, _Pods(pod_set, template, pod_set.count - len(own))] if pod_set.count > len(own) else groups
    )


def _one_request(device_class: str, count: int) -> ClaimSpec:
    return ClaimSpec(((Alternative(DeviceFilter(device_class), count, "resources"),),))


class _GangDevices:
    """The state that is shared by the steps of `with_devices`."""

    def __init__(self, workload: Workload, groups: list[_Pods], lookup: ObjectLookup) -> None:
        self.workload, self.groups, self.is_running = workload, groups, workload.admission is not None
        self.lookup, self.devices = lookup, lookup.devices
        self.unevaluated: list[str] = []
        self.obstacles: list[str] = []
        self.selections: set[Selection] = set()
        self.pods_with_devices: dict[int, int] = {}
        self.claims_to_make = Counter[tuple[PodSet, ClaimSpec, str]]()
        """How many pods of a set still need the claim of each entry in their `resourceClaims`."""
        lookup.reads.update((index.CLASSES, index.RESOURCES, index.SHARES))

    def applied(self) -> Workload:
        users: dict[str, list[_Pods]] = {}
        for pods in self.groups:
            self._add_own(pods)
            for name in dict.fromkeys(each.resource_claim_name for each in pods.template.device_claims):
                users.setdefault(name, []).append(pods)
        for name in filter(None, users):
            self._add_named(name, users[name])
        pod_sets = tuple(map(self._pod_set, self.workload.pod_sets))
        workload = replace(self.workload, pod_sets=pod_sets)
        if self.is_running:
            return workload
        self._check_exactness(pod_sets)
        # A claim whose status cannot be read may hold any device.
        claims = [
            each
            for each in self.lookup.malformed(RESOURCE_CLAIM)
            if each.body.spec.error.startswith("status")
        ]
        for each in (*self.lookup.malformed(RESOURCE_SLICE, TAINT_RULE), *claims)[:1]:
            self.unevaluated.append(f"the devices of {each.key}, which cannot be read")
        return replace(
            leaving_out(workload, list(dict.fromkeys(self.unevaluated))),
            quota_charges=(*workload.quota_charges, *self._quota_charges()),
            cannot_start=workload.cannot_start or next(iter(self.obstacles), ""),
        )

    def _quota_charges(self) -> Iterator[QuotaCharge]:
        # A workload has charges only if its namespace has a ResourceQuota.
        for (pod_set, spec, _), count in self.claims_to_make.items() if self.workload.quota_charges else ():
            yield QuotaCharge(pod_set.name, spec.quota_usage, pod_set.count - count)

    def _add_own(self, pods: _Pods) -> None:
        """Add the claims that are made for each pod: from templates, and for its containers' requests."""
        made = self._made_for(pods.member.pod) if pods.member else {}
        allocated = [key for key in made if self.devices.is_in_force(key)]
        for key in allocated:
            pods.allocated.append(key)
            if not pods.node and (allocation := made[key].allocation):
                pods.keep_to(allocation.nodes)
        has_extended = any(made[key].is_for_extended_resources for key in allocated)
        for resource, count in pods.template.requests:
            if name := _class_of(resource, self.lookup):
                if resource in self.devices.counted.extended:
                    self._note_extended(pods, name)
                elif not has_extended:
                    self._add(pods, _one_request(name, count), resource)
        templated = [each for each in pods.template.device_claims if each.resource_claim_template_name]
        existing = [key for key in made if not made[key].is_for_extended_resources]
        # A claim that exists is final, and its template may be gone.
        if len(existing) >= len(templated) or set(existing) & set(allocated):
            for key in sorted(set(existing) - set(allocated)):
                self._add(pods, made[key].spec, f"ResourceClaim {key.name}")
        else:
            for each in templated:
                self._add_template(pods, each)

    def _made_for(self, pod: Object) -> dict[Key, ResourceClaim]:
        named = {each.resource_claim_name for each in pod.body.template.device_claims}
        names = {*pod.body.device_claims}
        for key in self._related(index.CLAIMS_OF, pod.key.name):
            if is_same_uid(dict(self._body(key).pods)[pod.key.name], pod.meta.uid):
                names.add(key.name)
        keys = (self._key("ResourceClaim", name) for name in sorted(names - named))
        return {key: claim for key in keys if (claim := self._body(key))}

    def _add_template(self, pods: _Pods, entry: PodClaim) -> None:
        name = entry.resource_claim_template_name
        spec = self._body(self._key("ResourceClaimTemplate", name))
        if spec is not None:
            self._add(pods, spec, f"ResourceClaimTemplate {name}")
            self.claims_to_make[pods.pod_set, spec, entry.name] += pods.count
        elif not self._related(index.DOMAIN_OF, name):
            self._note_missing(pods, f"ResourceClaimTemplate {name}")
        elif self._has_channels():
            self._add(pods, _one_request(_CHANNEL_CLASS, 1), f"the channel {name}")
        else:
            self.unevaluated.append("the channel of a ComputeDomain, which no ResourceSlice publishes")

    def _has_channels(self) -> bool:
        self.lookup.reads.add(index.POOLS)
        return bool(self.devices.supply((DeviceFilter(_CHANNEL_CLASS),)).by_node)

    def _add_named(self, name: str, users: list[_Pods]) -> None:
        """Add a claim that pods name. It is allocated once, however many they are."""
        claim: ResourceClaim | None = self._body(key := self._key("ResourceClaim", name))
        if claim is None or (claim.is_deleted and not self.is_running):
            for pods in users:
                self._note_missing(pods, f"ResourceClaim {name}")
            return
        if not self.devices.is_in_force(key):
            self._add_unallocated(key, claim, users)
            return
        for pods in users:
            if claim.allocation and not pods.node:
                pods.keep_to(claim.allocation.nodes)
        if self.is_running:
            # Kubernetes frees a claim when its last pod has left. Files often leave `reservedFor` out.
            holders = {*dict(claim.pods), *self._related(index.BOUND_TO, name)}
            bound = {each.member.pod.key.name for each in users if each.member and each.node}
            if holders and holders <= bound and self._split(self._allocated_amounts(key), users):
                self.lookup.device_uses.add(Carried(key))

    def _add_unallocated(self, key: Key, claim: ResourceClaim, users: list[_Pods]) -> None:
        own = User(key, not self.is_running, self.workload.name)
        self.lookup.device_uses.add(own)
        gangs = {own, *(user for user, _ in self._related(index.USERS_OF, key.name))}
        demand = self._demand(users, claim.spec, f"ResourceClaim {key.name}", 1)
        if not (demand and demand.options):
            return
        is_shared = len(gangs) > 1 or sum(each.count for each in users) > 1
        are_together = [self._keep_together(key.name, each) for each in users if is_shared]
        is_exact = all(are_together)
        if own == min(gangs) and self._split(demand.amounts, users):
            # The users in other gangs take nothing, so one of them could go first to a node that is full.
            is_exact &= len(gangs) == 1
        else:
            room, is_exact = self._memoized(demand, demand.nodes_with_room), False
            self.lookup.reads |= demand.reads
            for pods in users if not self.is_running else ():
                pods.keep_to(room)
        if not is_exact:
            self.unevaluated.append(f"the sharing of ResourceClaim {key.name}, which is not yet allocated")

    def _keep_together(self, claim: str, pods: _Pods) -> bool:
        """Put the pods on the node of the claim's other users, and return whether that could be said."""
        label = DEVICE_CLAIM_PREFIX + claim
        term = PodAffinityTerm(NODE_NAME_FIELD, (Requirement(label, "Exists"),))
        # A pod counts for an affinity only if it matches every term, so a second one would change the first.
        is_alone = not pods.info.affinity and not any(each.affinity for each in pods.pod_set.pods)
        pods.info = merged(pods.info, PodInfo(((label, ""),), (term,) if is_alone else ()))
        return is_alone

    def _split(self, total: Counter[str], users: list[_Pods]) -> bool:
        """Charge a claim in equal parts to a pod set whose pods all use it. Return whether one can be."""
        if len(users) == 1 and users[0].count == 1:
            users[0].amounts += total
            return True
        for pod_set in self.workload.pod_sets:
            own, count = [each for each in users if each.pod_set is pod_set], pod_set.count
            if pod_set.min_count in (None, count) and 0 < count == sum(each.count for each in own):
                part = Counter({name: amount // count for name, amount in total.items()})
                for name in filter(is_whole, total):
                    if rest := total[name] % count:
                        self.lookup.device_uses.add(share := Share(THOUSANDTHS_PREFIX + name, name))
                        part[share.name] = WHOLE * rest // count
                for pods in own:
                    pods.amounts += part
                return True
        return False

    def _add(self, pods: _Pods, spec: ClaimSpec, subject: str) -> None:
        if demand := self._demand([pods], spec, subject, pods.pod_set.count):
            pods.amounts += demand.amounts

    def _demand(self, users: list[_Pods], spec: ClaimSpec, subject: str, copies: int) -> Demand | None:
        """Return what a claim asks for, having noted all of that but its amounts."""
        node_filter = users[0].pod_set.node_filter
        self.lookup.reads.add(index.POOLS)
        try:
            with within(subject):
                key = (spec, copies, node_filter, bool(self.workload.queue), self.is_running)
                demand = self._memoized(key, lambda: Demand(self.devices, *key))
        except InputError:
            self.lookup.reads.add(index.NODE_LABELS)
            if self.is_running:
                return None
            raise
        self.lookup.reads |= demand.reads
        self.unevaluated += demand.unevaluated if self.devices.classes else ["resource claims"]
        self.selections |= demand.selections
        self.lookup.device_uses.update(demand.shares)
        for pods in users:
            if demand.options:
                self.pods_with_devices[id(pods)] = pods.count
            if demand.obstacle:
                self._block(pods, f"{subject}: {demand.obstacle}")
            if not pods.node:
                pods.keep_to(*demand.node_selectors)
        return demand

    def _note_extended(self, pods: _Pods, device_class: str) -> None:
        if not self.is_running:
            selection = (DeviceFilter(device_class),)
            self.lookup.reads.add(index.POOLS)
            self.unevaluated += caveats(self.devices, selection)
            self.selections.add(selection)
            self.pods_with_devices[id(pods)] = pods.count

    def _note_missing(self, pods: _Pods, subject: str) -> None:
        if self.devices.classes:
            self._block(pods, f"{subject} does not exist, or is being deleted")
        else:
            # With no DeviceClass either, the input leaves DRA out, or the cluster serves an older API.
            self.unevaluated.append("resource claims")

    def _block(self, pods: _Pods, why: str) -> None:
        self.obstacles.append(why)
        if not pods.node:
            pods.keep_to(())

    def _allocated_amounts(self, key: Key) -> Counter[str]:
        claim: ResourceClaim = self._body(key)
        resources, taken, asked = self.devices.counted, Counter[str](), Counter[str]()
        for device in claim.allocation.devices if claim.allocation else ():
            node, traits = self.devices.inventory.find(device)
            self.lookup.reads.add(index.DEVICES_ON._replace(name=node) if traits else index.POOLS)
            taken.update(resources.of_device(traits))
        # A device that has been tainted or withdrawn since still uses quota.
        for request in claim.spec.requests:
            if not request[0].is_admin and self.devices.classes:
                count = min(each.count or 1 for each in request)
                asked.update(dict.fromkeys(resources.of_request(selection_of(request)), count))
        return taken | asked

    def _pod_set(self, pod_set: PodSet) -> PodSet:
        groups = [each for each in self.groups if each.pod_set is pod_set]
        # A pending pod needs nothing more for a claim that is allocated, unless the others of its set do.
        if self.is_running or any(each.amounts for each in groups):
            for pods in groups:
                self._carry(pods)
        counted = [each for each in groups if each.node] or groups
        most = Counter[str]()
        for pods in counted:
            most |= pods.amounts
        for pods in counted:
            if pods.node:
                self.lookup.device_uses.update(Overcharged(pods.node, name) for name in most - pods.amounts)
            elif pods.amounts != most:
                self.unevaluated.append("device claims that differ between the pods of a set")
        if any(not is_whole(name) and name not in self.devices.shares.counted for name in most):
            self.unevaluated.append(f"claims that need over {MAX_SHARES} further resources")
        extended = self.devices.counted.extended
        own = {
            name: each
            for name, each in pod_set.requests
            if name in extended or not _class_of(name, self.lookup)
        }
        return replace(
            _with_infos(pod_set, groups),
            requests=amounts(self.devices.shares.requests(Counter(own) + most)),
            claimed=tuple(sorted((most.keys() & extended.keys()) - own.keys())),
        )

    def _carry(self, pods: _Pods) -> None:
        extended = self.devices.counted.extended.keys() & dict(pods.template.requests).keys()
        for key in pods.allocated:
            taken = self._allocated_amounts(key)
            for name in extended if self._body(key).is_for_extended_resources else ():
                del taken[name]
            pods.amounts += taken
            self.lookup.device_uses.add(Carried(key))

    def _check_exactness(self, pod_sets: Sequence[PodSet]) -> None:
        selections = frozenset(self.selections)
        may_compete = len(selections) > 1 and sum(self.pods_with_devices.values()) > 1
        if may_compete and self._memoized(selections, lambda: depends_on_order(self.devices, selections)):
            self.unevaluated.append("device selectors of its pods that overlap on a node")
        self.lookup.reads.add(index.UNEVEN)
        if any(name in self.devices.uneven for each in pod_sets for name, _ in each.requests):
            self.unevaluated.append("the free devices beside a running gang whose pods hold unlike ones")

    def _memoized(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        if key not in self.devices.memo:
            self.devices.memo[key] = compute()
        value: _Value = self.devices.memo[key]
        return value

    def _key(self, kind: str, name: str) -> Key:
        return Key(DRA, kind, self.workload.namespace, name)

    def _body(self, key: Key) -> Any:
        self.lookup.reads.add(key)
        found = self.devices.objects.get(key)
        return found and found.body

    def _related(self, kind: Key, name: str) -> set[Any]:
        self.lookup.reads.add(kind._replace(namespace=self.workload.namespace, name=name))
        return self.devices.related(kind, self.workload.namespace, name)


def _with_infos(pod_set: PodSet, groups: Sequence[_Pods]) -> PodSet:
    """Return the pod set with the labels and constraints that the claims add to each rank."""
    if all(each.info == NO_INFO for each in groups):
        return pod_set
    by_rank = {each.member.rank: each.info for each in groups if each.member}
    rest = next((each.info for each in groups if not each.member), NO_INFO)
    known = max(by_rank, default=-1) + 1
    return with_more(pod_set, lambda rank: by_rank.get(rank, rest), known + (known < pod_set.count))
