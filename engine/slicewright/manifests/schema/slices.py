"""Reads GKE's Slice objects."""

import hashlib
import re

from slicewright.manifests.names import MANAGED_BY, OWNER_ANNOTATIONS, SLICE_GROUP, USED_BY_LABELS
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Conditions, Fields, Kind, Manifest, within
from slicewright.model import Shape, Slice

SLICE_TYPE = "tpu7x"

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


class _Spec(Fields, frozen=True):
    type: str = SLICE_TYPE
    topology: str = ""
    partition_ids: tuple[str, ...] = ()


class _Slice(Manifest, frozen=True):
    spec: _Spec = _Spec()
    status: Conditions = Conditions()


def slice_owner_labels(workload: str) -> dict[str, str]:
    """Return the used-by labels for a workload's Slice.

    A name that is not a valid label value is hashed. The owner annotations hold the full name.
    """
    return dict(zip(USED_BY_LABELS, map(_label_value, workload.partition("/")[::2]), strict=True))


def _label_value(name: str) -> str:
    return name if _LABEL_VALUE.fullmatch(name) else hashlib.sha256(name.encode()).hexdigest()[:32]


def _read(manifest: _Slice, meta: Meta) -> Slice | None:
    spec = manifest.spec
    if spec.type != SLICE_TYPE:
        return None
    with within("spec.topology"):
        shape = Shape.parse(spec.topology)
    ours = meta.labels.get(MANAGED_BY[0]) == MANAGED_BY[1]
    ready = manifest.status.find("Ready") is not None and not meta.terminating
    return Slice(meta.name, shape, tuple(dict.fromkeys(spec.partition_ids)), ours, ready, _owner(meta, ours))


def _owner(meta: Meta, ours: bool) -> str:
    annotated = _path(*(meta.annotations.get(key) for key in OWNER_ANNOTATIONS))
    labelled = _path(*(meta.labels.get(key) for key in USED_BY_LABELS))
    if not labelled:
        return "" if ours else annotated
    return (
        annotated if annotated and labelled == "/".join(slice_owner_labels(annotated).values()) else labelled
    )


def _path(namespace: str | None, name: str | None) -> str:
    return f"{namespace or 'default'}/{name}" if name else ""


SLICE = Kind(
    group=SLICE_GROUP,
    name="Slice",
    versions=("v1beta1", "v1alpha1"),
    schema=_Slice,
    read=_read,
    is_namespaced=False,
)
