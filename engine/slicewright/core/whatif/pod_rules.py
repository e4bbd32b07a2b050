"""Tells when the rules between pods can matter, so that shortcuts which ignore them are taken only if not."""

from collections.abc import Iterable, Iterator

from slicewright.core.whatif.node_usage import holds_in_force
from slicewright.model import Cluster, PodInfo, PodSet


def infos_of(pod_sets: Iterable[PodSet]) -> Iterator[PodInfo]:
    return (info for pod_set in pod_sets for info in pod_set.pods)


def infos_in(cluster: Cluster, now: int) -> Iterator[PodInfo]:
    """Yield the PodInfos of occupants, of running workloads and of holds."""
    yield from (occupant.pod for occupant in cluster.occupants.values())
    for workload in cluster.workloads.values():
        yield from infos_of(workload.pod_sets if workload.admission else ())
    for hold in holds_in_force(cluster, now):
        yield from infos_of(hold.workload.pod_sets)


def reach_other_nodes(infos: Iterable[PodInfo]) -> bool:
    """Return whether pods on one node can matter to these pods on another."""
    return any(info.affinity or info.anti_affinity or info.spread for info in infos)


def need_other_pods(infos: Iterable[PodInfo]) -> bool:
    """Return whether one more pod can give these pods a node. If so, their order of arrival matters too."""
    return any(info.affinity or info.spread for info in infos)


def selected_keys(infos: Iterable[PodInfo]) -> set[str]:
    """Return the keys of the pod labels that these pods' rules look at."""
    return {
        requirement.key
        for info in infos
        for rules in (info.affinity, info.anti_affinity, info.spread)
        for rule in rules
        for requirement in rule.selector or ()
    }
