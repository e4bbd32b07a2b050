"""Tells when the rules between pods can matter, so that shortcuts which ignore them are taken only if not."""

from collections.abc import Iterable, Iterator, Set

from slicewright.core.whatif.node_usage import holds_in_force
from slicewright.model import Cluster, PodInfo, PodSet, Workload
from slicewright.model.matching import Term, term_accepts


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


def selects(gang: Workload, other: Workload) -> bool:
    """Return whether a selector of the gang's affinity or spread matches the labels of the other's pods."""
    infos = set(infos_of(gang.pod_sets))
    selectors = {each.selector for info in infos for each in info.affinity}
    selectors |= {each.selector for info in infos for each in info.spread}
    return _match_any(selectors, other)


def _match_any(selectors: Set[Term | None], other: Workload) -> bool:
    labels = (dict(info.labels) for spec in other.pod_sets for info in spec.pods or [spec.pod(0)])
    return any(term_accepts(each, one) for one in labels for each in selectors if each is not None)


def follows_others(gang: Workload) -> bool:
    """Return whether the gang has affinity that only the pods of another workload can satisfy."""
    selectors = {each.selector for info in infos_of(gang.pod_sets) for each in info.affinity}
    return bool(selectors) and not _match_any(selectors, gang)


def selected_keys(infos: Iterable[PodInfo]) -> set[str]:
    """Return the keys of the pod labels that these pods' rules look at."""
    return {
        requirement.key
        for info in infos
        for rules in (info.affinity, info.anti_affinity, info.spread)
        for rule in rules
        for requirement in rule.selector or ()
    }
