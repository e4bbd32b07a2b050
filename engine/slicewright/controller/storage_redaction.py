"""What is kept of volumes and storage objects. Their options and parameters can be credentials."""

from typing import Any, TypeAlias

from slicewright.kube.objects import Json

_Shape: TypeAlias = dict[str, "_Shape | None"]
"""The fields to keep of a mapping, or of each mapping in a list. None keeps the whole value."""


def _fields(*names: str) -> _Shape:
    return dict.fromkeys(names)


_OFFER = _fields("storageClassName", "accessModes", "volumeMode", "volumeAttributesClassName")
_CLAIM_SPEC = _OFFER | _fields("resources", "selector", "volumeName")
_CLAIM_TEMPLATE: _Shape = {
    "metadata": {"name": None, "annotations": _fields("volume.beta.kubernetes.io/storage-class")},
    "spec": _CLAIM_SPEC,
}
_DISKS: _Shape = {
    "awsElasticBlockStore": _fields("volumeID"),
    "azureDisk": _fields("diskName"),
    "cinder": _fields("volumeID"),
    "gcePersistentDisk": _fields("pdName", "readOnly"),
    "iscsi": _fields("iqn", "readOnly"),
    "portworxVolume": _fields("volumeID"),
    "rbd": _fields("monitors", "pool", "image", "readOnly"),
    "vsphereVolume": _fields("volumePath"),
}
_SOURCES: _Shape = _DISKS | {
    "persistentVolumeClaim": _fields("claimName"),
    "ephemeral": {"volumeClaimTemplate": _CLAIM_TEMPLATE},
    # These two are a Volcano Job's.
    "volumeClaimName": None,
    "volumeClaim": _CLAIM_SPEC,
}
_VOLUME_SPEC: _Shape = {"claimRef": _fields("namespace", "name"), "csi": _fields("driver")}

STORAGE_FIELDS: dict[str, _Shape] = {
    "PersistentVolumeClaim": {"spec": _CLAIM_SPEC, "status": _fields("phase")},
    "PersistentVolume": {
        "spec": _OFFER | _DISKS | _VOLUME_SPEC | _fields("capacity", "nodeAffinity"),
        "status": _fields("phase"),
    },
    "StorageClass": _fields("provisioner", "volumeBindingMode", "allowedTopologies"),
    "CSIStorageCapacity": _fields("storageClassName", "nodeTopology", "capacity", "maximumVolumeSize"),
    "CSINode": {"spec": {"drivers": _fields("name", "topologyKeys", "allocatable")}},
    "CSIDriver": {"spec": _fields("storageCapacity")},
}
"""What is kept of each kind, besides its metadata."""


def pruned(value: Any, shape: _Shape) -> Any:
    if isinstance(value, list):
        return [pruned(each, shape) for each in value if isinstance(each, dict)]
    if not isinstance(value, dict):
        return {}
    return {
        key: each if (inner := shape[key]) is None else pruned(each, inner)
        for key, each in value.items()
        if key in shape and each is not None
    }


def redact_volume(volume: Json) -> Json:
    """Return what names a claim or a disk. Of any other volume only the kind is kept, as in {"nfs": {}}."""
    if source := pruned(volume, _SOURCES):
        return dict(pruned(volume, _fields("name")) | source)
    return {kind: {} for kind, each in volume.items() if isinstance(each, dict)}


def redact_claim_template(template: Json) -> Json:
    return dict(pruned(template, _CLAIM_TEMPLATE))
