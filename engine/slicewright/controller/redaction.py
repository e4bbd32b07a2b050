"""Redaction, which cuts an object down to what scheduling needs before it is kept, logged or saved.

Credentials turn up in environments, commands, probes, volumes, Spark settings and annotations. In each of
those places, only a list of known fields is kept.
"""

import re
from collections.abc import Collection
from typing import Any

from slicewright.controller.kinds import SPARK
from slicewright.kube.kinds import NODE, POD, Kind
from slicewright.kube.objects import Json

_METADATA = {
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "labels",
    "ownerReferences",
}
_ANNOTATION = re.compile(
    r"([^/]*\.)?(slicewright\.dev|x-k8s\.io|sigs\.k8s\.io|scheduling\.k8s\.io|batch\.kubernetes\.io"
    r"|volcano\.sh|koordinator\.sh|accelerator\.gke\.io|slice\.gke\.io|kueue\.gke\.io)/"
    r"|cloud\.google\.com/gke-tpu-|kubernetes\.io/config\.(mirror|source)$"
)
_PLACEMENT = {"nodeSelector", "affinity", "tolerations", "schedulerName", "priorityClassName"}
_POD_SPEC = _PLACEMENT | {
    "nodeName",
    "priority",
    "preemptionPolicy",
    "overhead",
    "resources",
    "resourceClaims",
    "runtimeClassName",
    "schedulingGates",
    "schedulingGroup",
    "topologySpreadConstraints",
    "activeDeadlineSeconds",
    "restartPolicy",
}
_CONTAINER = {"name", "resources", "restartPolicy", "ports"}
_CONTAINER_LISTS = {"containers", "initContainers", "sidecars"}
_CONDITION = {"type", "status", "reason", "lastTransitionTime"}
_SPARK_SPEC = {
    "type",
    "mode",
    "suspend",
    "nodeSelector",
    "memoryOverheadFactor",
    "dynamicAllocation",
    "batchScheduler",
    "batchSchedulerOptions",
}
_SPARK_ROLE = _PLACEMENT | {
    "instances",
    "cores",
    "coreRequest",
    "coreLimit",
    "memory",
    "memoryOverhead",
    "gpu",
    "labels",
    "annotations",
    "template",
    "sidecars",
    "initContainers",
}
_SPARK_SETTING = re.compile(
    r"spark\.((kubernetes\.)?((driver|executor)\.)?"
    r"(instances|(request\.|limit\.)?cores|(pyspark\.)?memory|memoryOverhead(Factor)?|minMemoryOverhead"
    r"|resource\.gpu\.(amount|vendor)|node\.selector\..+)"
    r"|memory\.offHeap\.(enabled|size)|dynamicAllocation\.(enabled|(initial|min|max)Executors))"
)
# Keys of these maps are the user's own words: a label may well be called "env".
_FREE_MAPS = {"labels", "matchLabels", "nodeSelector", "nodeLabels", "requests", "limits"}
_DROPPED = {
    "env",
    "envFrom",
    "command",
    "args",
    "entrypoint",
    "runtimeEnvYAML",
    "rayStartParams",
    "gcsFaultToleranceOptions",
    "rdzvConf",
    "plugins",
    "volumes",
    "volumeMounts",
    "volumeClaimTemplates",
    "message",
}


def redact(kind: Kind, obj: Json) -> Json:
    """Return a copy of the object with only the fields that scheduling needs."""
    if kind is POD:
        status = obj.get("status") or {}
        return {
            "metadata": _metadata(obj["metadata"]),
            "spec": _pod_spec(obj["spec"]),
            "status": _only(status, ("phase", "startTime")) | _conditions(status, ("Ready", "PodScheduled")),
        }
    if kind is NODE:
        status = obj.get("status") or {}
        return {
            "metadata": _metadata(obj["metadata"]),
            "spec": _only(obj.get("spec") or {}, ("taints", "unschedulable")),
            "status": _only(status, ("allocatable", "capacity")) | _conditions(status, ("Ready",)),
        }
    if kind is SPARK:
        obj = obj | {"spec": _spark_spec(obj.get("spec") or {})}
    return {key: _cleaned(key, value) for key, value in obj.items()}


def _only(fields: Json, wanted: Collection[str]) -> Json:
    return {key: value for key, value in fields.items() if key in wanted}


def _metadata(metadata: Json) -> Json:
    kept = _only(metadata, _METADATA)
    if annotations := _annotations(metadata.get("annotations") or {}):
        kept["annotations"] = annotations
    return kept


def _annotations(annotations: Json) -> Json:
    return {key: value for key, value in annotations.items() if _ANNOTATION.match(key)}


def _conditions(status: Json, types: tuple[str, ...]) -> Json:
    found = [_only(each, _CONDITION) for each in status.get("conditions") or () if each.get("type") in types]
    return {"conditions": found} if found else {}


def _pod_spec(spec: Json) -> Json:
    containers = {key: _cleaned(key, spec[key]) for key in _CONTAINER_LISTS if key in spec}
    return _only(spec, _POD_SPEC) | dict(sorted(containers.items()))


def _spark_spec(spec: Json) -> Json:
    kept = _only(spec, _SPARK_SPEC)
    for role in ("driver", "executor"):
        if isinstance(spec.get(role), dict):
            kept[role] = _only(spec[role], _SPARK_ROLE)
    if isinstance(settings := spec.get("sparkConf"), dict):
        kept["sparkConf"] = {key: value for key, value in settings.items() if _SPARK_SETTING.fullmatch(key)}
    return kept


def _cleaned(key: str, value: Any) -> Any:
    if isinstance(value, list):
        if key in _CONTAINER_LISTS:
            return [_only(each, _CONTAINER) for each in value if isinstance(each, dict)]
        return [_cleaned("", each) for each in value]
    if not isinstance(value, dict) or key in _FREE_MAPS:
        return value
    if key == "metadata":
        return _metadata(value)
    if key == "annotations":
        return _annotations(value)
    if "containers" in value:
        return _pod_spec(value)
    return {name: _cleaned(name, each) for name, each in value.items() if name not in _DROPPED}
