"""Turns the volumes of a gang's pods into the model's constraints.

- The nodes that a claim allows become node selectors.
- A claim or a disk that pods may not share becomes anti-affinity on a label that each of its users gets.
- The users of a claim whose volume will follow its first pod get affinity to each other.
- A driver's attach limit is a resource of the nodes, which the pods request.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests.catalog import storage_index
from slicewright.manifests.catalog.claim_binding import Binding, Claims
from slicewright.manifests.catalog.colocation import merged, with_more
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.pod_infos import copies
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.catalog.unevaluated import leaving_out
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.limits import MAX_DISTINCT_PODS
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.volumes import SINGLE_POD, ClaimedVolume, ClaimSpec, Disk, Origin
from slicewright.model import (
    Amounts,
    InputError,
    LimitError,
    Occupant,
    PodAffinityTerm,
    PodInfo,
    PodSet,
    QuotaCharge,
    Requirement,
    Workload,
    amounts,
)
from slicewright.model.matching import NODE_NAME_FIELD
from slicewright.model.names import DISK_PREFIX, STORAGE_CLASS_PREFIX, VOLUME_CLAIM_PREFIX

_NO_NODE = PodInfo(node_selectors=((),))
_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


@dataclass(frozen=True, eq=False)
class _Use:
    """One pod's use of one claim."""

    claim: str
    """The claim's name. It is empty for one that is made for a pod that does not exist yet."""
    title: str
    """What messages call it."""
    spec: ClaimSpec
    binding: Binding
    is_new: bool = False
    """Whether the pod's owner has yet to make it."""
    is_ephemeral: bool = False


@dataclass(frozen=True, eq=False)
class _Pod:
    """The volumes of one pod, which may not exist yet. Pods that have the same are one object."""

    uses: tuple[_Use, ...]
    disks: tuple[Disk, ...]
    is_bound: bool


class _Pods(NamedTuple):
    """The pods of a pod set, by rank. The last entry stands for all later ranks."""

    listed: list[_Pod]
    size: int

    def counts(self) -> Counter[_Pod]:
        return Counter(self.listed) + Counter(dict.fromkeys(self.listed[-1:], self.size - len(self.listed)))


def with_volumes(
    workload: Workload,
    specs: Sequence[PodSetSpec],
    pods: Mapping[str, Mapping[int, Object]],
    gang: GangSources,
    lookup: ObjectLookup,
) -> Workload:
    """Return the workload with what its volumes add. `pods` are those that exist, by pod set and rank."""
    used = [pod.body.template.volumes for by_rank in pods.values() for pod in by_rank.values()]
    if not any(used + [each.template.volumes for each in specs]):
        return workload
    is_started = workload.admission is not None
    reader = _Reader(lookup, gang.name, is_started=is_started)
    found = {spec.name: reader.pod_set(spec, pods.get(spec.name, {}), copies(gang)) for spec in specs}
    return _GangVolumes(lookup, found, is_started=is_started).added_to(workload)


def occupant_with_volumes(occupant: Occupant, pod: Object, lookup: ObjectLookup) -> Occupant:
    if not pod.body.template.volumes:
        return occupant
    found = _Reader(lookup, "", is_started=True).pod(pod.body.template.volumes, pod, 0)
    volumes = _GangVolumes(lookup, {"": _Pods([found], 1)}, is_started=True)
    return replace(
        occupant,
        requests=volumes.with_attachments(occupant.requests, [found]),
        pod=merged(occupant.pod, volumes.info(found)),
    )


