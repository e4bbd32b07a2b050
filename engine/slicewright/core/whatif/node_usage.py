"""Adds up what pods request on each node, from the model and without the index."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeAlias

from slicewright.model import (
    Admission,
    Cluster,
    Hold,
    Occupant,
    Placement,
    PodInfo,
    PodSet,
    Workload,
    amounts,
)
from slicewright.model.names import PODS

_NO_INFO = PodInfo()

Load: TypeAlias = defaultdict[str, Counter[str]]
"""Requested amounts by node and then by resource. The resource `pods` counts the pods."""


def pods_of(workload: Workload, placement: Placement | None = None) -> Iterator[Occupant]:
    """Yield the workload's pods on the nodes where they run, or where `placement` puts them."""
    specs = {pod_set.name: pod_set for pod_set in workload.pod_sets}
    if placement is not None:
        assigned = [(each.name, each.nodes) for each in placement.pod_sets]
    else:
        assigned = (
            [(each.pod_set, each.nodes) for each in workload.admission.assignments]
            if workload.admission
            else []
        )
    for pod_set, nodes in assigned:
        spec = specs.get(pod_set) or PodSet(pod_set, 0)
        for rank, node in enumerate(nodes):
            if node:
                yield Occupant(workload.name, node, spec.requests, spec.pod(rank))


def holds_in_force(cluster: Cluster, now: int) -> list[Hold]:
    """Return the holds that have not expired and whose workloads are not admitted yet."""
    return [
        hold
        for name, hold in cluster.holds.items()
        if hold.expires_at > now and not (name in cluster.workloads and cluster.workloads[name].admission)
    ]


def quota_holders(cluster: Cluster, now: int, ignored_hold: str) -> Iterator[Admission | Placement]:
    """Yield the admissions and the held placements that use quota, except for `ignored_hold`."""
    yield from (each.admission for each in cluster.workloads.values() if each.admission)
    yield from (hold.outcome.placement for hold in holds_in_force(cluster, now) if hold.name != ignored_hold)


def all_pods(cluster: Cluster, now: int) -> Iterator[Occupant]:
    """Yield every pod that takes room: occupants, and the pods of admitted workloads and of holds."""
    yield from cluster.occupants.values()
    for workload in cluster.workloads.values():
        yield from pods_of(workload)
    for hold in holds_in_force(cluster, now):
        yield from pods_of(hold.workload, hold.outcome.placement)


def load_of(pods: Iterable[Occupant], nodes: Collection[str] | None = None) -> Load:
    """Add up the pods' requests on each node, or only on `nodes` if given."""
    load: Load = defaultdict(Counter)
    for pod in pods:
        if nodes is None or pod.node in nodes:
            taken = load[pod.node]
            taken[PODS] += 1
            for resource, amount in pod.requests:
                taken[resource] += amount
    return load


def placeholders(load: Mapping[str, Counter[str]], purpose: str, pods: Iterable[Occupant]) -> list[Occupant]:
    """Return occupants that take up this load, with the labels and constraints of `pods`.

    `purpose` starts with a workload's name, so they are in its namespace and clash with no real pod.
    """
    found, infos = [], defaultdict[str, list[PodInfo]](list)
    for pod in pods:
        if pod.pod != _NO_INFO:
            infos[pod.node].append(pod.pod)
    for node, taken in load.items():
        requests = amounts({resource: amount for resource, amount in taken.items() if resource != PODS})
        for slot in range(max(taken[PODS], bool(requests), len(infos[node]))):
            info = infos[node][slot] if slot < len(infos[node]) else _NO_INFO
            found.append(Occupant(f"{purpose}: {node} {slot}", node, () if slot else requests, info))
    return found
