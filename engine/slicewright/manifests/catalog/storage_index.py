"""Indexes over the storage objects, so that a change rebuilds only the gangs that it can affect.

Each fact that a gang may read has a pseudo-key, and a change yields those whose facts are now different.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from slicewright.manifests.containers import add_count, count_crosses
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.storage import (
    CSI_NODE,
    STORAGE,
    NodeDriver,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
)
from slicewright.manifests.schema.volumes import ClaimedVolume, Origin
from slicewright.model import Node
from slicewright.model.names import ATTACH_LIMIT_PREFIX
from slicewright.model.resources import MAX_QUANTITY

DEFAULT_CLASSES = Key("", "default classes", "", "")
MOST_ATTACHED = Key("", "most volumes on a node", "", "")
SHARED_ON_A_NODE = Key("", "claims shared on a node", "", "")


def free_volumes_key(storage_class: str) -> Key:
    return Key("", "free volumes", "", storage_class)


def kept_volumes_key(claim: str) -> Key:
    return Key("", "kept volumes", "", claim)


def capacities_key(storage_class: str) -> Key:
    return Key("", "capacities", "", storage_class)


def driver_key(driver: str) -> Key:
    return Key("", "driver", "", driver)


def in_use_key(claim: str) -> Key:
    return Key("", "claim in use", "", claim)


def attach_resource(driver: str) -> str:
    """Return the resource that counts the volumes of a CSI driver on a node."""
    return f"{ATTACH_LIMIT_PREFIX}csi-{driver}"


class DriverFacts(NamedTuple):
    """What the CSINodes together say about a driver."""

    topology_keys: frozenset[str]
    lowest_limit: int | None


class StorageIndex:
    """The storage objects in groups, the drivers of the nodes, and the volumes of bound pods."""

    def __init__(self) -> None:
        self._groups = defaultdict[Key, dict[Key, Object]](dict)
        self.drivers: dict[str, DriverFacts] = {}
        self.users = Counter[str]()
        """How many bound pods name each claim, by its namespace/name."""
        self.shared = Counter[str]()
        """The claims that several pods on one node name."""
        self._entries = defaultdict[str, Counter[NodeDriver]](Counter)
        self._users_on_node = Counter[tuple[str, str]]()
        self._attached = Counter[str]()
        self._nodes_with = Counter[int]()
        """How many nodes have each number of volumes."""

    @property
    def most_attached(self) -> int:
        """An upper bound on the volumes of any driver that any one node has."""
        return max(self._nodes_with, default=0)

    def group(self, key: Key) -> list[Object]:
        """Return the objects that a pseudo-key stands for, by name."""
        return [each for _, each in sorted(self._groups.get(key, {}).items())]

    def record_change(self, key: Key, before: Object | None, after: Object | None) -> Iterator[Key]:
        if _is_csi_node(key):
            yield from self._record_drivers(before, after)
            return
        if before and (group := _group_of(before.body)):
            del self._groups[group][key]
            if not self._groups[group]:
                del self._groups[group]
            yield group
        if after and (group := _group_of(after.body)):
            self._groups[group][key] = after
            yield group

    def record_pod_change(self, before: Object | None, after: Object | None) -> Iterator[Key]:
        old, new = _volumes_on_node(before), _volumes_on_node(after)
        if old == new:
            return
        most = self.most_attached
        for found, sign in ((old, -1), (new, 1)):
            if found:
                yield from self._count(*found, sign)
        if most != self.most_attached:
            yield MOST_ATTACHED

    def _count(self, node: str, volumes: int, claims: Iterable[str], sign: int) -> Iterator[Key]:
        for change in (0, sign * volumes):
            if now := add_count(self._attached, node, change):
                add_count(self._nodes_with, now, 1 if change else -1)
        for claim in claims:
            if count_crosses(self.users, claim, sign):
                yield in_use_key(claim)
            is_news = count_crosses(self._users_on_node, (node, claim), sign, 2)
            if is_news and count_crosses(self.shared, claim, sign):
                yield SHARED_ON_A_NODE

    def _record_drivers(self, before: Object | None, after: Object | None) -> Iterator[Key]:
        old, new = (each.body if each else () for each in (before, after))
        for listed, sign in ((old, -1), (new, 1)):
            for entry in listed:
                add_count(self._entries[entry.name], entry, sign)
        for name in sorted({each.name for each in (*old, *new)}):
            known, entries = self.drivers.pop(name, None), self._entries[name]
            if entries:
                self.drivers[name] = DriverFacts(
                    frozenset(key for each in entries for key in each.topology_keys),
                    min((each.limit for each in entries if each.limit is not None), default=None),
                )
            if known != self.drivers.get(name):
                yield driver_key(name)


class AttachLimits:
    """The attach limits of the nodes, as resources. A node with no limit for a driver has any amount."""

    def __init__(self, objects: Mapping[Key, Object], index: StorageIndex) -> None:
        self._objects, self._index = objects, index
        self._changed: set[str] = set()
        self._unlimited: dict[str, int] = {}

    def record_change(self, key: Key, before: Object | None, after: Object | None) -> None:
        if _is_csi_node(key):
            self._changed.add(key.name)

    def take_changed_nodes(self) -> Iterable[str] | None:
        changed, self._changed, before = self._changed, set(), self._unlimited
        if changed:
            limited = (name for name, each in self._index.drivers.items() if each.lowest_limit is not None)
            self._unlimited = dict.fromkeys(map(attach_resource, sorted(limited)), MAX_QUANTITY)
        return changed if before == self._unlimited else None

    def resources(self, node: Node) -> Mapping[str, int]:
        if not self._unlimited or not (
            found := self._objects.get(Key(STORAGE, CSI_NODE.name, "", node.name))
        ):
            return self._unlimited
        limits = {attach_resource(each.name): each.limit for each in found.body if each.limit is not None}
        return self._unlimited | limits


def _is_csi_node(key: Key) -> bool:
    return key.kind == CSI_NODE.name and key.group == STORAGE


def _group_of(body: object) -> Key | None:
    match body:
        case PersistentVolume(is_available=True):
            storage_class = body.offers.storage_class or ""
            return kept_volumes_key(body.claim) if body.claim else free_volumes_key(storage_class)
        case StorageCapacity():
            return capacities_key(body.storage_class)
        case StorageClass(is_default=True):
            return DEFAULT_CLASSES
    return None


def _volumes_on_node(pod: Object | None) -> tuple[str, int, list[str]] | None:
    """Return the node of a bound pod that has volumes, how many it has, and the claims that it names."""
    if pod is None or not (volumes := pod.body.template.volumes) or not pod.body.node or pod.body.has_ended:
        return None
    named = {each.name for each in volumes if isinstance(each, ClaimedVolume) and each.origin is Origin.USER}
    return pod.body.node, len(volumes), [f"{pod.key.namespace}/{name}" for name in sorted(named)]