class _Reader:
    """Finds the claim behind each volume of a gang's pods."""

    def __init__(self, lookup: ObjectLookup, gang: str, *, is_started: bool) -> None:
        self._claims, self._gang, self._is_started = Claims(lookup), gang, is_started
        self._uses: dict[tuple[str, ClaimedVolume], _Use] = {}
        self._pods: dict[object, _Pod] = {}

    def pod_set(self, spec: PodSetSpec, pods: Mapping[int, Object], copies: int) -> _Pods:
        claimed = (each for each in spec.template.volumes if isinstance(each, ClaimedVolume))
        kept = [each for each in claimed if each.origin is Origin.ORDINAL and each.name]
        existing = max(pods, default=-1) + 1
        size = max(spec.count, existing)
        if kept and (missing := (size - existing) * copies) > MAX_DISTINCT_PODS:
            if not self._is_started:
                raise LimitError(
                    f"pod set {spec.name}: {missing} pods with claims of their own exceed the limit of "
                    f"{MAX_DISTINCT_PODS}"
                )
            kept = []
        found = {rank: self.pod(pod.body.template.volumes, pod, rank) for rank, pod in pods.items()}
        # A pod's rank need not follow from its ordinal, so the missing pods get the ordinals that are left.
        taken = {use.claim for each in found.values() for use in each.uses}
        left = (at for at in count() if not any(self._claim_name(each, None, at) in taken for each in kept))
        ranks = range(size if kept else min(size, existing + 1))
        return _Pods(
            [found.get(at) or self.pod(spec.template.volumes, None, next(left)) for at in ranks], size
        )

    def pod(self, volumes: Sequence[ClaimedVolume | Disk], pod: Object | None, rank: int) -> _Pod:
        uses = []
        for volume in volumes:
            if isinstance(volume, ClaimedVolume):
                key = self._claim_name(volume, pod, rank), volume
                uses.append(self._uses.get(key) or self._uses.setdefault(key, self._use(*key)))
        disks = (each for each in volumes if isinstance(each, Disk))
        fields = tuple(dict.fromkeys(uses)), tuple(dict.fromkeys(disks)), bool(pod and pod.body.node)
        return self._pods.get(fields) or self._pods.setdefault(fields, _Pod(*fields))

    def _claim_name(self, volume: ClaimedVolume, pod: Object | None, rank: int) -> str:
        if volume.origin is Origin.USER or not volume.name:
            return volume.name
        if volume.origin is Origin.POD:
            return f"{pod.key.name}-{volume.name}" if pod else ""
        ordinal = volume.first_ordinal + rank
        has_ordinal = volume.origin is Origin.ORDINAL and (ordinal or volume.stateful_set)
        return f"{volume.name}-{volume.stateful_set or self._gang}" + (f"-{ordinal}" if has_ordinal else "")

    def _use(self, name: str, volume: ClaimedVolume) -> _Use:
        claims, is_named = self._claims, volume.origin is Origin.USER
        title = f"PersistentVolumeClaim {name}" if is_named else f"the claim for {volume.name}"
        if not volume.name:
            return _Use("", "a claim", volume.spec, Binding(unknown="is not named in the input"))
        try:
            if claim := claims.get(name) if name else None:
                title, binding = f"PersistentVolumeClaim {name}", claims.binding(name, claim)
                return _Use(name, title, claim.spec, binding, is_ephemeral=volume.origin is Origin.POD)
            binding = claims.missing() if is_named else claims.future_binding(name, volume.spec)
        except InputError:
            if not self._is_started:
                raise
            return _Use(name, title, volume.spec, Binding())
        return _Use(name, title, volume.spec, binding, is_new=not is_named)


