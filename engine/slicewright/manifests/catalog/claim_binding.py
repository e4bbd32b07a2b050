"""Finds the nodes that one PersistentVolumeClaim allows, by the rules of kube-scheduler's volume binding."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from slicewright.manifests.catalog import storage_index
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.base import Kind
from slicewright.manifests.schema.matching import named_nodes
from slicewright.manifests.schema.storage import (
    CAPACITY,
    CLAIM,
    CLASS,
    CSI_DRIVER,
    CSI_NODE,
    VOLUME,
    Claim,
    Malformed,
    PersistentVolume,
    Selector,
    StorageClass,
)
from slicewright.manifests.schema.volumes import ClaimSpec
from slicewright.model import Amounts, InputError, Requirement, amounts
from slicewright.model.matching import NODE_NAME_FIELD, Term

_EVERY_NODE: Term = (Requirement(NODE_NAME_FIELD, "Exists"),)


class FreeVolumes(NamedTuple):
    """The existing volumes that a claim competes for with the others of its class."""

    storage_class: str
    fewest: int
    """How many of them suit it in the place that has the fewest."""
    one_per: str | None
    """The topology key by which each domain has one free volume of the class, if there is such a key."""


class Binding(NamedTuple):
    """What a claim means for the pods that use it."""

    selectors: tuple[Selector, ...] = ()
    driver: str = ""
    is_bound: bool = False
    refusal: str = ""
    """Why no node can take them, as what follows the claim's name in a sentence."""
    unknown: str = ""
    """Why its nodes are not known, in the same form."""
    topology_keys: frozenset[str] | None = frozenset()
    """The labels by which its first pod's node decides the nodes of the others. None if they are unknown."""
    free: FreeVolumes | None = None


