"""Turns the volumes of a gang's pods into the model's constraints.

- The nodes that a claim allows become node selectors.
- A claim or a disk that pods may not share becomes anti-affinity on a label that each of its users gets.
- The users of a claim whose volume will follow its first pod get affinity to each other.
- A driver's attach limit is a resource of the nodes, which the pods request.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count

from msgspec.structs import replace

from slicewright.manifests.catalog import storage_index
from slicewright.manifests.catalog.claim_binding import Binding, Claims
from slicewright.manifests.catalog.colocation import merged, shortened
from slicewright.manifests.catalog.gang import Member
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.unevaluated import leaving_out
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.volumes import SINGLE_POD, ClaimedVolume, ClaimSpec, Disk, Origin
from slicewright.model import (
    Amounts,
    InputError,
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

_CLAIM_LABEL = "claim.slicewright.dev/"
_DISK_LABEL = "disk.slicewright.dev/"
_CLASS_LABEL = "storage-class.slicewright.dev/"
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


def with_volumes(
    workload: Workload,
    specs: Sequence[PodSetSpec],
    members: Sequence[Member],
    gang: str,
    lookup: ObjectLookup,
) -> Workload:
    """Return the workload with what its volumes add. `gang` is the name that its owner gives it."""
    templates = (*(each.template for each in specs), *(each.pod.body.template for each in members))
    if not any(each.volumes for each in templates):
        return workload
    reader = _Reader(lookup, gang, is_started=workload.admission is not None)
    pods = {spec.name: reader.pod_set(spec, members) for spec in specs}
    return _GangVolumes(lookup, pods, is_started=workload.admission is not None).added_to(workload)


def occupant_with_volumes(occupant: Occupant, pod: Object, lookup: ObjectLookup) -> Occupant:
    if not pod.body.template.volumes:
        return occupant
    found = _Reader(lookup, "", is_started=True).pod(pod.body.template.volumes, pod, 0)
    volumes = _GangVolumes(lookup, {"": [found]}, is_started=True)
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

    def pod_set(self, spec: PodSetSpec, members: Sequence[Member]) -> list[_Pod]:
        pods = {each.rank: each.pod for each in members if each.pod_set == spec.name and each.rank >= 0}
        ranks = range(max(spec.count, max(pods, default=-1) + 1))
        found = {rank: self.pod(pod.body.template.volumes, pod, rank) for rank, pod in pods.items()}
        # A pod's rank need not follow from its ordinal, so the missing pods get the ordinals that are left.
        taken = {use.claim for each in found.values() for use in each.uses}
        claimed = (each for each in spec.template.volumes if isinstance(each, ClaimedVolume))
        kept = [each for each in claimed if each.origin is Origin.ORDINAL and each.name]
        left = (at for at in count() if not any(self._claim_name(each, None, at) in taken for each in kept))
        return [found.get(rank) or self.pod(spec.template.volumes, None, next(left)) for rank in ranks]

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

    def __init__(self, lookup: ObjectLookup, pods: dict[str, list[_Pod]], *, is_started: bool) -> None:
        self._lookup, self._pods, self._is_started = lookup, pods, is_started
        self._claims = Claims(lookup)
        self._every = [pod for listed in pods.values() for pod in listed]
        self._users = Counter(use.claim for pod in self._every for use in pod.uses if use.claim)
        self._infos: dict[_Pod, PodInfo] = {}
        self._unevaluated: dict[str, None] = {}
        self._counted_once = set[str]()
        """The drivers whose limit is so far off that shared volumes need not be counted."""

    def added_to(self, workload: Workload) -> Workload:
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
        if not (pods := self._pods.get(pod_set.name)):
            return pod_set
        with_own = cache(lambda info, pod: merged(info, self.info(pod)))
        infos = [with_own(pod_set.pod(rank), pod) for rank, pod in enumerate(pods)]
        return replace(pod_set, requests=self.with_attachments(pod_set.requests, pods), pods=shortened(infos))

    def _refusals(self, pod_sets: Sequence[PodSet]) -> Iterator[str]:
        """Yield why the pods that the gang cannot start without have no node."""
        for each in () if self._is_started else pod_sets:
            for pod in self._pods[each.name][: each.count if each.min_count is None else each.min_count]:
                yield from (f"{use.title} {use.binding.refusal}" for use in pod.uses if use.binding.refusal)

    def _of_use(self, use: _Use, pod: _Pod) -> Iterator[PodInfo]:
        binding, label, is_shared = use.binding, _CLAIM_LABEL + use.claim, self._users[use.claim] > 1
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
        # A driver's topology need not bind a volume that many nodes can mount, such as a file share.
        if is_shared and (
            keys is None or (keys and not binding.free and use.spec.access_modes & _MANY_NODES)
        ):
            self._unevaluated[f"the nodes that will reach {use.title}, which its pods share"] = None
        elif is_shared and keys:
            yield PodInfo(((label, ""),), tuple(PodAffinityTerm(key, users) for key in sorted(keys)))
        if (free := binding.free) and free.one_per is not None:
            label, value = _CLASS_LABEL + free.storage_class, use.claim if is_shared else ""
            others = (
                Requirement(label, "Exists"),
                *([Requirement(label, "NotIn", (value,))] if value else []),
            )
            yield PodInfo(((label, value),), anti_affinity=(PodAffinityTerm(free.one_per, others, (), ()),))

    def _of_disks(self, pod: _Pod) -> Iterator[PodInfo]:
        for disk in pod.disks:
            if not disk.names:
                self._unevaluated["inline disk volumes that are not named in the input"] = None
            for label in (_DISK_LABEL + name for name in disk.names):
                term = PodAffinityTerm(NODE_NAME_FIELD, (Requirement(label, "Exists"),), (), ())
                yield PodInfo(((label, ""),), anti_affinity=(term,) if disk.is_exclusive else ())

    def _check_free_volumes(self) -> None:
        """Name the classes whose free volumes may run out in some place, where no rule prevents that."""
        claims = {
            use.claim or (number, use): use.binding.free
            for number, pod in enumerate(self._every)
            for use in pod.uses
            if use.binding.free
        }
        wanted = Counter(each.storage_class for each in claims.values())
        for pod in dict.fromkeys(self._every):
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
        for pod in self._every:
            for driver, name in self._attachments(pod):
                if name:
                    shared.add((driver, name))
                else:
                    own[driver] += 1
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
                    and use.claim
                    and (self._users[use.claim] > 1 or self._claims.is_in_use(use.claim))
                )
                yield (
                    use.binding.driver,
                    use.claim if is_shared and SINGLE_POD not in use.spec.access_modes else "",
                )
        for disk in pod.disks:
            if self._limit(disk.driver) is not None:
                yield disk.driver, "" if disk.is_exclusive else "".join(disk.names)

    def _limit(self, driver: str) -> int | None:
        facts = self._claims.driver(driver)
        return facts.lowest_limit if facts else None

    def _new_claims(self) -> Iterator[QuotaCharge]:
        """Yield what the claims that the owner has yet to make count for in ResourceQuotas."""
        seen = set[str]()
        for pod_set, pods in self._pods.items():
            missing = Counter[tuple[str, ClaimSpec]]()
            for use in (use for pod in pods if not pod.is_bound for use in pod.uses if use.is_new):
                if not use.claim or use.claim not in seen:
                    seen.add(use.claim)
                    missing[use.title, use.spec] += 1
            for (_, spec), claims in missing.items():
                yield QuotaCharge(pod_set, self._claims.quota_usage(spec), len(pods) - claims)
