"""Replays the arrival of a gang's pods, to check pod affinity and topology spread as kube-scheduler does."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Protocol

from slicewright.audit.context import AuditContext
from slicewright.audit.lookup import Lookup
from slicewright.audit.nodes import label_mismatch
from slicewright.audit.other_pods import OtherPods
from slicewright.audit.placed_pod_set import PlacedPodSet, required_labels
from slicewright.audit.selectors import Label, Pod, domain, labels_of, rarest_labels, selects
from slicewright.model import Cluster, Node, PodAffinityTerm, PodInfo, SpreadConstraint
from slicewright.model.matching import Term, term_accepts

Rank = tuple[str, int]
"""A pod of the gang, as (pod set, rank)."""

Gang = Mapping[Rank, Pod]


def name_of(rank: Rank) -> str:
    return f"pod {rank[1]} of pod set {rank[0]}"


def listing_faults(pod_sets: Sequence[PlacedPodSet], order: Sequence[Rank]) -> Iterator[str]:
    listed = Counter(order)
    for rank in ((placed.name, at) for placed in pod_sets for at in range(len(placed.nodes))):
        if (times := listed.pop(rank, 0)) != 1:
            yield f"the bind order lists {name_of(rank)} {times} times"
    for rank in listed:
        yield f"the bind order lists {name_of(rank)}, which is not placed"


def arrival_faults(
    context: AuditContext,
    pod_sets: Sequence[PlacedPodSet],
    gang: Gang,
    others: OtherPods,
    order: Sequence[Rank],
) -> Iterator[str]:
    """Check each pod as it arrives. An empty order claims that all orders work, and two of them are tried."""
    rules_of = _rules(context, pod_sets)
    rules = list(dict.fromkeys(rule for each in rules_of.values() for rule in each))
    if not rules:
        return
    counted_by = _counted_by(rules, gang, others)
    for ranks in [order] if order else [list(gang), list(gang)[::-1]]:
        for rule in rules:
            rule.start()
        for rank in ranks:
            pod = gang[rank]
            for rule in rules_of[rank[0], pod.info]:
                if reason := rule.refusal(pod):
                    yield f"{name_of(rank)} cannot arrive on node {pod.node.name}: {reason}"
                    return
            for rule in counted_by[pod.info]:
                rule.add(pod.node)


class _Rule(Protocol):
    """A constraint of some of the gang's pods, with a tally of the pods that count for it."""

    selector: Term | None
    """The labels that a pod needs to count, or None if none does."""
    present: list[Node]
    """The node of each pod that counts, before any of the gang arrives."""

    def counts(self, pod: Pod) -> bool: ...

    def start(self) -> None:
        """Set the tally to the pods that are present."""

    def add(self, node: Node) -> None:
        """Tally one more pod that counts."""

    def refusal(self, pod: Pod) -> str | None:
        """Return why the pod may not arrive now, or None."""


class _Affinity:
    """All the affinity terms of a pod. It implements `_Rule`."""

    def __init__(self, cluster: Cluster, namespace: str, terms: tuple[PodAffinityTerm, ...]) -> None:
        self._cluster, self._namespace, self._terms = cluster, namespace, terms
        self._keys = list(dict.fromkeys(term.topology_key for term in terms))
        self._occupied = set[tuple[str, str]]()
        self.bearers: list[Node] = []
        """The node of each of the gang's pods that has these terms."""
        selectors = [term.selector for term in terms]
        self.selector = (
            None if None in selectors else tuple(part for each in selectors for part in each or ())
        )
        self.present: list[Node] = []

    def counts(self, pod: Pod) -> bool:
        return all(selects(self._cluster, term, self._namespace, pod) for term in self._terms)

    def start(self) -> None:
        self._occupied.clear()
        for node in self.present:
            self.add(node)

    def add(self, node: Node) -> None:
        for key in self._keys:
            if (value := domain(node, key)) is not None:
                self._occupied.add((key, value))

    def refusal(self, pod: Pod) -> str | None:
        # The first of the pods that are affine to each other has nobody to join.
        is_first = not self._occupied and self.counts(pod)
        for key in self._keys:
            if (value := domain(pod.node, key)) is None:
                return f"the node lacks the label {key} of its affinity"
            if not is_first and (key, value) not in self._occupied:
                return f"its affinity finds no pod in {key}={value}"
            # kube-scheduler would let a pod that merely matches the terms open a second domain.
            if is_first and any(domain(node, key) != value for node in self.bearers):
                return (
                    f"it is the first with its affinity, and the others do not all follow it to {key}={value}"
                )
        return None


@lru_cache(maxsize=32)
def _nodes_by_domain(key: str) -> Lookup[str, Node]:
    return Lookup((Node,), lambda node: () if (value := domain(node, key)) is None else (value,))