class Claims:
    """The claims of one namespace, and the volumes that they have or can get."""

    def __init__(self, lookup: ObjectLookup) -> None:
        self._lookup = lookup
        self._alike: dict[ClaimSpec, Binding] = {}

    def get(self, name: str) -> Claim | None:
        found: Claim | None = self._body(CLAIM, name, self._lookup.namespace)
        return found

    def missing(self) -> Binding:
        """Return the binding of a claim that does not exist, and that no owner will make."""
        if self._lookup.lists_all(CLAIM):
            return Binding(refusal="does not exist")
        return Binding(unknown="is not in the input")

    def binding(self, name: str, claim: Claim) -> Binding:
        found, kinds = self._binding(name, claim), list[Kind]()
        if not (found.is_bound or claim.spec.volume or claim.why_unusable):
            kinds = [VOLUME, CAPACITY, CLASS] if claim.spec.storage_class is None else [VOLUME, CAPACITY]
        if found.driver and not found.refusal:
            kinds.append(CSI_NODE)
        if malformed := self._lookup.malformed(*kinds):
            return found._replace(refusal="", unknown=f"may depend on the malformed {malformed[0].key}")
        return found

    def _binding(self, name: str, claim: Claim) -> Binding:
        spec = claim.spec
        if claim.why_unusable:
            return Binding(refusal=claim.why_unusable)
        if claim.is_bound or (spec.volume and not claim.is_created):
            return self._named_volume(spec.volume)
        kept = self._free(storage_index.kept_volumes_key(f"{self._lookup.namespace}/{name}"), spec)
        if kept and not claim.is_created:
            return _bound_to(kept[0])
        class_name, found = self._storage_class(spec)
        if not (claim.is_created or (found and found.waits_for_pod)) and (
            free := self._free(storage_index.free_volumes_key(class_name or ""), spec)
        ):
            # Another claim may take the volume first, and nothing says which of several it gets.
            return Binding((_reached(free),), free[0].driver, unknown="is yet to be bound to a free volume")
        if found is None and class_name != "" and not self._lookup.lists_all(CLASS):
            return Binding(unknown="has a StorageClass that is not in the input")
        if found is None and class_name:
            return Binding(refusal=f"is not bound, and there is no StorageClass {class_name}")
        if found is None or spec.volume or not found.waits_for_pod:
            return Binding(driver=found.driver if found else "", refusal="is not bound to a volume yet")
        assert class_name
        if claim.selected_node:
            selected = named_nodes([claim.selected_node])
            return Binding(
                (selected, *self._provisioning(class_name, found, spec)), found.driver, topology_keys=None
            )
        if kept:
            return self._first_consumer(class_name, found, spec, kept[:1])
        if spec not in self._alike:
            self._alike[spec] = self._first_consumer(class_name, found, spec, ())
        return self._alike[spec]

    def future_binding(self, name: str, spec: ClaimSpec) -> Binding:
        """Return the binding of a claim that is made along with its pod."""
        binding = self.binding(name, Claim(spec))
        class_name, found = self._storage_class(spec)
        if not binding.refusal or spec.volume or (found.waits_for_pod if found else class_name):
            return binding
        # It is bound as soon as it is made, without regard to its pod.
        if found and not found.topologies and self._topology_keys(found) == frozenset():
            return Binding(driver=found.driver)
        return Binding(driver=binding.driver, unknown="will be bound before its pod has a node")

    def _storage_class(self, spec: ClaimSpec) -> tuple[str | None, StorageClass | None]:
        """Return the name of the claim's class and the class. The name is None if there is no default."""
        name = self._class_name(spec)
        return name, self._body(CLASS, name) if name else None

    def driver(self, name: str) -> storage_index.DriverFacts | None:
        return self._lookup.storage(storage_index.driver_key(name)).drivers.get(name) if name else None

    def is_in_use(self, name: str) -> bool:
        """Whether a bound pod names the claim."""
        path = f"{self._lookup.namespace}/{name}"
        return path in self._lookup.storage(storage_index.in_use_key(path)).users

    def drivers_shared_on_a_node(self) -> set[str]:
        """Return the drivers of the volumes that several pods on one node use."""
        return set(map(self._driver_of, self._lookup.storage(storage_index.SHARED_ON_A_NODE).shared))

    def _driver_of(self, path: str) -> str:
        """Return the CSI driver of a bound claim of any namespace, or "" if it is not known."""
        claim = self._lookup.body(Key(CLAIM.group, CLAIM.name, *path.split("/", 1)))
        name = claim.spec.volume if isinstance(claim, Claim) else ""
        volume = self._lookup.body(Key(VOLUME.group, VOLUME.name, "", name))
        return volume.driver if isinstance(volume, PersistentVolume) else ""

    def quota_usage(self, spec: ClaimSpec) -> Amounts:
        """Return what a claim uses, under every name by which a ResourceQuota can limit it."""
        usage = {CLAIM.plural: 1, "requests.storage": spec.size}
        if name := self._class_name(spec):
            usage |= {f"{name}.storageclass.{CLASS.group}/{key}": each for key, each in usage.items()}
        return amounts(usage | {f"count/{CLAIM.plural}": 1})

    def _class_name(self, spec: ClaimSpec) -> str | None:
        if spec.storage_class is not None:
            return spec.storage_class
        defaults = self._group(storage_index.DEFAULT_CLASSES)
        newest = max(defaults, key=lambda each: each.body.created_at, default=None)
        return newest.key.name if newest else None

    def _named_volume(self, name: str) -> Binding:
        if volume := self._body(VOLUME, name):
            return _bound_to(volume)
        if self._lookup.lists_all(VOLUME):
            return Binding(refusal=f"names PersistentVolume {name}, which does not exist")
        return Binding(unknown="has a PersistentVolume that is not in the input")

    def _first_consumer(
        self, class_name: str, found: StorageClass, spec: ClaimSpec, kept: Sequence[PersistentVolume]
    ) -> Binding:
        provisioning = self._provisioning(class_name, found, spec)
        keys = self._topology_keys(found)
        if not provisioning:
            return Binding(driver=found.driver, topology_keys=keys)
        group = storage_index.free_volumes_key(class_name)
        volumes = kept or self._free(group, spec)
        if not volumes:
            if all(provisioning):
                return Binding(provisioning, found.driver, topology_keys=keys)
            if not found.driver and not self._lookup.lists_all(VOLUME):
                return Binding(unknown="needs a PersistentVolume, and the input has none")
            how = "has no capacity for it" if found.driver else "provisions none"
            return Binding(refusal=f"has no free PersistentVolume, and StorageClass {class_name} {how}")
        places = Counter(each.affinity for each in volumes)
        reached = _reached(volumes)
        is_static = not all(provisioning)
        key = _common_key(list(places)) if is_static else None
        every = [each.body.affinity for each in self._group(group)]
        is_single = len(set(every)) == len(every) and _common_key(every) == key
        return Binding(
            (reached,) if is_static else tuple(reached + each for each in provisioning),
            found.driver or volumes[0].driver,
            topology_keys=frozenset([key] if key else [])
            if is_static and (key or len(places) == 1)
            else None,
            free=None if kept else FreeVolumes(class_name, min(places.values()), key if is_single else None),
        )

    def _provisioning(self, class_name: str, found: StorageClass, spec: ClaimSpec) -> tuple[Selector, ...]:
        """Return the selectors of the nodes for which a volume can be made."""
        if not found.driver:
            return ((),)
        selectors = [found.topologies] if found.topologies else []
        driver = self._body(CSI_DRIVER, found.driver)
        published = [each.body for each in self._group(storage_index.capacities_key(class_name))]
        # A file that has capacities need not have the CSIDriver that asks for them to be checked.
        is_checked = (
            driver.publishes_capacity if driver else published and not self._lookup.lists_all(CSI_DRIVER)
        )
        if is_checked and spec.size:
            enough = (each for each in published if each.largest is not None and each.largest >= spec.size)
            terms = (each.nodes or _EVERY_NODE for each in enough if each.nodes is not None)
            selectors.append(tuple(dict.fromkeys(terms)))
        return tuple(selectors)

    def _topology_keys(self, found: StorageClass) -> frozenset[str] | None:
        """Return the labels by which the class's new volumes are tied to nodes, or None if nothing says."""
        if facts := self.driver(found.driver):
            return facts.topology_keys
        return frozenset(each.key for term in found.topologies for each in term) or None

    def _group(self, key: Key) -> list[Object]:
        return self._lookup.storage(key).group(key)

    def _free(self, group: Key, spec: ClaimSpec) -> list[PersistentVolume]:
        return [each.body for each in self._group(group) if each.body.suits(spec)]

    def _body(self, kind: Kind, name: str, namespace: str = "") -> Any:
        found = self._lookup.body(Key(kind.group, kind.name, namespace, name))
        if isinstance(found, Malformed):
            raise InputError(f"{kind.name} {name}: {found.error}")
        return found


def _bound_to(volume: PersistentVolume) -> Binding:
    return Binding(tuple(volume.selectors()), volume.driver, is_bound=True)


def _reached(volumes: Sequence[PersistentVolume]) -> Selector:
    """Return the selector of the nodes that reach any of the volumes."""
    places = dict.fromkeys(each.affinity for each in volumes)
    return tuple(term for each in places for term in ((_EVERY_NODE,) if each is None else each))


def _common_key(affinities: Sequence[Selector | None]) -> str | None:
    """Return the label of which each affinity names one value, or "" if none limits the nodes, or None."""
    keys = set[str | None]()
    for affinity in affinities:
        match affinity:
            case None:
                keys.add("")
            case ((Requirement(key, "In", (_,)),),):
                keys.add(key)
            case _:
                keys.add(None)
    return keys.pop() if len(keys) == 1 else None
