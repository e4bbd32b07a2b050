"""Checks the constraints of single pods, and those between pods that hold in any order of arrival."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import cache
from itertools import chain

from slicewright.audit.bind_order import Gang, arrival_faults, listing_faults, name_of
from slicewright.audit.context import AuditContext
from slicewright.audit.nodes import matches_any_term
from slicewright.audit.other_pods import OtherPods
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.selectors import Pod, domain, selects
from slicewright.model import Cluster, HostPort, PodAffinityTerm

_EVERY_ADDRESS = ("", "0.0.0.0")


def pod_faults(
    context: AuditContext, pod_sets: Sequence[PlacedPodSet], order: Sequence[tuple[str, int]], gone: Set[str]
) -> Iterator[str]:
    """Check that kube-scheduler would pass each pod, once the workloads in `gone` have left."""
    for placed in pod_sets:
        yield from exclusive_faults(placed)
    if order and (misordered := list(listing_faults(pod_sets, order))):
        yield from misordered
        return
    others = OtherPods(context, gone)
    infos = [info for placed in pod_sets for info in placed.spec.pods]
    repelling = list(others.repelling(infos))
    if not repelling and not any(info.is_constrained for info in infos):
        return
    gang = {
        (placed.name, rank): Pod(context.workload.name, placed.spec.pod(rank), node)
        for placed in pod_sets
        for rank, node in enumerate(placed.nodes)
    }
    yield from _node_selector_faults(gang)
    yield from _port_faults(gang, others)
    yield from _repelled_faults(context.cluster, gang, repelling)
    yield from _anti_affinity_faults(context.cluster, gang, others)
    yield from arrival_faults(context, pod_sets, gang, others, order)


def exclusive_faults(placed: PlacedPodSet) -> Iterator[str]:
    if (layer := placed.spec.exclusive) is None:
        return
    domains, taken = [domain(node, layer.level) for node in placed.nodes], set[str | None]()
    for rank in range(0, len(domains), layer.size):
        if domains[rank] is None or domains[rank : rank + layer.size] != [domains[rank]] * layer.size:
            yield (
                f"pod set {placed.name} does not have an exclusive group of {layer.size} pods from rank "
                f"{rank} on in one domain of {layer.level}"
            )
        elif domains[rank] in taken:
            yield f"two exclusive groups of pod set {placed.name} share {layer.level}={domains[rank]}"
        taken.add(domains[rank])


def _node_selector_faults(gang: Gang) -> Iterator[str]:
    for rank, pod in gang.items():
        if not all(matches_any_term(pod.node, terms) for terms in pod.info.node_selectors):
            yield f"the volumes or devices of {name_of(rank)} do not allow node {pod.node.name}"


def _port_faults(gang: Gang, others: OtherPods) -> Iterator[str]:
    nodes = {pod.node.name for pod in gang.values() if pod.info.host_ports}
    if not nodes:
        return
    taken = defaultdict[tuple[str, int, str], list[tuple[HostPort, str]]](list)

    def take(pod: Pod) -> None:
        for port in pod.info.host_ports:
            taken[pod.node.name, port.port, port.protocol].append((port, pod.owner))

    for pod in others.on(nodes):
        take(pod)
    for rank, pod in gang.items():
        for port in pod.info.host_ports:
            for other, owner in taken[pod.node.name, port.port, port.protocol]:
                if port.host_ip in (other.host_ip, *_EVERY_ADDRESS) or other.host_ip in _EVERY_ADDRESS:
                    yield f"{name_of(rank)} needs port {port.port} of node {pod.node.name}, which {owner} has"
                    break
        take(pod)


def _repelled_faults(cluster: Cluster, gang: Gang, repelling: Sequence[Pod]) -> Iterator[str]:
    """Check the anti-affinity of the pods that are there already."""

    @cache
    def by_domain(key: str) -> dict[str | None, list[tuple[str, int]]]:
        found = defaultdict[str | None, list[tuple[str, int]]](list)
        for rank, pod in gang.items():
            found[domain(pod.node, key)].append(rank)
        return found

    checked = set[tuple[PodAffinityTerm, str, str]]()
    for other in repelling:
        for term in other.info.anti_affinity:
            key, value = term.topology_key, domain(other.node, term.topology_key)
            if value is None or value not in by_domain(key) or (term, other.namespace, value) in checked:
                continue
            checked.add((term, other.namespace, value))
            near = by_domain(key)[value]
            if rank := next((at for at in near if selects(cluster, term, other.namespace, gang[at])), None):
                yield f"the anti-affinity of {other.owner} keeps {name_of(rank)} out of {key}={value}"


def _anti_affinity_faults(cluster: Cluster, gang: Gang, others: OtherPods) -> Iterator[str]:
    """Check the gang's own anti-affinity, against other pods and among its own."""
    bearers = defaultdict[tuple[str, str | None], Counter[PodAffinityTerm]](Counter)
    for pod in gang.values():
        for term in set(pod.info.anti_affinity):
            if (value := domain(pod.node, term.topology_key)) is not None:
                bearers[term.topology_key, value][term] += 1
    if not bearers:
        return
    keys, namespace = sorted({key for key, _ in bearers}), next(iter(gang.values())).namespace
    selectors = (term.selector for terms in bearers.values() for term in terms if term.selector is not None)
    outside = ((None, pod) for pod in others.selected_by(selectors))
    for rank, pod in chain(gang.items(), outside):
        for key in keys:
            value = domain(pod.node, key)
            for term, count in bearers[key, value].items() if (key, value) in bearers else ():
                # A pod does not repel itself.
                is_alone = rank and count == 1 and term in pod.info.anti_affinity
                if not is_alone and selects(cluster, term, namespace, pod):
                    whom = name_of(rank) if rank else pod.owner
                    yield f"a pod shares {key}={value} with {whom}, against its anti-affinity"
