"""The real fields that we do not read, but that look like a misspelt or misplaced one that we do."""

from slicewright.manifests.schema.requests import Container
from slicewright.manifests.schema.templates import PodSpec
from slicewright.manifests.schema.volumes import Volume

ANYWHERE = frozenset(
    {
        "apiVersion",
        "creationTimestamp",
        "deletionTimestamp",
        "generateName",
        "image",
        "key",
        "kind",
        "metadata",
        "mode",
        "name",
        "namespace",
        "ownerReferences",
        "restartPolicy",
        "selector",
        "status",
        "type",
        "uid",
        "value",
    }
)
"""So many mappings have these that none is reported as misplaced."""
COMMON = frozenset(
    {
        "args",
        "backoffLimit",
        "command",
        "completionMode",
        "env",
        "envFrom",
        "imagePullPolicy",
        "securityContext",
        "serviceAccountName",
        "terminationGracePeriodSeconds",
        "volumeMounts",
    }
)
"""Most manifests have some of these, which say nothing about scheduling. They need no closer look."""
UNREAD: dict[type, tuple[str, ...]] = {
    PodSpec: (
        "automountServiceAccountToken",
        "dnsPolicy",
        "enableServiceLinks",
        "hostIPC",
        "imagePullSecrets",
        "serviceAccount",
        "subdomain",
    ),
    Container: (
        "lifecycle",
        "livenessProbe",
        "readinessProbe",
        "startupProbe",
        "terminationMessagePath",
        "terminationMessagePolicy",
        "workingDir",
    ),
    Volume: ("configMap", "csi", "downwardAPI", "emptyDir", "hostPath", "nfs", "projected", "secret"),
}
"""Nor do these, in the mapping that each schema stands for."""

_RAY_GROUP = {"labels", "priority", "resources"}
_SPARK_ROLE = {"hostNetwork", "ports", "priorityClassName", "schedulerName"}
_REAL = {
    "Workload spec": {"priorityClassName"},
    "JobSet spec": {"activeDeadlineSeconds"},
    "SparkApplication spec": {"volumes"},
    "batchSchedulerOptions": {"priorityClassName", "resources"},
    "driver": _SPARK_ROLE,
    "executor": _SPARK_ROLE,
    "headGroupSpec": _RAY_GROUP,
    "workerGroupSpecs": _RAY_GROUP,
    "components": {"annotations"},
    "podSets": {"annotations"},
}
"""The fields by the field that holds them, which may follow the name of a kind."""


def is_real(kind: str, path: str, name: str) -> bool:
    holder = path.rpartition(".")[2].partition("[")[0]
    return name in _REAL.get(holder, ()) or name in _REAL.get(f"{kind} {holder}", ())
