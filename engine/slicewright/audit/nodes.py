"""Checks that each pod may run on its node, and that each node has room for its pods."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set

from slicewright.audit.context import AuditContext, demand
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.model import Flavor, Node, NodeFilter
from slicewright.model.matching import NODE_NAME_FIELD, Term, term_accepts
from slicewright.model.names import PODS


def refusal(placed: PlacedPodSet, node: Node) -> str | None:
    """Return why the pods may not run on the node, or None. This does not check for room."""
    if not node.ready or node.cordoned:
        return "is cordoned" if node.ready else "is not Ready"
    if reason := label_mismatch(node, placed.spec.node_filter, placed.flavors):
        return reason
    if node.taints and (taint := placed.untolerated(node.taints)):
        return f"has the untolerated taint {taint.key}"
    return None


def label_mismatch(node: Node, wanted: NodeFilter, flavors: Sequence[Flavor]) -> str | None:
    """Return why the node fails the node selector, the flavors' labels or the node affinity, or None."""
    for key, value in (*wanted.selector, *(pair for each in flavors for pair in each.node_labels)):
        if node.labels.get(key) != value:
            return f"lacks the label {key}={value}"
    if wanted.affinity is not None and not matches_any_term(node, wanted.affinity):
        return "matches no term of the node affinity"
    return None


def matches_any_term(node: Node, terms: Sequence[Term]) -> bool:
    fields = {**node.labels, NODE_NAME_FIELD: node.name}
    return any(term and term_accepts(term, fields) for term in terms)


def eligibility_faults(pod_sets: Sequence[PlacedPodSet]) -> Iterator[str]:
    for placed in pod_sets:
        for node in {node.name: node for node in placed.nodes}.values():
            if reason := refusal(placed, node):
                yield f"node {node.name} of pod set {placed.name} {reason}"


def capacity_faults(
    context: AuditContext, pod_sets: Sequence[PlacedPodSet], gone: Set[str], *, by_holds: bool = True
) -> Iterator[str]:
    wanted = defaultdict[str, Counter[str]](Counter)
    for placed in pod_sets:
        for name, pods in Counter(node.name for node in placed.nodes).items():
            wanted[name].update(demand(placed.spec.requests, pods))
    taken = context.taken_on(set(wanted), gone, by_holds=by_holds)
    for name, amounts in wanted.items():
        allocatable = context.cluster.nodes[name].allocatable
        for resource, amount in amounts.items():
            left = allocatable.get(resource, 0) - taken[name][resource]
            if amount > left and (resource != PODS or PODS in allocatable):
                yield f"node {name} has room for {max(0, left)} of {resource}, not {amount}"
