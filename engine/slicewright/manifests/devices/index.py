"""Follows the DRA objects of a catalog, and gives each node the resources that count its devices.

A device that is allocated is accounted for once: by the requests of the gang that it will be freed with, or
else by leaving it out of its node's allocatable.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from slicewright.manifests.containers import add_count, count_crosses
from slicewright.manifests.devices.inventory import Inventory, Supply
from slicewright.manifests.devices.resources import DeviceResources
from slicewright.manifests.devices.shares import Room, Share, Shares
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.device_claims import (
    NVIDIA,
    ClaimSpec,
    DeviceFilter,
    DeviceId,
    ResourceClaim,
    Selection,
)
from slicewright.manifests.schema.devices import DRA, DeviceClass
from slicewright.model import Node

# Pseudo-keys. A gang reads them, so that it is rebuilt when what they stand for changes.
CLASSES = Key(DRA, "classes", "", "")
RESOURCES = Key(DRA, "resources", "", "")
POOLS = Key(DRA, "pools", "", "")
ALLOCATIONS = Key(DRA, "allocations", "", "")
NODE_LABELS = Key(DRA, "node labels", "", "")
UNEVEN = Key(DRA, "uneven", "", "")
SHARES = Key(DRA, "shares", "", "")
DEVICES_ON = Key(DRA, "devices on node", "", "")
CLAIMS_OF = Key(DRA, "claims of pod", "", "")
BOUND_TO = Key(DRA, "bound pods that name claim", "", "")
USERS_OF = Key(DRA, "users of claim", "", "")
DOMAIN_OF = Key(DRA, "compute domain of template", "", "")


class Carried(NamedTuple):
    """A fact about a gang: its requests include the devices of this claim."""

    claim: Key


class Overcharged(NamedTuple):
    """A fact about a gang: its requests take more of a resource on a node than its pod there was allocated.

    The pods of a set have the same requests, which are the most that any of them takes.
    """

    node: str
    resource: str


class User(NamedTuple):
    """A fact about a gang: it uses this claim, which is not allocated. The least user is charged for it."""

    claim: Key
    is_pending: bool
    gang: str


DeviceUse = Carried | Overcharged | User | Share | Room


class DeviceIndex:
    """The devices, classes and claims. Record changes, `refresh`, rebuild gangs, and then `settle`."""

    def __init__(self, objects: Mapping[Key, Object]) -> None:
        self.objects = objects
        self.classes: dict[str, DeviceClass] = {}
        self.inventory = Inventory()
        self.counted = DeviceResources({}, (), ())
        self.shares = Shares({})
        self.uneven: set[str] = set()
        """The resources of which some node has free devices that an overcharge hides."""
        self.memo: dict[Hashable, Any] = {}
        """What gangs have worked out since the last change, for the others that claim the same."""
        self._is_live = False
        self._selections = Counter[Selection]()
        self._inputs: object = None
        self._layouts: dict[str, dict[DeviceId, list[str]]] = {}
        """The resources that count each device, by node."""
        self._supplies: dict[Selection, Supply] = {}
        self._related: dict[Hashable, set[Any]] = {}
        """The claims of each device and pod, and what else is looked up by a pseudo-key."""
        self._uses: dict[Key, set[DeviceUse]] = {}
        self._carried = Counter[Key]()
        self._overcharged = Counter[Overcharged]()
        self._wanted_shares = Counter[Share | Room]()
        self._allocated_early: set[Key] = set()
        """The claims that were seen allocated to nobody, and that no pod has run with since."""
        self._changed: set[Key] = set()
        self._changed_nodes: set[str] = set()
        self._have_shares_changed = self._have_all_nodes_changed = False

    @property
    def has_claims(self) -> bool:
        return bool(self._related)

    def record_change(self, key: Key, before: Object | None, after: Object | None) -> None:
        old: Any = before.body if before else None
        new: Any = after.body if after else None
        if key.kind == "Node":
            if self.classes and (old and old.labels) != (new and new.labels):
                self._changed.add(NODE_LABELS)
        elif key.group not in (DRA, NVIDIA) or old == new:
            return
        elif key.kind == "ResourceSlice":
            self.inventory.record_change(key.name, old, new)
            self._changed.add(POOLS)
        elif key.kind == "DeviceTaintRule":
            self.inventory.rules.pop(key.name, None)
            self.inventory.rules |= {key.name: new} if new else {}
            self._changed.add(POOLS)
        elif key.kind == "DeviceClass":
            self.classes.pop(key.name, None)
            self.classes |= {key.name: new} if new else {}
            self._changed.add(CLASSES)
        else:
            for body, sign in ((old, -1), (new, 1)):
                if body is not None:
                    self._index(key, body, sign)
            if not (isinstance(new, ResourceClaim) and new.allocation):
                self._allocated_early.discard(key)
            elif not new.pods:
                self._allocated_early.add(key)

    def record_pod_change(self, key: Key, before: Object | None, after: Object | None) -> None:
        old, new = _claims_in_use(before), _claims_in_use(after)
        for name in old ^ new:
            self._relate(BOUND_TO, key.namespace, name, key.name, 1 if name in new else -1)
        claims = self.related(CLAIMS_OF, key.namespace, key.name)
        if claims and _running_uid(before) != _running_uid(after):
            for claim in claims:
                self._allocated_early.discard(claim)
                self._changed.update((claim, ALLOCATIONS))
                self._touch(self.objects[claim].body)

    def refresh(self, is_live: bool) -> set[Key]:
        """Take in the recorded changes, and return the keys whose readers must be rebuilt."""
        self._is_live = is_live
        if not self._changed:
            return set()
        self.memo.clear()
        if CLASSES in self._changed or POOLS in self._changed or RESOURCES in self._changed:
            self._changed.discard(RESOURCES)
            self._recount()
        changed, self._changed = self._changed, set()
        return changed

    def record_uses(self, root: Key, uses: set[DeviceUse]) -> None:
        """Replace the facts about the gangs of an owner tree."""
        if not (uses or root in self._uses):
            return
        before = self._uses.pop(root, set())
        if uses:
            self._uses[root] = uses
        for use in before ^ uses:
            sign = 1 if use in uses else -1
            if isinstance(use, User):
                self._relate(USERS_OF, use.claim.namespace, use.claim.name, (use, root), sign)
            elif isinstance(use, Overcharged):
                add_count(self._overcharged, use, sign)
            elif isinstance(use, Share | Room):
                self._have_shares_changed |= count_crosses(self._wanted_shares, use, sign)
            else:
                add_count(self._carried, use.claim, sign)
                if claim := self.objects.get(use.claim):
                    self._touch(claim.body)

    def settle(self) -> set[Key]:
        """Return the keys whose readers must be rebuilt again, now that every gang's facts are known."""
        if self._have_shares_changed:
            before, self._have_shares_changed = self.shares, False
            self.shares = Shares({each.name: each for each in self._wanted_shares})
            if self.shares.counted.keys() == before.counted.keys():
                self._changed_nodes |= self.shares.nodes_unlike(before)
            else:
                self._changed.add(SHARES)
                self._have_all_nodes_changed = True
        if self._overcharged or self.uneven:
            uneven = {each.resource for each in self._overcharged if self._has_free(*each)}
            if uneven != self.uneven:
                self.uneven = uneven
                self._changed.add(UNEVEN)
        changed, self._changed = self._changed, set()
        return changed

    def related(self, kind: Key, namespace: str, name: str) -> set[Any]:
        return self._related.get(kind._replace(namespace=namespace, name=name), set())

    def supply(self, selection: Selection) -> Supply:
        if selection not in self._supplies:
            self._supplies[selection] = Supply(self.inventory, selection)
        return self._supplies[selection]

    def is_in_force(self, key: Key) -> bool:
        """Whether a claim takes devices.

        In a live cluster, a claim is allocated just before its pod is bound, and is cleared just after the
        pod has left. At both times a hold stands for the devices, so they must count as free.
        A claim that was allocated earlier stays in force, as a gang that changed would lose its hold.
        """
        claim: ResourceClaim = self.objects[key].body
        if claim.allocation is None or not (self._is_live and claim.pods):
            return claim.allocation is not None
        return key in self._allocated_early or any(
            not name or self._running_pod(key.namespace, name, uid) for name, uid in claim.pods
        )

    def is_free(self, device: DeviceId) -> bool:
        return not any(map(self.is_in_force, self._related.get(device, ())))

    def take_changed_nodes(self) -> Iterable[str] | None:
        changed, self._changed_nodes = self._changed_nodes, set()
        is_all, self._have_all_nodes_changed = self._have_all_nodes_changed, False
        return None if is_all else changed - {""}

    def resources(self, node: Node) -> Mapping[str, int]:
        counts: dict[str, int] = {}
        for device, traits in self.inventory.on(node.name):
            names = self.counted.of_device(traits)
            claims = (each for each in self._related.get(device, ()) if each not in self._carried)
            taken = {name for each in filter(self.is_in_force, claims) for name in self._taken(each, names)}
            for name in names:
                counts[name] = counts.get(name, 0) + (name not in taken)
        # Where a device plugin offers an extended resource, the scheduler leaves it to the plugin.
        counts = counts and {name: counts[name] for name in sorted(counts) if not node.allocatable.get(name)}
        if self.shares.counted:
            counts.update(self.shares.of_node(node.name, {**node.allocatable, **counts}))
        return counts

    def _taken(self, key: Key, resources: list[str]) -> Iterator[str]:
        """Yield the resources that a claim's device takes, besides those that its pod requests itself."""
        claim: ResourceClaim = self.objects[key].body
        pods = (
            self._running_pod(key.namespace, *each) for each in claim.pods if claim.is_for_extended_resources
        )
        requested = {name for pod in pods if pod for name, _ in pod.body.template.requests}
        return (name for name in resources if name not in requested)

    def _running_pod(self, namespace: str, name: str, uid: str) -> Object | None:
        pod = self.objects.get(Key("", "Pod", namespace, name))
        own = _running_uid(pod)
        return pod if own is not None and is_same_uid(own, uid) else None

    def _has_free(self, node: str, resource: str) -> bool:
        devices = self.inventory.on(node)
        return any(
            resource in self.counted.of_device(traits) and self.is_free(each) for each, traits in devices
        )

    def _index(self, key: Key, body: Any, sign: int) -> None:
        if key.group == NVIDIA:
            self._relate(DOMAIN_OF, key.namespace, body.template, key, sign)
            return
        spec: ClaimSpec = body if isinstance(body, ClaimSpec) else body.spec
        for selection in spec.selections:
            if count_crosses(self._selections, selection, sign):
                self._changed.add(RESOURCES)
        if isinstance(body, ResourceClaim):
            for name, _ in body.pods:
                self._relate(CLAIMS_OF, key.namespace, name, key, sign)
            for device in body.allocation.devices if body.allocation else ():
                _include(self._related, device, key, sign)
                self._changed.add(ALLOCATIONS)
            self._touch(body)

    def _relate(self, kind: Key, namespace: str, name: str, value: Hashable, sign: int) -> None:
        self._changed.add(key := kind._replace(namespace=namespace, name=name))
        _include(self._related, key, value, sign)

    def _touch(self, claim: ResourceClaim) -> None:
        for device in claim.allocation.devices if claim.allocation else ():
            self._changed_nodes.add(self.inventory.find(device)[0])

    def _recount(self) -> None:
        filters = {*map(DeviceFilter, self.classes), *(each for own in self._selections for each in own)}
        nodes = self.inventory.refresh(filters, self.classes)
        inputs = (dict(self.classes), set(self._selections), set(self.inventory.traits))
        if not nodes and inputs == self._inputs:
            return
        self._supplies.clear()
        self._changed.add(POOLS)
        if inputs != self._inputs:
            before, self._inputs, self.counted = self.counted, inputs, DeviceResources(*inputs)
            nodes.update(self.inventory.nodes)
            if not self.counted.agrees_with(before):
                self._changed.add(RESOURCES)
        # A new selector seldom changes how a node's devices count, and its gangs then need no rebuilding.
        for node in nodes:
            layout = {device: self.counted.of_device(traits) for device, traits in self.inventory.on(node)}
            if layout != self._layouts.pop(node, {}):
                self._changed_nodes.add(node)
                self._changed.add(DEVICES_ON._replace(name=node))
            if layout:
                self._layouts[node] = layout


def is_same_uid(one: str, other: str) -> bool:
    """Whether two references can be to one object. One that is written by hand has no uid."""
    return one == other or not (one and other)


def _running_uid(pod: Object | None) -> str | None:
    return pod.meta.uid if pod and pod.body.node and not pod.body.has_ended else None


def _claims_in_use(pod: Object | None) -> set[str]:
    """Return the claims that a pod names, if it is running."""
    claims = pod.body.template.device_claims if pod and _running_uid(pod) is not None else ()
    return {each.resource_claim_name for each in claims} - {""}


def _include(sets: dict[Hashable, set[Any]], key: Hashable, value: Hashable, sign: int) -> None:
    values = sets.setdefault(key, set())
    (values.add if sign > 0 else values.discard)(value)
    if not values:
        del sets[key]
