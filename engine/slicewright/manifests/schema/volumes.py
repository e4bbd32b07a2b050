"""Reads the volumes of a pod that can limit its nodes: claims, and disks that it names inline."""

from collections.abc import Iterator, Sequence
from enum import Enum

import msgspec
from msgspec import Struct

from slicewright.manifests.quantities import Quantity, parse_quantities
from slicewright.manifests.schema.base import Fields, one_of
from slicewright.manifests.schema.matching import LabelSelector, read_label_selector
from slicewright.model import InputError
from slicewright.model.matching import Term

CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
SINGLE_POD = "ReadWriteOncePod"
_ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", SINGLE_POD)

MIGRATED_DRIVERS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
    "kubernetes.io/vsphere-volume": "csi.vsphere.vmware.com",
}
"""The CSI driver that serves each of Kubernetes' former in-tree plugins."""


class ClaimSpec(Struct, frozen=True):
    """What a claim asks of a volume."""

    storage_class: str | None = None
    """None means the default class, and "" means no class."""
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    selector: Term = ()
    attributes_class: str = ""
    volume: str = ""
    """The PersistentVolume that it names."""


class Origin(Enum):
    """Who makes a claim."""

    USER = "user"
    POD = "pod"
    """It is made for each new pod, and goes with it."""
    ORDINAL = "ordinal"
    """A StatefulSet makes one for each ordinal, and keeps it."""
    GANG = "gang"
    """The owner makes one for all its pods."""


class ClaimedVolume(Struct, frozen=True):
    """A pod's volume that a PersistentVolumeClaim provides."""

    name: str
    """The claim's name, or else that of the volume or the template. It is empty if that is not known."""
    origin: Origin = Origin.USER
    spec: ClaimSpec = ClaimSpec()
    """What the claim will ask for, if it is yet to be made."""
    first_ordinal: int = 0
    """The ordinal of rank 0."""
    stateful_set: str = ""
    """The set that makes it. If empty, the sets are named after the gang, as a LeaderWorkerSet's are."""


class Disk(Struct, frozen=True):
    """A disk that a pod names inline."""

    driver: str
    """The CSI driver whose attach limit it counts against, or empty."""
    names: tuple[str, ...]
    """Its identities. There are none if they are not known."""
    is_exclusive: bool = False
    """Whether no other pod on its node may use it."""


class _Resources(Fields, frozen=True):
    requests: dict[str, Quantity] = {}


class ClaimFields(Fields, frozen=True, omit_defaults=True):
    """The `spec` of a PersistentVolumeClaim, as it is written."""

    storage_class_name: str | None = None
    resources: _Resources = _Resources()
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    selector: LabelSelector = LabelSelector()
    volume_attributes_class_name: str = ""
    volume_name: str = ""


class _ClaimMetadata(Fields, frozen=True):
    name: str = ""
    annotations: dict[str, str] = {}


class ClaimTemplate(Fields, frozen=True):
    """The template of a PersistentVolumeClaim."""

    metadata: _ClaimMetadata = _ClaimMetadata()
    spec: ClaimFields = ClaimFields()

    def read(self, field: str) -> ClaimSpec:
        return read_claim_spec(self.spec, self.metadata.annotations, f"{field}.spec")


class _ClaimSource(Fields, frozen=True):
    claim_name: str = ""


class _EphemeralSource(Fields, frozen=True):
    volume_claim_template: ClaimTemplate | None = None


class _DiskSource(Fields, frozen=True, omit_defaults=True):
    volume_id: str = msgspec.field(default="", name="volumeID")
    pd_name: str = ""
    disk_name: str = ""
    volume_path: str = ""
    iqn: str = ""
    image: str = ""
    pool: str = "rbd"
    monitors: tuple[str, ...] = ()
    read_only: bool = False


