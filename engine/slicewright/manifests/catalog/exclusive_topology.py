"""Applies the exclusive topology of a JobSet or a LeaderWorkerSet.

Their webhooks give affinity to a group's leader, and a node selector to the pods that follow it. Here every
pod of a pod set gets the same rules instead, which allow the same placements.
"""

from collections.abc import Iterator, Mapping, Sequence

from slicewright.manifests.catalog.colocation import NO_INFO, Colocation, Span, label_value, with_more
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.kinds.pod_controller import Exclusive
from slicewright.model import InputError, PodAffinityTerm, PodInfo, PodSet, Requirement
from slicewright.model.matching import Term, term_accepts
from slicewright.model.names import EXCLUSIVE_LABEL, SLICE_NAME_LABEL


def with_exclusive_topology(
    pod_sets: Sequence[PodSet], specs: Sequence[PodSetSpec], gang: str, *, is_running: bool
) -> tuple[list[PodSet], list[Colocation]]:
    """Return the pod sets with the terms that keep others away, and the rules that keep each group whole."""
    found, rules = {each.name: each for each in pod_sets}, []
    for (rule, _), names in _sharing(specs).items():
        members = [found[name] for name in names]
        # Pods on a dynamic slice have that slice to themselves already.
        if rule.key == SLICE_NAME_LABEL and any(each.slice for each in members):
            continue
        if not (spans := tuple(_spans(rule, members))):
            continue
        if not is_running:
            _check_leader(rule, found[spans[0].pod_set], spans[0].skipped, gang)
        for span in spans:
            found[span.pod_set] = _repelling(found[span.pod_set], span, rule, label_value(gang, names[0]))
        rules.append(Colocation(rule.annotation, rule.key, spans, is_by_affinity=True))
    return list(found.values()), rules


def _sharing(specs: Sequence[PodSetSpec]) -> Mapping[tuple[Exclusive, str], list[str]]:
    """Return the names of the pod sets that share their groups."""
    found: dict[tuple[Exclusive, str], list[str]] = {}
    for spec in specs:
        owner = spec.controller.owner
        for rule in spec.controller.exclusive if spec.count else ():
            scope = (owner.name if owner else "") if rule.spans_pod_sets else spec.name
            found.setdefault((rule, scope), []).append(spec.name)
    return found


def _spans(rule: Exclusive, members: Sequence[PodSet]) -> Iterator[Span]:
    start = -rule.offset
    for each in members:
        skipped = max(0, -start) if rule.excludes_leader else 0
        if skipped < each.count:
            yield Span(each.name, rule.size, start, skipped)
        start += each.count


def _check_leader(rule: Exclusive, pod_set: PodSet, rank: int, gang: str) -> None:
    leader, namespace = pod_set.pod(rank), gang.partition("/")[0]
    for term in leader.affinity:
        covers_it = term.namespace_selector is not None or namespace in (term.namespaces or (namespace,))
        if not (covers_it and term.selector is not None and term_accepts(term.selector, dict(leader.labels))):
            raise InputError(
                f"pod set {pod_set.name}: its podAffinity is to other pods, and {rule.annotation} adds one "
                "to its own. No pod matches both, so it could never be scheduled; remove one of them"
            )


def _repelling(pod_set: PodSet, span: Span, rule: Exclusive, name: str) -> PodSet:
    selector: Term = (Requirement(rule.label, "Exists"), Requirement(EXCLUSIVE_LABEL, "NotIn", (name,)))
    if peers := dict(pod_set.pod(0).labels).get(rule.peer_label):
        selector += (Requirement(rule.peer_label, "In", (peers,)),)
    term = PodAffinityTerm(rule.key, selector, namespace_selector=() if rule.peer_label else None)
    more = PodInfo(((EXCLUSIVE_LABEL, name),), anti_affinity=(term,))
    return with_more(pod_set, lambda rank: NO_INFO if rank < span.skipped else more, span.skipped + 1)
