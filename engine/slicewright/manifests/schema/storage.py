"""Reads the objects that say where a volume is or can be made: claims, volumes, classes and CSI's records.

An object that is malformed affects only the workloads that may use it.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from msgspec import Struct

from slicewright.manifests.objects import Meta
from slicewright.manifests.quantities import Quantity, parse_quantities, parse_quantity
from slicewright.manifests.schema.base import (
    USERS_ARE_INVALID,
    USERS_ARE_WARNED,
    Count,
    Fields,
    Kind,
    Manifest,
    one_of,
    within,
)
from slicewright.manifests.schema.matching import (
    LabelSelector,
    NodeSelector,
    read_label_selector,
    read_node_selector,
)
from slicewright.manifests.schema.volumes import (
    CLASS_ANNOTATION,
    MIGRATED_DRIVERS,
    ClaimFields,
    ClaimSpec,
    DiskSources,
    read_access_modes,
    read_claim_spec,
)
from slicewright.model import Requirement
from slicewright.model.matching import Term, term_accepts

STORAGE = "storage.k8s.io"
Selector: TypeAlias = tuple[Term, ...]
"""Node selector terms, of which one must hold."""

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_WAITS_FOR_POD = "WaitForFirstConsumer"
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_ZONE_LABELS = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
"""The labels that tie a volume to nodes, each with the label that a node may have in its place."""


class Malformed(Struct, frozen=True):
    """A storage object that could not be read."""

    error: str


class Claim(Struct, frozen=True):
    """A PersistentVolumeClaim."""

    spec: ClaimSpec
    is_created: bool = False
    """Whether it comes from an API server. If not, it is a manifest that is yet to be applied."""
    is_bound: bool = False
    selected_node: str = ""
    """The node for which its volume is being provisioned."""
    why_unusable: str = ""


class PersistentVolume(Struct, frozen=True):
    """A PersistentVolume."""

    offers: ClaimSpec
    labels: dict[str, str]
    affinity: Selector | None
    driver: str
    claim: str
    """The namespace/name of the claim that it is bound to or kept for."""
    is_available: bool

    def selectors(self) -> Iterator[Selector]:
        """Yield the selectors of the nodes that reach it once it is bound."""
        if self.affinity is not None:
            yield self.affinity
        for key, newer in _ZONE_LABELS.items():
            if key in self.labels and all(zones := tuple(map(str.strip, self.labels[key].split("__")))):
                # A node with none of these labels is taken to be in a cluster of one zone.
                unlabelled = tuple(Requirement(each, "DoesNotExist") for each in _ZONE_LABELS)
                renamed = (Requirement(key, "DoesNotExist"), Requirement(newer, "In", zones))
                yield (Requirement(key, "In", zones),), unlabelled, *([renamed] if key != newer else [])

    def suits(self, wanted: ClaimSpec) -> bool:
        """Whether it has what a claim of its class asks for. One that is kept for a claim needs less."""
        offers = self.offers
        return (
            offers.size >= wanted.size
            and (offers.volume_mode, offers.attributes_class) == (wanted.volume_mode, wanted.attributes_class)
            and (
                bool(self.claim)
                or (offers.access_modes >= wanted.access_modes and term_accepts(wanted.selector, self.labels))
            )
        )


class StorageClass(Struct, frozen=True):
    """A StorageClass."""

    driver: str
    """What provisions its volumes, or empty if nothing does."""
    waits_for_pod: bool
    topologies: Selector
    """Its `allowedTopologies`. Empty allows every node."""
    is_default: bool
    created_at: int


class StorageCapacity(Struct, frozen=True):
    """A CSIStorageCapacity: the largest volume of a class that can be made for some nodes."""

    storage_class: str
    nodes: Term | None
    largest: int | None


class NodeDriver(Struct, frozen=True):
    """What a CSINode says about one driver on its node."""

    name: str
    topology_keys: tuple[str, ...]
    limit: int | None
    """How many of its volumes the node can attach."""


class CsiDriver(Struct, frozen=True):
    """A CSIDriver."""

    publishes_capacity: bool


class _Status(Fields, frozen=True):
    phase: str = ""


class _Claim(Manifest, frozen=True):
    spec: ClaimFields = ClaimFields()
    status: _Status = _Status()


class _Csi(Fields, frozen=True):
    driver: str = ""


class _ClaimReference(Fields, frozen=True):
    namespace: str = ""
    name: str = ""


class _VolumeAffinity(Fields, frozen=True):
    required: NodeSelector | None = None


class _VolumeSpec(DiskSources, frozen=True):
    storage_class_name: str = ""
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    claim_ref: _ClaimReference | None = None
    csi: _Csi = _Csi()


class _PersistentVolume(Manifest, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()
    status: _Status = _Status()


class _TopologyLabel(Fields, frozen=True):
    key: str = ""
    values: tuple[str, ...] = ()


class _TopologyTerm(Fields, frozen=True):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class _StorageClass(Manifest, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_TopologyTerm, ...] = ()


class _Capacity(Manifest, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class _Allocatable(Fields, frozen=True):
    count: Count | None = None


class _NodeDriver(Fields, frozen=True):
    name: str = ""
    topology_keys: tuple[str, ...] = ()
    allocatable: _Allocatable = _Allocatable()


class _CsiSpec(Fields, frozen=True):
    drivers: tuple[_NodeDriver, ...] = ()
    storage_capacity: bool = False


class _CsiObject(Manifest, frozen=True):
    spec: _CsiSpec = _CsiSpec()


def _claim(manifest: _Claim, meta: Meta) -> Claim:
    spec, phase = read_claim_spec(manifest.spec, meta.annotations, "spec"), manifest.status.phase
    # A file need not have the annotation. The PersistentVolume controller sets it before the phase.
    is_bound = _BIND_COMPLETED in meta.annotations or phase == "Bound"
    return Claim(
        spec,
        bool(meta.uid or phase),
        is_bound and bool(spec.volume),
        meta.annotations.get(_SELECTED_NODE, ""),
        "is being deleted" if meta.terminating else "has lost its volume" if phase == "Lost" else "",
    )


def _volume(manifest: _PersistentVolume, meta: Meta) -> PersistentVolume:
    spec = manifest.spec
    offers = ClaimSpec(
        meta.annotations.get(CLASS_ANNOTATION, spec.storage_class_name),
        parse_quantities(spec.capacity, "spec.capacity").get("storage", 0),
        read_access_modes(spec.access_modes, "spec.accessModes"),
        spec.volume_mode,
        attributes_class=spec.volume_attributes_class_name,
    )
    required, disk, kept = spec.node_affinity.required, spec.disk(), spec.claim_ref
    # The controller marks a volume Bound a moment before its claim.
    phases = ("", "Available", "Bound") if kept else ("", "Available")
    return PersistentVolume(
        offers,
        meta.labels,
        None if required is None else read_node_selector(required, "spec.nodeAffinity.required"),
        disk.driver if disk else spec.csi.driver,
        f"{kept.namespace or 'default'}/{kept.name}" if kept else "",
        manifest.status.phase in phases and not meta.terminating,
    )


def _storage_class(manifest: _StorageClass, meta: Meta) -> StorageClass:
    mode = one_of(manifest.volume_binding_mode, ("Immediate", _WAITS_FOR_POD), "volumeBindingMode")
    provisioner = "" if manifest.provisioner == _NO_PROVISIONER else manifest.provisioner
    return StorageClass(
        MIGRATED_DRIVERS.get(provisioner, provisioner),
        mode == _WAITS_FOR_POD,
        tuple(
            tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
            for term in manifest.allowed_topologies
        ),
        any(meta.annotations.get(key) == "true" for key in _DEFAULT_CLASS),
        meta.created_at,
    )


def _capacity(manifest: _Capacity, _: Meta) -> StorageCapacity:
    topology, is_capped = manifest.node_topology, manifest.maximum_volume_size is not None
    size = manifest.maximum_volume_size if is_capped else manifest.capacity
    with within("maximumVolumeSize" if is_capped else "capacity"):
        largest = None if size is None else parse_quantity(size)
    nodes = None if topology is None else read_label_selector(topology, "nodeTopology")
    return StorageCapacity(manifest.storage_class_name, nodes, largest)


def _csi_node(manifest: _CsiObject, _: Meta) -> tuple[NodeDriver, ...]:
    return tuple(
        NodeDriver(each.name, each.topology_keys, each.allocatable.count) for each in manifest.spec.drivers
    )


def _csi_driver(manifest: _CsiObject, _: Meta) -> CsiDriver:
    return CsiDriver(manifest.spec.storage_capacity)


def _malformed(_json: bytes, _meta: Meta, error: str) -> Malformed:
    return Malformed(error)


def _kind(group: str, name: str, schema: type, read: Callable[[Any, Meta], object], **more: Any) -> Kind:
    more = {"read_invalid": _malformed, "when_invalid": USERS_ARE_INVALID, **more}
    return Kind(group=group, name=name, is_built_in=True, schema=schema, read=read, **more)


CLAIM = _kind("", "PersistentVolumeClaim", _Claim, _claim)
VOLUME = _kind("", "PersistentVolume", _PersistentVolume, _volume, is_namespaced=False)
CLASS = _kind(STORAGE, "StorageClass", _StorageClass, _storage_class, is_namespaced=False)
CAPACITY = _kind(STORAGE, "CSIStorageCapacity", _Capacity, _capacity, when_invalid=USERS_ARE_WARNED)
CSI_NODE = _kind(
    STORAGE,
    "CSINode",
    _CsiObject,
    _csi_node,
    is_namespaced=False,
    read_invalid=lambda *_: (),
    when_invalid=USERS_ARE_WARNED,
)
CSI_DRIVER = _kind(STORAGE, "CSIDriver", _CsiObject, _csi_driver, is_namespaced=False)
KINDS = (CLAIM, VOLUME, CLASS, CAPACITY, CSI_NODE, CSI_DRIVER)
