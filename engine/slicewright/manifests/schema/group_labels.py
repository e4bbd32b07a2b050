"""The labels and annotations that put a pod in a pod group, for each scheduler that has them."""

from collections.abc import Mapping

from slicewright.manifests.names import KUEUE
from slicewright.manifests.schema.base import whole_number

VOLCANO = "scheduling.volcano.sh"
KOORDINATOR = "gang.scheduling.koordinator.sh"
COSCHEDULING = "scheduling.x-k8s.io"
_OLD_COSCHEDULING = "scheduling.sigs.k8s.io"
_NATIVE = "scheduling.k8s.io"
POD_GROUP_APIS = {
    COSCHEDULING: ("v1alpha1",),
    VOLCANO: ("v1beta1",),
    _OLD_COSCHEDULING: ("v1alpha1",),
    _NATIVE: ("v1beta1", "v1alpha3", "v1alpha2"),
}
"""The API groups that have a PodGroup, with its versions."""

KUEUE_GROUP_KEY = f"{KUEUE}/pod-group-name"
_GROUP_LABELS = (
    f"{COSCHEDULING}/pod-group",
    f"pod-group.{_OLD_COSCHEDULING}",
    f"pod-group.{_OLD_COSCHEDULING}/name",
)
_GROUP_ANNOTATIONS = (f"{KOORDINATOR}/name", f"{_NATIVE}/group-name", f"{VOLCANO}/group-name")
KUEUE_SIZE_ANNOTATION = f"{KUEUE}/pod-group-total-count"
_SIZES = (
    ("annotations", KUEUE_SIZE_ANNOTATION),
    ("labels", f"pod-group.{_OLD_COSCHEDULING}/min-available"),
    ("annotations", f"{KOORDINATOR}/min-available"),
    ("annotations", "leaderworkerset.sigs.k8s.io/size"),
)
MIN_MEMBER_ANNOTATION = f"{VOLCANO}/group-min-member"
_AUTOMATIC_GROUP = "podgroup-"
_UID_LENGTH = 36


def named_group(labels: Mapping[str, str], annotations: Mapping[str, str], in_spec: str) -> str:
    """Return the pod group that a pod names, or "". Kueue's own group label is not considered here."""
    names = (*map(labels.get, _GROUP_LABELS), *map(annotations.get, _GROUP_ANNOTATIONS))
    name = next(filter(None, names), in_spec)
    return "" if name and is_automatic(name) else name


def is_automatic(group: str) -> bool:
    """Whether Volcano made the group, for the owner of pods that name none. It has that owner's uid."""
    return group.startswith(_AUTOMATIC_GROUP) and len(group) == len(_AUTOMATIC_GROUP) + _UID_LENGTH


def stated_size(labels: Mapping[str, str], annotations: Mapping[str, str], metadata: str) -> int | None:
    """Return the group size that a pod's labels or annotations state. Errors name the path `metadata`."""
    for field, key in _SIZES:
        if (text := (labels if field == "labels" else annotations).get(key)) is not None:
            return whole_number(text, f"{metadata}.{field}[{key}]", least=1)
    return None