class DiskSources(Fields, frozen=True, omit_defaults=True):
    """The in-tree sources of a volume that are attached to its node."""

    aws_elastic_block_store: _DiskSource | None = None
    azure_disk: _DiskSource | None = None
    cinder: _DiskSource | None = None
    gce_persistent_disk: _DiskSource | None = None
    iscsi: _DiskSource | None = None
    portworx_volume: _DiskSource | None = None
    rbd: _DiskSource | None = None
    vsphere_volume: _DiskSource | None = None

    def disk(self) -> Disk | None:
        # The scheduler keeps the users of only four of these apart, and lets readers share all but EBS.
        if source := self.aws_elastic_block_store:
            return _disk("aws-ebs", source.volume_id, is_exclusive=True)
        if source := self.gce_persistent_disk:
            return _disk("gce-pd", source.pd_name, is_exclusive=not source.read_only)
        if source := self.iscsi:
            return _disk("iscsi", source.iqn, is_exclusive=not source.read_only)
        if source := self.rbd:
            names = (f"{monitor}/{source.pool}/{source.image}" for monitor in source.monitors)
            return _disk("rbd", *names, is_exclusive=not source.read_only)
        for plugin, source in (
            ("azure-disk", self.azure_disk),
            ("cinder", self.cinder),
            ("portworx-volume", self.portworx_volume),
            ("vsphere-volume", self.vsphere_volume),
        ):
            if source:
                return _disk(plugin, source.volume_id or source.disk_name or source.volume_path)
        return None


class Volume(DiskSources, frozen=True, omit_defaults=True):
    """One of a pod's `volumes`, as it is written."""

    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: _EphemeralSource | None = None


def read_volumes(volumes: Sequence[Volume], field: str) -> Iterator[ClaimedVolume | Disk]:
    # An earlier release's snapshots have only the kind of each volume, and not even its name.
    for index, volume in enumerate(volumes):
        if source := volume.persistent_volume_claim:
            if volume.name and not source.claim_name:
                raise InputError(
                    f"{field}[{index}].persistentVolumeClaim.claimName: is missing; name a claim"
                )
            yield ClaimedVolume(source.claim_name)
        elif volume.ephemeral:
            where = f"{field}[{index}].ephemeral.volumeClaimTemplate"
            template = volume.ephemeral.volume_claim_template
            if volume.name and template is None:
                raise InputError(f"{where}: is missing; say what the claim asks for")
            yield ClaimedVolume(volume.name, Origin.POD, (template or ClaimTemplate()).read(where))
        elif disk := volume.disk():
            yield disk


def ordinal_claims(
    templates: Sequence[ClaimTemplate], field: str, first: int, stateful_set: str = ""
) -> list[ClaimedVolume]:
    """Read `volumeClaimTemplates`, for a pod set whose rank 0 has the ordinal `first`."""
    return [
        ClaimedVolume(each.metadata.name, Origin.ORDINAL, each.read(f"{field}[{index}]"), first, stateful_set)
        for index, each in enumerate(templates)
    ]


def read_claim_spec(spec: ClaimFields, annotations: dict[str, str], field: str) -> ClaimSpec:
    return ClaimSpec(
        annotations.get(CLASS_ANNOTATION, spec.storage_class_name),
        parse_quantities(spec.resources.requests, f"{field}.resources.requests").get("storage", 0),
        read_access_modes(spec.access_modes, f"{field}.accessModes"),
        spec.volume_mode,
        read_label_selector(spec.selector, f"{field}.selector"),
        spec.volume_attributes_class_name,
        spec.volume_name,
    )


def read_access_modes(modes: Sequence[str], field: str) -> frozenset[str]:
    return frozenset(one_of(mode, _ACCESS_MODES, f"{field}[{index}]") for index, mode in enumerate(modes))


def _disk(plugin: str, *names: str, is_exclusive: bool = False) -> Disk:
    driver = MIGRATED_DRIVERS.get(f"kubernetes.io/{plugin}", "")
    return Disk(driver, tuple(f"{plugin}/{name}" for name in names if name), is_exclusive)
