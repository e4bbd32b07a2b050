"""kube-scheduler's filters for the rules between pods, in their plainest form, tried in every order.

Unlike the rest of the brute-force search, this takes no rule from the audit, so the two check each other.
"""

from collections.abc import Iterator, Sequence, Set
from functools import cache
from typing import NamedTuple

from slicewright.audit.context import AuditContext
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.model import Node, PodAffinityTerm, PodInfo, SpreadConstraint
from slicewright.model.matching import term_accepts
from slicewright.model.names import HOSTNAME_LABEL

Order = tuple[tuple[str, int], ...]


class Pod(NamedTuple):
    namespace: str
    info: PodInfo
    node: str
    pod_set: str = ""


class Arrivals:
    """The ways in which a workload's pods can arrive, once the workloads in `gone` have left."""

    def __init__(self, context: AuditContext, pod_sets: Sequence[PlacedPodSet], gone: Set[str]) -> None:
        self._context, self._pod_sets = context, {each.name: each for each in pod_sets}
        self._present = [pod for pod in _other_pods(context, gone) if pod.node in context.cluster.nodes]
        self._labels = {
            name: {HOSTNAME_LABEL: name, **node.labels, "metadata.name": name, "": "everywhere"}
            for name, node in context.cluster.nodes.items()
        }
        self._selects, self._clash = cache(self._selects), cache(self._clash)
        self._allows, self._spread_nodes = cache(self._allows), cache(self._spread_nodes)

    def allows(self, pod_set: str, rank: int, node: str) -> bool:
        """Return whether the pod passes the filters that no further pod can help it pass."""
        return self._allows(self._pod(pod_set, rank, node))

    def are_compatible(self, nodes: dict[str, Sequence[str]]) -> bool:
        """Return whether the pods pass all but affinity and spread. `nodes` has each pod set's nodes."""
        pods = list(self._gang(nodes).values())
        return (
            all(map(self._allows, pods))
            and not any(self._clash(pod, other) for at, pod in enumerate(pods) for other in pods[:at])
            and all(self._is_exclusive(name, names) for name, names in nodes.items())
        )

    def order(self, nodes: dict[str, Sequence[str]]) -> Order | None:
        """Return an order in which each pod meets its affinity and spread, or None."""
        gang = self._gang(nodes)

        @cache
        def rest_after(arrived: frozenset[tuple[str, int]]) -> Order | None:
            for rank in gang:
                may_come = rank not in arrived and self._passes(gang, rank, arrived)
                if may_come and (rest := rest_after(arrived | {rank})) is not None:
                    return rank, *rest
            return () if len(arrived) == len(gang) else None

        return rest_after(frozenset())

    def works(self, nodes: dict[str, Sequence[str]], order: Order) -> bool:
        gang = self._gang(nodes)
        return all(self._passes(gang, rank, set(order[:at])) for at, rank in enumerate(order))

    def every_order_works(self, nodes: dict[str, Sequence[str]]) -> bool:
        gang, subsets = self._gang(nodes), [set[tuple[str, int]]()]
        for rank in gang:
            subsets += [each | {rank} for each in subsets]
        return all(self._passes(gang, rank, each) for each in subsets for rank in gang if rank not in each)

    def _gang(self, nodes: dict[str, Sequence[str]]) -> dict[tuple[str, int], Pod]:
        return {
            (name, rank): self._pod(name, rank, node)
            for name, names in nodes.items()
            for rank, node in enumerate(names)
        }

    def _pod(self, pod_set: str, rank: int, node: str) -> Pod:
        return Pod(self._context.workload.namespace, self._pod_sets[pod_set].spec.pod(rank), node, pod_set)

    def _is_exclusive(self, pod_set: str, nodes: Sequence[str]) -> bool:
        layer = self._pod_sets[pod_set].spec.exclusive
        return layer is None or (
            len(nodes) % layer.size == 0
            and all(
                self._together(one, other, layer.level) == (i // layer.size == j // layer.size)
                for i, one in enumerate(nodes)
                for j, other in enumerate(nodes)
            )
        )

    def _allows(self, pod: Pod) -> bool:
        fields = {**self._context.cluster.nodes[pod.node].labels, "metadata.name": pod.node}
        return (
            all(any(term and term_accepts(term, fields) for term in each) for each in pod.info.node_selectors)
            and all(
                each.topology_key in self._labels[pod.node] for each in pod.info.affinity + pod.info.spread
            )
            and not any(self._clash(pod, other) for other in self._present)
        )

    def _clash(self, one: Pod, other: Pod) -> bool:
        share_a_port = one.node == other.node and any(
            (a.port, a.protocol) == (b.port, b.protocol)
            and (a.host_ip == b.host_ip or {a.host_ip, b.host_ip} & {"", "0.0.0.0"})
            for a in one.info.host_ports
            for b in other.info.host_ports
        )
        return share_a_port or any(
            self._together(a.node, b.node, term.topology_key) and self._selects(term, a.namespace, b)
            for a, b in ((one, other), (other, one))
            for term in a.info.anti_affinity
        )

    def _passes(self, gang: dict[tuple[str, int], Pod], rank: tuple[str, int], arrived: Set) -> bool:
        pod, there = gang[rank], [*self._present, *(gang[each] for each in arrived)]
        return self._meets_affinity(pod, there, list(gang.values())) and all(
            self._meets_spread(pod, each, there) for each in pod.info.spread
        )

    def _meets_affinity(self, pod: Pod, there: Sequence[Pod], gang: Sequence[Pod]) -> bool:
        terms = pod.info.affinity
        keys = [term.topology_key for term in terms]

        def matches(other: Pod) -> bool:
            return all(self._selects(term, pod.namespace, other) for term in terms)

        matching = [other.node for other in there if terms and matches(other)]
        if all(any(self._together(pod.node, node, key) for node in matching) for key in keys):
            return True
        alike = [other.node for other in gang if other.info.affinity == terms]
        return (
            matches(pod)
            and not any(key in self._labels[node] for node in matching for key in keys)
            # kube-scheduler asks only the above. We also keep the first pod and its like together.
            and all(self._together(pod.node, node, key) for node in alike for key in keys)
        )

    def _meets_spread(self, pod: Pod, constraint: SpreadConstraint, there: Sequence[Pod]) -> bool:
        key, selector = constraint.topology_key, constraint.selector
        nodes = self._spread_nodes(pod.pod_set, pod.info.spread, constraint)
        counts = {self._labels[node][key]: 0 for node in nodes}
        for other in there if selector else ():
            if other.node in nodes and other.namespace == pod.namespace and not other.info.terminating:
                counts[self._labels[other.node][key]] += term_accepts(selector, dict(other.info.labels))
        least = min(counts.values()) if len(counts) >= constraint.min_domains else 0
        itself = selector is not None and term_accepts(selector, dict(pod.info.labels))
        return counts.get(self._labels[pod.node][key], 0) + itself - least <= constraint.max_skew

    def _spread_nodes(
        self, pod_set: str, every: tuple[SpreadConstraint, ...], constraint: SpreadConstraint
    ) -> set[str]:
        placed = self._pod_sets[pod_set]
        return {
            name
            for name, node in self._context.cluster.nodes.items()
            if all(each.topology_key in self._labels[name] for each in every)
            and not (constraint.honors_node_affinity and not _is_selected(placed, node))
            and not (constraint.honors_taints and placed.untolerated(node.taints))
        }

    def _together(self, one: str, other: str, key: str) -> bool:
        return key in self._labels[one] and self._labels[one][key] == self._labels[other].get(key)

    def _selects(self, term: PodAffinityTerm, own_namespace: str, pod: Pod) -> bool:
        namespaces = set(term.namespaces)
        if term.namespace_selector is not None:
            known = self._context.cluster.namespaces.get(pod.namespace)
            labels = {**(known.labels if known else {}), "kubernetes.io/metadata.name": pod.namespace}
            namespaces |= {pod.namespace} if term_accepts(term.namespace_selector, labels) else set()
        elif not namespaces:
            namespaces = {own_namespace}
        return (
            pod.namespace in namespaces
            and term.selector is not None
            and term_accepts(term.selector, dict(pod.info.labels))
        )


def has_pod_constraints(context: AuditContext) -> bool:
    """Return whether any of these rules could bear on the workload."""
    return any(
        spec.exclusive or any(info.is_constrained for info in spec.pods) for spec in context.workload.pod_sets
    ) or any(pod.info.anti_affinity for pod in _other_pods(context, set()))


def _is_selected(placed: PlacedPodSet, node: Node) -> bool:
    wanted, fields = placed.spec.node_filter, {**node.labels, "metadata.name": node.name}
    added = (
        []
        if placed.spec.fixed_tolerations
        else [pair for each in placed.flavors for pair in each.node_labels]
    )
    return {*wanted.selector, *added} <= set(node.labels.items()) and (
        wanted.affinity is None or any(term and term_accepts(term, fields) for term in wanted.affinity)
    )


def _other_pods(context: AuditContext, gone: Set[str]) -> Iterator[Pod]:
    started = [
        (context.cluster.workloads[name], each.pod_set, each.nodes)
        for name, admission in context.admissions.items()
        if name not in gone
        for each in admission.assignments
    ]
    held = [
        (hold.workload, each.name, each.nodes)
        for hold in context.holds
        for each in hold.outcome.placement.pod_sets
    ]
    for workload, pod_set, nodes in started + held:
        for spec in (each for each in workload.pod_sets if each.name == pod_set):
            yield from (Pod(workload.namespace, spec.pod(rank), node) for rank, node in enumerate(nodes))
    for occupant in context.cluster.occupants.values():
        yield Pod(occupant.name.partition("/")[0], occupant.pod, occupant.node)