class _Domains:
    """The domains of a spread constraint. A node counts even if it is full, cordoned or not Ready."""

    def __init__(
        self, context: AuditContext, placed: PlacedPodSet, constraint: SpreadConstraint, keys: Sequence[str]
    ) -> None:
        self._placed, self._constraint, self._keys = placed, constraint, keys
        # No flavor adds its labels to the selector of a pod that exists.
        self._labels = required_labels(placed.spec, () if placed.spec.fixed_tolerations else placed.flavors)
        self._unseen = iter(context.totals.groups(_nodes_by_domain(constraint.topology_key)).values())
        self._number = 0

    def number(self, enough: int) -> int:
        """Return how many there are, or any number from `enough` up if there are that many."""
        while self._number < enough and (nodes := next(self._unseen, None)):
            self._number += any(self.of(node) is not None for node in nodes.values())
        return self._number

    def of(self, node: Node) -> str | None:
        """Return the node's domain, or None if the node does not count."""
        placed, constraint = self._placed, self._constraint
        is_left_out = (
            any(domain(node, key) is None for key in self._keys)
            or (
                constraint.honors_node_affinity
                and label_mismatch(node, self._labels, placed.spec.node_filter.affinity)
            )
            or (constraint.honors_taints and placed.untolerated(node.taints))
        )
        return None if is_left_out else domain(node, constraint.topology_key)


class _Spread:
    """One spread constraint. It implements `_Rule`."""

    def __init__(self, namespace: str, constraint: SpreadConstraint, domains: _Domains, pods: int) -> None:
        self._namespace, self._constraint, self._domains = namespace, constraint, domains
        self._arriving, self._number = pods, 0
        self._pods_in = Counter[str | None]()
        self._domains_with = Counter[int]()
        self._least = 0
        self.selector = constraint.selector or None
        self.present: list[Node] = []

    def counts(self, pod: Pod) -> bool:
        return pod.namespace == self._namespace and not pod.info.terminating and self._matches(pod)

    def start(self) -> None:
        # With more domains than pods one stays empty, and it does not matter how many more there are.
        enough = max(self._constraint.min_domains, len(self.present) + self._arriving + 1)
        self._number = self._domains.number(enough)
        self._pods_in, self._domains_with, self._least = Counter(), Counter({0: self._number}), 0
        for node in self.present:
            self.add(node)

    def add(self, node: Node) -> None:
        if (value := self._domains.of(node)) is not None:
            self._domains_with[self._pods_in[value]] -= 1
            self._pods_in[value] += 1
            self._domains_with[self._pods_in[value]] += 1
            self._least += not self._domains_with[self._least]

    def refusal(self, pod: Pod) -> str | None:
        key, most = self._constraint.topology_key, self._constraint.max_skew
        if (value := domain(pod.node, key)) is None:
            return f"the node lacks the label {key} of its spread"
        least = self._least if self._number >= self._constraint.min_domains else 0
        skew = self._pods_in[value] + self._matches(pod) - least
        return f"the skew in {key}={value} would be {skew}, above {most}" if skew > most else None

    def _matches(self, pod: Pod) -> bool:
        selector = self._constraint.selector
        return selector is not None and term_accepts(selector, dict(pod.info.labels))


def _rules(context: AuditContext, pod_sets: Sequence[PlacedPodSet]) -> dict[tuple[str, PodInfo], list[_Rule]]:
    """Return the rules of each pod, by its pod set and PodInfo. Pods with the same rule share its tally."""
    cluster, namespace = context.cluster, context.workload.namespace
    affinities, spreads, domains = (
        dict[object, _Affinity](),
        dict[object, _Spread](),
        dict[object, _Domains](),
    )
    found: dict[tuple[str, PodInfo], list[_Rule]] = {}
    pods = sum(len(placed.nodes) for placed in pod_sets)
    for placed in pod_sets:
        nodes_of = defaultdict[PodInfo, list[Node]](list)
        for rank, node in enumerate(placed.nodes):
            nodes_of[placed.spec.pod(rank)].append(node)
        for info, nodes in nodes_of.items():
            rules = found[placed.name, info] = []
            if info.affinity:
                if info.affinity not in affinities:
                    affinities[info.affinity] = _Affinity(cluster, namespace, info.affinity)
                affinities[info.affinity].bearers += nodes
                rules.append(affinities[info.affinity])
            keys = tuple(each.topology_key for each in info.spread)
            for each in info.spread:
                scope = placed.name, keys, each.topology_key, each.honors_node_affinity, each.honors_taints
                if scope not in domains:
                    domains[scope] = _Domains(context, placed, each, keys)
                if (scope, each) not in spreads:
                    spreads[scope, each] = _Spread(namespace, each, domains[scope], pods)
                rules.append(spreads[scope, each])
    return found


def _counted_by(rules: Sequence[_Rule], gang: Gang, others: OtherPods) -> dict[PodInfo, list[_Rule]]:
    """Tell each rule which pods are present, and return the rules that each of the gang's counts for."""
    samples = {pod.info: pod for pod in gang.values()}
    by_label = defaultdict[Label, list[PodInfo]](list)
    for info in samples:
        for label in labels_of([info]):
            by_label[label].append(info)
    counted_by: dict[PodInfo, list[_Rule]] = {info: [] for info in samples}
    for rule in rules:
        if rule.selector is None:
            continue
        rule.present = [pod.node for pod in others.selected_by([rule.selector]) if rule.counts(pod)]
        for info in {each for at in rarest_labels(rule.selector, by_label) for each in by_label.get(at, ())}:
            if rule.counts(samples[info]):
                counted_by[info].append(rule)
    return counted_by
