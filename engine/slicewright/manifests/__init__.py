"""Conversion between Kubernetes objects and the entities of `slicewright.model`.

- `text` turns files into JSON documents.
- `schema`, `kinds` and `quota` read one document at a time into an `Object`.
- `catalog` relates the Objects to each other and derives the entities.
- `write` turns entities back into Kubernetes objects.
"""

from slicewright.manifests.catalog import Catalog, Update
from slicewright.manifests.catalog.admission import quota_usage
from slicewright.manifests.catalog.gang import GangObjects, Member, SchedulerFilter, Suspension
from slicewright.manifests.catalog.static_slices import is_on_static_slices, with_static_slices
from slicewright.manifests.loading import Loaded, load
from slicewright.manifests.names import (
    CHECKPOINT_ANNOTATION,
    HOLD_ANNOTATION,
    PLANNED_ANNOTATION,
    SPEND_RETRIES_ANNOTATION,
    USED_BY_LABELS,
)
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.own_annotations import (
    AdmittedPodSet,
    Planned,
    decode_hold,
    encode_hold,
    encode_planned,
    is_hold_of_added_pods,
)
from slicewright.manifests.policy_file import read_policy, read_policy_section, write_policy
from slicewright.manifests.reading import distinct, from_dict, read_files, read_text
from slicewright.manifests.registry import KINDS, is_workload_kind, key_of
from slicewright.manifests.snapshot_time import snapshot_time, snapshot_time_object
from slicewright.manifests.text.documents import read_document
from slicewright.manifests.text.dump import dump_json, dump_yaml
from slicewright.manifests.times import format_time, parse_time
from slicewright.manifests.write import slice_object, write_objects

__all__ = [
    "CHECKPOINT_ANNOTATION",
    "HOLD_ANNOTATION",
    "KINDS",
    "PLANNED_ANNOTATION",
    "SPEND_RETRIES_ANNOTATION",
    "USED_BY_LABELS",
    "AdmittedPodSet",
    "Catalog",
    "GangObjects",
    "Key",
    "Loaded",
    "Member",
    "Object",
    "Planned",
    "SchedulerFilter",
    "Suspension",
    "Update",
    "decode_hold",
    "distinct",
    "dump_json",
    "dump_yaml",
    "encode_hold",
    "encode_planned",
    "format_time",
    "from_dict",
    "is_hold_of_added_pods",
    "is_on_static_slices",
    "is_workload_kind",
    "key_of",
    "load",
    "parse_time",
    "quota_usage",
    "read_document",
    "read_files",
    "read_policy",
    "read_policy_section",
    "read_text",
    "slice_object",
    "snapshot_time",
    "snapshot_time_object",
    "with_static_slices",
    "write_objects",
    "write_policy",
]
