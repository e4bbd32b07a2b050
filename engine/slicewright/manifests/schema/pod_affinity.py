"""Reads pod affinity and anti-affinity, which the engine does not evaluate, far enough to say who has it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slicewright.manifests.schema.constraints import Constraint, hard, soft
from slicewright.manifests.schema.matching import Affinity, PodAffinity, PodAffinityTerm, read_label_selector
from slicewright.model import InputError
from slicewright.model.matching import Term, term_accepts
from slicewright.model.names import SLICE_NAME_LABEL

_EXCLUSIVE_GROUP_LABELS = ("jobset.sigs.k8s.io/job-key", "leaderworkerset.sigs.k8s.io/group-key")


class Repulsion(NamedTuple):
    """A term of required anti-affinity. Once its pod is bound, it keeps the pods that it selects away."""

    selector: Term
    namespaces: tuple[str, ...] | None
    """Where it applies. Empty means its pod's namespace. None means that it may apply in any."""

    def selects(self, labels: Mapping[str, str]) -> bool:
        return term_accepts(self.selector, labels)


def affinity_constraints(affinity: Affinity, is_on_slice: bool) -> Iterator[Constraint]:
    for name, rules in (
        ("pod affinity", affinity.pod_affinity),
        ("pod anti-affinity", affinity.pod_anti_affinity),
    ):
        preferred = rules.preferred_during_scheduling_ignored_during_execution
        yield from hard(name, _required(rules, is_on_slice)) or soft(name, preferred)
    preferred = affinity.node_affinity.preferred_during_scheduling_ignored_during_execution
    yield from soft("preferred node affinity", preferred)


def repulsions(affinity: Affinity, is_on_slice: bool) -> Iterator[Repulsion]:
    for term in _required(affinity.pod_anti_affinity, is_on_slice):
        if term.label_selector is not None:
            try:
                selector = read_label_selector(term.label_selector, "")
            except InputError:
                continue  # The API server would not have created the pod.
            yield Repulsion(selector, term.namespaces if term.namespace_selector is None else None)


def _required(rules: PodAffinity, is_on_slice: bool) -> list[PodAffinityTerm]:
    terms = rules.required_during_scheduling_ignored_during_execution
    return [term for term in terms if not (is_on_slice and _asks_for_a_slice_of_its_own(term))]


def _asks_for_a_slice_of_its_own(term: PodAffinityTerm) -> bool:
    """Whether a webhook added the term for exclusive topology by slice, which a dynamic slice satisfies."""
    expressions = term.label_selector.match_expressions if term.label_selector else ()
    is_exclusive = any(each.key in _EXCLUSIVE_GROUP_LABELS for each in expressions)
    return is_exclusive and term.topology_key == SLICE_NAME_LABEL
