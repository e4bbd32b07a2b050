"""The owners of pods, as the informers hold them."""

from collections.abc import Mapping
from typing import Any

from slicewright.kube.objects import Json, uid_of


def job_of(pod: Json, jobs: Mapping[str, Json]) -> Json | None:
    """Return the Job that owns the pod, if one does."""
    metadata = pod["metadata"]
    for reference in metadata.get("ownerReferences") or ():
        job = jobs.get(f"{metadata['namespace']}/{reference['name']}")
        if job is not None and uid_of(job) == reference["uid"]:
            return job
    return None


def with_scheduler(value: Any, name: str, field: str = "") -> Any:
    """Return a copy of an owner in which every pod template, and each Spark role, names this scheduler."""
    if isinstance(value, list):
        return [with_scheduler(each, name) for each in value]
    if not isinstance(value, dict):
        return value
    if "containers" in value or field in ("driver", "executor"):
        return value | {"schedulerName": name}
    return {key: with_scheduler(each, name, key) for key, each in value.items()}
