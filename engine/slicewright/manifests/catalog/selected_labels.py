"""An index of the keys of the pod labels that affinity terms and spread constraints read."""

from collections import Counter

from slicewright.manifests.containers import count_crosses
from slicewright.manifests.kinds.base import WorkloadSpec
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.pod_rules import GROUP_KEY_LABELS, PodRules
from slicewright.manifests.schema.pods import Pod
from slicewright.model import PodAffinityTerm
from slicewright.model.matching import Term
from slicewright.model.names import NAMESPACE_NAME_LABEL


class SelectedLabels:
    """The label keys that the rules of any pod or pod template read."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self.repelled_by_namespace = Counter[Term]()
        """The label selectors of the anti-affinity terms that read the labels of namespaces."""

    def __contains__(self, key: str) -> bool:
        return key in self._counts

    def record_change(self, before: Object | None, after: Object | None) -> list[str]:
        """Update the index for one changed object, and return the keys that came or went.

        An empty key stands for `repelled_by_namespace`.
        """
        old, new = _rules(before), _rules(after)
        if old == new:
            return []
        changed = []
        for listed, sign in ((new, 1), (old, -1)):
            for rules in listed:
                # A group's key is a hash, which only the rules of its own gang name.
                keys = sorted(rules.selected_keys - GROUP_KEY_LABELS)
                changed += [key for key in keys if count_crosses(self._counts, key, sign)]
                for term in filter(reads_namespace_labels, rules.unfolded.anti_affinity):
                    if count_crosses(self.repelled_by_namespace, term.selector or (), sign):
                        changed.append("")
        return changed


def reads_namespace_labels(term: PodAffinityTerm) -> bool:
    """Whether the term selects pods by more of their namespace than its name."""
    requirements = term.namespace_selector or ()
    return term.selector is not None and any(each.key != NAMESPACE_NAME_LABEL for each in requirements)


def _rules(found: Object | None) -> list[PodRules]:
    body = found.body if found else None
    spec = body.spec if isinstance(body, KueueWorkload) else body
    holders = spec.pod_sets if isinstance(spec, WorkloadSpec) else [body] if isinstance(body, Pod) else ()
    rules = (each.template.rules for each in holders)
    return [each for each in rules if each.selected_keys or each.unfolded.anti_affinity]
