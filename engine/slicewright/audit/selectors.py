"""Which pods a selector selects, and which domain a node is in, as kube-scheduler judges them."""

from collections.abc import Iterable, Mapping, Sized
from typing import NamedTuple

from slicewright.model import Cluster, Node, PodAffinityTerm, PodInfo
from slicewright.model.matching import NODE_NAME_FIELD, Term, term_accepts
from slicewright.model.names import HOSTNAME_LABEL

Label = tuple[str, str | None]
"""A label that pods are looked up by. The value None stands for any value."""

EVERY_POD: Label = ("", None)


class Pod(NamedTuple):
    """One pod on its node."""

    owner: str
    """The workload or Occupant that it is part of."""
    info: PodInfo
    node: Node

    @property
    def namespace(self) -> str:
        return self.owner.partition("/")[0]


def domain(node: Node, topology_key: str) -> str | None:
    """Return the node's domain, or None if it lacks the key."""
    if topology_key == NODE_NAME_FIELD:
        return node.name
    if topology_key == HOSTNAME_LABEL:
        return node.labels.get(topology_key, node.name)
    return node.labels.get(topology_key) if topology_key else ""


def namespace_labels(cluster: Cluster, name: str) -> dict[str, str]:
    namespace = cluster.namespaces.get(name)
    return {**(namespace.labels if namespace else {}), "kubernetes.io/metadata.name": name}


def selects(cluster: Cluster, term: PodAffinityTerm, own_namespace: str, pod: Pod) -> bool:
    """Return whether a term of a pod in `own_namespace` selects `pod`."""
    if term.selector is None or not term_accepts(term.selector, dict(pod.info.labels)):
        return False
    if term.namespace_selector is None:
        return pod.namespace in (term.namespaces or (own_namespace,))
    return pod.namespace in term.namespaces or term_accepts(
        term.namespace_selector, namespace_labels(cluster, pod.namespace)
    )


def labels_of(infos: Iterable[PodInfo]) -> set[Label]:
    """Return the labels that these pods are found by."""
    pairs = {pair for info in infos for pair in info.labels}
    return {EVERY_POD, *pairs, *((key, None) for key, _ in pairs)}


def needed_labels(selector: Term) -> list[list[Label]]:
    """Return lists of labels, the vaguest first. A selected pod has at least one label of each list."""
    lists = [[EVERY_POD]]
    lists += [[(each.key, None)] for each in selector if each.operator == "Exists"]
    lists += [[(each.key, value) for value in each.values] for each in selector if each.operator == "In"]
    return lists


def rarest_labels(selector: Term, by_label: Mapping[Label, Sized]) -> list[Label]:
    """Return the labels that find every selected pod, and the fewest others."""
    return min(
        needed_labels(selector), key=lambda labels: sum(len(by_label.get(each, ())) for each in labels)
    )


def repelled_labels(infos: Iterable[PodInfo]) -> set[Label]:
    """Return some labels. Every pod that the anti-affinity of these pods selects has one of them."""
    # The last requirement tends to be the narrowest, as that is where `matchLabelKeys` go.
    return {
        label
        for info in infos
        for term in info.anti_affinity
        if term.selector is not None
        for label in needed_labels(term.selector)[-1]
    }
