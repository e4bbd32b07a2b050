"""Checks that each pod may run on its node, and that each node has room for its pods."""

from collections.abc import Sequence, Set

from slicewright.audit.context import AuditContext
from slicewright.audit.node_usage import demand_by_node
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.model import Hold, Node, Taint
from slicewright.model.matching import NODE_NAME_FIELD, Term, term_accepts
from slicewright.model.names import PODS


def refusals(placed: PlacedPodSet, nodes: Sequence[Node]) -> dict[str, str]:
    """Return why the pods may not run on some of these nodes, by name. This does not check for room."""
    found: dict[str, str] = {}
    labels, affinity = placed.node_labels, placed.spec.node_filter.affinity
    taints: tuple[Taint, ...] = ()
    taint = last = None
    for node in nodes:
        if node is last:
            continue
        last = node
        if node.taints is not taints:
            if node.taints != taints:
                taint = placed.untolerated(node.taints)
            taints = node.taints
        if not node.ready or node.cordoned:
            found[node.name] = "is cordoned" if node.ready else "is not Ready"
        elif reason := label_mismatch(node, labels, affinity):
            found[node.name] = reason
        elif taint is not None:
            found[node.name] = f"has the untolerated taint {taint.key}"
    return found


def matches_any_term(node: Node, terms: Sequence[Term]) -> bool:
    fields = {**node.labels, NODE_NAME_FIELD: node.name}
    return any(term and term_accepts(term, fields) for term in terms)


def label_mismatch(
    node: Node, labels: Sequence[tuple[str, str]], affinity: Sequence[Term] | None
) -> str | None:
    """Return why the node lacks one of the labels or fails the node affinity, or None."""
    for key, value in labels:
        if node.labels.get(key) != value:
            return f"lacks the label {key}={value}"
    if affinity is not None and not matches_any_term(node, affinity):
        return "matches no term of the node affinity"
    return None


def eligibility_faults(pod_sets: Sequence[PlacedPodSet]) -> list[str]:
    return [
        f"node {name} of pod set {placed.name} {reason}"
        for placed in pod_sets
        for name, reason in refusals(placed, placed.nodes).items()
    ]


def capacity_faults(
    context: AuditContext, pod_sets: Sequence[PlacedPodSet], gone: Set[str], *, by_holds: bool = True
) -> list[str]:
    nodes = context.cluster.nodes
    uses = context.totals.uses
    faults = []
    passed_amounts = passed_uses = passed_allocatable = None
    for name, amounts in _wanted(pod_sets).items():
        allocatable = nodes[name].allocatable
        here = uses.get(name, ())
        # The nodes of a large gang tend to be alike.
        is_alike = amounts is passed_amounts and here == passed_uses
        if is_alike and (allocatable is passed_allocatable or allocatable == passed_allocatable):
            continue
        passed_amounts, passed_uses, passed_allocatable = amounts, here, allocatable
        staying = []
        for use in here:
            if use[1] not in gone and (by_holds or not isinstance(use[0], Hold)):
                staying.append(use[2])
        for resource, amount in amounts.items():
            left = allocatable.get(resource, 0)
            for theirs in staying:
                left -= theirs.get(resource, 0)
            if amount > left and (resource != PODS or PODS in allocatable):
                faults.append(f"node {name} has room for {max(0, left)} of {resource}, not {amount}")
                passed_amounts = None
    return faults


def _wanted(pod_sets: Sequence[PlacedPodSet]) -> dict[str, dict[str, int]]:
    """Return what the pods take on each of their nodes."""
    wanted: dict[str, dict[str, int]] = {}
    for placed in pod_sets:
        by_node = demand_by_node(placed.spec.requests, placed.names)
        if not wanted:
            wanted = by_node
            continue
        for name, amounts in by_node.items():
            others = wanted.get(name, {})
            wanted[name] = (
                others | {key: others.get(key, 0) + each for key, each in amounts.items()}
                if others
                else amounts
            )
    return wanted
