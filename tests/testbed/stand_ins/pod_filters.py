"""kube-scheduler's checks of a node against the pods that are bound or assumed, in one namespace."""

from collections import Counter
from collections.abc import Callable

from slicewright.kube.objects import is_terminating, labels_of
from tests.testbed.stand_ins.node_filters import holds

Placed = list[tuple[dict, dict]]
"""Pods, each with its node."""


def node_test(pod: dict, placed: Placed, nodes: list[dict]) -> Callable[[dict], bool]:
    """Return a test of whether a node suits the pod's affinity, spread and ports, and the others' terms."""
    barred = {
        _domain(term, node)
        for other, node in placed
        for owner, selected in ((pod, other), (other, pod))
        for term in _terms(owner, "podAntiAffinity")
        if _selects(term, selected)
    }
    ports = _ports(pod)
    barred |= {
        ("kubernetes.io/hostname", node["metadata"]["name"])
        for other, node in placed
        if ports and ports & _ports(other)
    }
    tests = [_affinity_test(pod, placed)]
    for rule in pod["spec"].get("topologySpreadConstraints", ()):
        if rule["whenUnsatisfiable"] == "DoNotSchedule":
            tests.append(_spread_test(pod, rule, placed, nodes))
    return lambda node: barred.isdisjoint(labels_of(node).items()) and all(test(node) for test in tests)


def _affinity_test(pod: dict, placed: Placed) -> Callable[[dict], bool]:
    if not (terms := _terms(pod, "podAffinity")):
        return lambda _: True
    near = (node for other, node in placed if all(_selects(term, other) for term in terms))
    domains = {_domain(term, node) for node in near for term in terms if _domain(term, node)[1]}
    is_first = not domains and all(_selects(term, pod) for term in terms)
    return lambda node: all(
        _domain(term, node)[1] and (is_first or _domain(term, node) in domains) for term in terms
    )


def _spread_test(pod: dict, rule: dict, placed: Placed, nodes: list[dict]) -> Callable[[dict], bool]:
    selector = pod["spec"].get("nodeSelector", {}).items()
    counted = [node for node in nodes if _domain(rule, node)[1] and selector <= labels_of(node).items()]
    counts = Counter(
        _domain(rule, node)
        for other, node in placed
        if node in counted and _selects(rule, other) and not is_terminating(other)
    )
    most = min((counts[_domain(rule, node)] for node in counted), default=0) + rule["maxSkew"]
    return lambda node: node in counted and counts[_domain(rule, node)] + _selects(rule, pod) <= most


def _terms(pod: dict, kind: str) -> list[dict]:
    return (
        pod["spec"]
        .get("affinity", {})
        .get(kind, {})
        .get("requiredDuringSchedulingIgnoredDuringExecution", [])
    )


def _selects(rule: dict, pod: dict) -> bool:
    selector, labels = rule["labelSelector"], labels_of(pod)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        holds(each, labels) for each in selector.get("matchExpressions", ())
    )


def _domain(rule: dict, node: dict) -> tuple[str, str | None]:
    return rule["topologyKey"], labels_of(node).get(rule["topologyKey"])


def _ports(pod: dict) -> set[int]:
    ports = (port for container in pod["spec"]["containers"] for port in container.get("ports", ()))
    return {port["hostPort"] for port in ports if port.get("hostPort")}