class _GangVolumes:
    """The volumes of all the pods of a gang, by pod set and rank."""

    def __init__(self, lookup: ObjectLookup, pods: dict[str, _Pods], *, is_started: bool) -> None:
        self._lookup, self._pods, self._is_started = lookup, pods, is_started
        self._claims = Claims(lookup)
        self._every = sum((each.counts() for each in pods.values()), Counter[_Pod]())
        self._users, self._disk_users = Counter[str](), Counter[Disk]()
        for pod, alike in self._every.items():
            self._users.update({use.claim: alike for use in pod.uses if use.claim})
            self._disk_users.update(dict.fromkeys(pod.disks, alike))
        self._may_add_affinity = False
        self._infos: dict[_Pod, PodInfo] = {}
        self._unevaluated: dict[str, None] = {}
        self._counted_once = set[str]()
        """The drivers whose limit is so far off that shared volumes need not be counted."""

    def added_to(self, workload: Workload) -> Workload:
        # A pod meets its affinity only by pods that match all its terms, so those must select the same pods.
        following = {self._followed_claims(pod) for pod in self._every} - {frozenset[str]()}
        has_affinity = any(info.affinity for each in workload.pod_sets for info in each.pods)
        self._may_add_affinity = len(following) == 1 and not has_affinity
        if not self._is_started:
            self._check_free_volumes()
            self._check_attach_limits()
        pod_sets = tuple(self._pod_set(each) for each in workload.pod_sets)
        return replace(
            leaving_out(workload, [] if self._is_started else list(self._unevaluated)),
            pod_sets=pod_sets,
            cannot_start=workload.cannot_start or next(self._refusals(pod_sets), ""),
            quota_charges=(*workload.quota_charges, *(self._new_claims() if workload.quota_charges else ())),
        )

    def info(self, pod: _Pod) -> PodInfo:
        if (info := self._infos.get(pod)) is None:
            info = PodInfo()
            for part in (
                *(each for use in pod.uses for each in self._of_use(use, pod)),
                *self._of_disks(pod),
            ):
                info = merged(info, part)
            self._infos[pod] = info
        return info

    def with_attachments(self, requests: Amounts, pods: Iterable[_Pod]) -> Amounts:
        """Add the most volumes of each driver with an attach limit that any of the pods has."""
        most = Counter[str]()
        for pod in dict.fromkeys(pods):
            counted = (
                each for each in self._attachments(pod) if not each[1] or each[0] not in self._counted_once
            )
            most |= Counter(storage_index.attach_resource(driver) for driver, _ in counted)
        return amounts(dict(requests) | most) if most else requests

    def _pod_set(self, pod_set: PodSet) -> PodSet:
        if not (pods := self._pods[pod_set.name].listed):
            return pod_set
        pod_set = with_more(pod_set, lambda rank: self.info(pods[min(rank, len(pods) - 1)]), len(pods))
        return replace(pod_set, requests=self.with_attachments(pod_set.requests, pods))

    def _followed_claims(self, pod: _Pod) -> frozenset[str]:
        """Return its claims whose volume will be made where the first of several pods goes."""
        return frozenset(use.claim for use in pod.uses if use.binding.topology_keys and self._is_shared(use))

    def _is_shared(self, use: _Use) -> bool:
        """Whether other pods may use the claim. A Deployment's pods share theirs, but are a gang each."""
        is_named = bool(use.claim) and not (use.is_new or use.is_ephemeral)
        return self._users[use.claim] > 1 or (is_named and self._every.total() == 1)

    def _refusals(self, pod_sets: Sequence[PodSet]) -> Iterator[str]:
        """Yield why the pods that the gang cannot start without have no node."""
        for each in () if self._is_started else pod_sets:
            for pod in self._pods[each.name].listed[
                : each.count if each.min_count is None else each.min_count
            ]:
                yield from (f"{use.title} {use.binding.refusal}" for use in pod.uses if use.binding.refusal)

    def _of_use(self, use: _Use, pod: _Pod) -> Iterator[PodInfo]:
        binding, label, is_shared = use.binding, VOLUME_CLAIM_PREFIX + use.claim, self._is_shared(use)
        users = (Requirement(label, "Exists"),)
        if use.claim and SINGLE_POD in use.spec.access_modes:
            yield PodInfo(((label, ""),), anti_affinity=(PodAffinityTerm("", users),))
        if pod.is_bound:
            # A replacement gets the same volume, unless the claim goes with the pod.
            if binding.is_bound and not use.is_ephemeral:
                yield PodInfo(node_selectors=binding.selectors)
            return
        if binding.unknown:
            self._unevaluated[f"the nodes of {use.title}, which {binding.unknown}"] = None
        yield _NO_NODE if binding.refusal else PodInfo(node_selectors=binding.selectors)
        keys = binding.topology_keys
        if is_shared and keys != frozenset():
            # A driver's topology need not bind a volume that many nodes can mount, such as a file share.
            may_reach_further = not binding.free and use.spec.access_modes & _MANY_NODES
            if keys and self._may_add_affinity and not may_reach_further:
                yield PodInfo(((label, ""),), tuple(PodAffinityTerm(key, users) for key in sorted(keys)))
            elif self._users[use.claim] > 1:
                self._unevaluated[f"the nodes that will reach {use.title}, which its pods share"] = None
        if (free := binding.free) and free.one_per is not None:
            label, value = STORAGE_CLASS_PREFIX + free.storage_class, use.claim if is_shared else ""
            others = (
                Requirement(label, "Exists"),
                *([Requirement(label, "NotIn", (value,))] if value else []),
            )
            yield PodInfo(((label, value),), anti_affinity=(PodAffinityTerm(free.one_per, others, (), ()),))

    def _of_disks(self, pod: _Pod) -> Iterator[PodInfo]:
        for disk in pod.disks:
            if not disk.names:
                self._unevaluated["inline disk volumes that are not named in the input"] = None
            for label in (DISK_PREFIX + name for name in disk.names):
                term = PodAffinityTerm(NODE_NAME_FIELD, (Requirement(label, "Exists"),), (), ())
                yield PodInfo(((label, ""),), anti_affinity=(term,) if disk.is_exclusive else ())

    def _check_free_volumes(self) -> None:
        """Name the classes whose free volumes may run out in some place, where no rule prevents that."""
        wanted = Counter[str]()
        for use, claims in _distinct_claims(self._every):
            if use.binding.free:
                wanted[use.binding.free.storage_class] += claims
        for pod in self._every:
            own = [use.binding.free for use in pod.uses if use.binding.free]
            for free in own:
                is_alone = sum(each.storage_class == free.storage_class for each in own) == 1
                if wanted[free.storage_class] > free.fewest and not (is_alone and free.one_per is not None):
                    self._unevaluated[
                        f"whether each claim gets a free volume of class {free.storage_class}"
                    ] = None

    def _check_attach_limits(self) -> None:
        """Deal with shared volumes, which a node attaches once but which the model counts for each pod."""
        own, shared = Counter[str](), set[tuple[str, str]]()
        for pod, alike in self._every.items():
            for driver, name in self._attachments(pod):
                if name:
                    shared.add((driver, name))
                else:
                    own[driver] += alike
        needed = own + Counter(driver for driver, _ in shared)
        for driver in sorted(needed):
            if self._lookup.storage(storage_index.MOST_ATTACHED).most_attached + needed[driver] <= (
                self._limit(driver) or 0
            ):
                self._counted_once.add(driver)
            elif needed[driver] > own[driver] or driver in self._claims.drivers_shared_on_a_node():
                self._unevaluated[f"the attach limit of {driver} for volumes that pods share"] = None

    def _attachments(self, pod: _Pod) -> Iterator[tuple[str, str]]:
        """Yield the driver of each volume that has an attach limit, and its name if pods may share it."""
        for use in pod.uses:
            if self._limit(use.binding.driver) is not None:
                is_shared = (
                    not self._is_started
                    and bool(use.claim)
                    and (self._users[use.claim] > 1 or self._claims.is_in_use(use.claim))
                )
                yield (
                    use.binding.driver,
                    use.claim if is_shared and SINGLE_POD not in use.spec.access_modes else "",
                )
        for disk in pod.disks:
            if self._limit(disk.driver) is not None:
                is_shared = not disk.is_exclusive and self._disk_users[disk] > 1
                yield disk.driver, "".join(disk.names) if is_shared else ""

    def _limit(self, driver: str) -> int | None:
        facts = self._claims.driver(driver)
        return facts.lowest_limit if facts else None

    def _new_claims(self) -> Iterator[QuotaCharge]:
        """Yield what the claims that the owner has yet to make count for in ResourceQuotas."""
        seen = set[str]()
        for name, pods in self._pods.items():
            missing = Counter[tuple[str, ClaimSpec]]()
            unbound = {pod: alike for pod, alike in pods.counts().items() if not pod.is_bound}
            for use, claims in _distinct_claims(unbound, seen):
                missing[use.title, use.spec] += claims if use.is_new else 0
            for (_, spec), claims in (+missing).items():
                yield QuotaCharge(name, self._claims.quota_usage(spec), pods.size - claims)


def _distinct_claims(pods: Mapping[_Pod, int], seen: set[str] | None = None) -> Iterator[tuple[_Use, int]]:
    """Yield the claims of these pods that are not yet `seen`, each with how many claims it stands for."""
    seen = set() if seen is None else seen
    for pod, alike in pods.items():
        for use in pod.uses:
            if not use.claim:
                yield use, alike
            elif use.claim not in seen:
                seen.add(use.claim)
                yield use, 1
