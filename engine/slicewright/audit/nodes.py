"""Checks that each pod may run on its node, and that each node has room for its pods."""

from collections.abc import Sequence, Set

from slicewright.audit.context import AuditContext
from slicewright.audit.node_usage import Use, demand, tally
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.model import Flavor, Hold, Node, NodeFilter, Taint
from slicewright.model.matching import NODE_NAME_FIELD, Term, term_accepts
from slicewright.model.names import PODS


def refusals(placed: PlacedPodSet, nodes: Sequence[Node]) -> dict[str, str]:
    """Return why the pods may not run on some of these nodes, by name. This does not check for room."""
    found: dict[str, str] = {}
    labels, affinity = _labels(placed.spec.node_filter, placed.flavors), placed.spec.node_filter.affinity
    taints: Sequence[Taint] = ()
    taint = last = None
    for node in nodes:
        if node is last:
            continue
        last = node
        if node.taints != taints:
            taints, taint = node.taints, placed.untolerated(node.taints)
        if not node.ready or node.cordoned:
            found[node.name] = "is cordoned" if node.ready else "is not Ready"
        elif reason := _mismatch(node, labels, affinity):
            found[node.name] = reason
        elif taint is not None:
            found[node.name] = f"has the untolerated taint {taint.key}"
    return found


def label_mismatch(node: Node, wanted: NodeFilter, flavors: Sequence[Flavor]) -> str | None:
    """Return why the node fails the node selector, the flavors' labels or the node affinity, or None."""
    return _mismatch(node, _labels(wanted, flavors), wanted.affinity)


def matches_any_term(node: Node, terms: Sequence[Term]) -> bool:
    fields = {**node.labels, NODE_NAME_FIELD: node.name}
    return any(term and term_accepts(term, fields) for term in terms)


def _labels(wanted: NodeFilter, flavors: Sequence[Flavor]) -> list[tuple[str, str]]:
    labels = list(wanted.selector)
    for flavor in flavors:
        labels += [pair for pair in flavor.node_labels if pair not in labels]
    return labels


def _mismatch(node: Node, labels: list[tuple[str, str]], affinity: Sequence[Term] | None) -> str | None:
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
    nodes: dict[str, Node] = context.cluster.nodes
    uses: dict[str, list[Use]] = context.totals.uses
    faults = []
    amounts: dict[str, int]
    theirs: dict[str, int]
    for name, amounts in _wanted(pod_sets).items():
        allocatable = nodes[name].allocatable
        staying = [
            use[2]
            for use in uses.get(name, ())
            if use[1] not in gone and (by_holds or not isinstance(use[0], Hold))
        ]
        for resource, amount in amounts.items():
            left = allocatable.get(resource, 0)
            for theirs in staying:
                left -= theirs.get(resource, 0)
            if amount > left and (resource != PODS or PODS in allocatable):
                faults.append(f"node {name} has room for {max(0, left)} of {resource}, not {amount}")
    return faults


def _wanted(pod_sets: Sequence[PlacedPodSet]) -> dict[str, dict[str, int]]:
    """Return what the pods take on each of their nodes."""
    wanted: dict[str, dict[str, int]] = {}
    for placed in pod_sets:
        last = 0
        for name, pods in tally(placed.names).items():
            if pods != last:
                amounts, last = demand(placed.spec.requests, pods), pods
            if others := wanted.get(name):
                wanted[name] = others | {key: others.get(key, 0) + each for key, each in amounts.items()}
            else:
                wanted[name] = amounts
    return wanted
