"""An index of the keys of the pod labels that affinity terms and spread constraints read."""

from collections import Counter

from slicewright.manifests.containers import count_crosses
from slicewright.manifests.kinds.base import WorkloadSpec
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.pod_rules import GROUP_KEY_LABELS
from slicewright.manifests.schema.pods import Pod


class SelectedLabels:
    """The label keys that the rules of any pod or pod template read."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def __contains__(self, key: str) -> bool:
        return key in self._counts

    def record_change(self, before: Object | None, after: Object | None) -> list[str]:
        """Update the index for one changed object, and return the keys that came or went."""
        old, new = _keys(before), _keys(after)
        if old == new:
            return []
        signs = dict.fromkeys(old - new, -1) | dict.fromkeys(new - old, 1)
        return [key for key in sorted(signs) if count_crosses(self._counts, key, signs[key])]


def _keys(found: Object | None) -> frozenset[str]:
    if found is None:
        return frozenset()
    body = found.body
    if isinstance(body, Pod):
        keys = body.template.rules.selected_keys
    else:
        spec = body.spec if isinstance(body, KueueWorkload) else body
        pod_sets = spec.pod_sets if isinstance(spec, WorkloadSpec) else ()
        keys = frozenset(key for each in pod_sets for key in each.template.rules.selected_keys)
    # A group's key is a hash, which only the rules of its own gang name.
    return keys and keys - GROUP_KEY_LABELS
