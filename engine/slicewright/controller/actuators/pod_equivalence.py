"""The checks for whether kube-scheduler's filter result for one pod of a gang holds for the others.

A filter call lists every node that would take its pod. With the default plugins, the list is the same for a
pod that asks for the same, and it stays true while such pods go to different nodes.
"""

from collections.abc import Iterable, Iterator, Sequence

from slicewright.kube.objects import Json, labels_of

# The scheduler neither counts nor binds these volumes. It has to check any other kind.
_PLAIN_VOLUME_FIELDS = {
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "hostPath",
    "image",
    "nfs",
    "projected",
    "secret",
}


def are_alike(pods: Sequence[Json], everyone: Iterable[Json]) -> bool:
    """Whether the scheduler would treat all of `pods` the same. `everyone` is every pod of the cluster."""
    spec = pods[0]["spec"]
    if _depends_on_others(spec) or not has_plain_volumes(pods[0]) or any(pod["spec"] != spec for pod in pods):
        return False
    differing = {key for pod in pods for key in labels_of(pod)} - _shared_labels(pods).keys()
    return all(differing.isdisjoint(_anti_affinity_keys(pod)) for pod in everyone)


def _shared_labels(pods: Sequence[Json]) -> dict[str, str]:
    first = labels_of(pods[0])
    return {key: value for key, value in first.items() if all(labels_of(p).get(key) == value for p in pods)}


def has_plain_volumes(pod: Json) -> bool:
    """Whether none of the pod's volumes concerns the scheduler."""
    return all(volume.keys() <= _PLAIN_VOLUME_FIELDS for volume in pod["spec"].get("volumes") or ())


def needs_devices(pod: Json, node: Json | None) -> bool:
    """Whether the scheduler has to allocate devices before it binds the pod to this node.

    It does so for claims, and for an extended resource that no device plugin offers there.
    """
    spec, offered = pod["spec"], ((node or {}).get("status") or {}).get("allocatable") or {}
    containers = (*spec.get("containers", ()), *spec.get("initContainers", ()))
    return bool(spec.get("resourceClaims")) or any(
        "/" in name and str(amount) != "0" and str(offered.get(name, 0)) == "0"
        for container in containers
        for field in ("requests", "limits")
        for name, amount in ((container.get("resources") or {}).get(field) or {}).items()
    )


def _depends_on_others(spec: Json) -> bool:
    affinity = spec.get("affinity") or {}
    return any(map(affinity.get, ("podAffinity", "podAntiAffinity"))) or any(
        map(spec.get, ("topologySpreadConstraints", "resourceClaims", "schedulingGroup"))
    )


def _anti_affinity_keys(pod: Json) -> Iterator[str]:
    """Yield the label keys that the pod's required anti-affinity selects on."""
    rules = (pod["spec"].get("affinity") or {}).get("podAntiAffinity") or {}
    for term in rules.get("requiredDuringSchedulingIgnoredDuringExecution") or ():
        selector = term.get("labelSelector") or {}
        yield from selector.get("matchLabels") or ()
        yield from (each["key"] for each in selector.get("matchExpressions") or ())
