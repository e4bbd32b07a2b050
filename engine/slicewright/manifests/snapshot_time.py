"""The record of when a file of objects was taken.

It is an annotation on an empty ConfigMap. That works alike in a JSON List and in a YAML stream, and any other
reader of Kubernetes objects passes over it.
"""

from collections.abc import Iterable

from slicewright.manifests.names import SNAPSHOT_ANNOTATION
from slicewright.manifests.objects import Object
from slicewright.manifests.own_annotations import decode_snapshot, encode_snapshot
from slicewright.manifests.schema.base import within
from slicewright.manifests.write.fields import Json, header


def snapshot_time_object(taken_at: int) -> Json:
    annotations = {SNAPSHOT_ANNOTATION: encode_snapshot(taken_at)}
    return header("v1", "ConfigMap", "default/slicewright-snapshot", annotations=annotations)


def snapshot_time(objects: Iterable[Object]) -> int | None:
    """Return the latest time that the objects record, or None if they record none."""
    times = []
    for each in objects:
        if each.key[:2] == ("", "ConfigMap") and SNAPSHOT_ANNOTATION in each.meta.annotations:
            with within(f"{each}: metadata.annotations[{SNAPSHOT_ANNOTATION}]"):
                times.append(decode_snapshot(each.meta.annotations[SNAPSHOT_ANNOTATION]))
    return max(times, default=None)
