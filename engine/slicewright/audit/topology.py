"""Checks that a gang on ordinary nodes is as close together as it asks, and is listed in rank order."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from slicewright.audit.context import AuditContext
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.model import Node, PodSet, Topology
from slicewright.model.names import HOSTNAME_LABEL

Domain = tuple[str | None, ...]


def levels_of(context: AuditContext, placed: PlacedPodSet) -> tuple[str, ...]:
    """Return the labels that the pods' domains are read from, widest first."""
    named = [topology.levels for topology in _topologies(context, placed)]
    asked = placed.spec.topology.levels
    known = (levels for levels in (*named, context.policy.topology_levels) if set(asked) <= set(levels))
    return next(known, asked)


def domain_of(node: Node, levels: tuple[str, ...], level: str) -> Domain:
    """Return the node's domain at this level, as the whole path of label values down to it.

    The path is needed because rack 1 of one spine is not rack 1 of another.
    """
    path = levels[: levels.index(level) + 1] if level in levels else (level,)
    return tuple(node.name if label == HOSTNAME_LABEL else node.labels.get(label) for label in path)


def topology_faults(context: AuditContext, gang: Sequence[PlacedPodSet]) -> Iterator[str]:
    if required := gang[0].spec.topology.required:
        levels = levels_of(context, gang[0])
        if not _one_domain([domain for placed in gang for domain in _domains(placed, levels, required)]):
            names = " with ".join(placed.name for placed in gang)
            yield f"pod set {names} is not in one domain of {required}"
    for placed in gang:
        yield from _flavor_faults(context, placed)
        yield from _layer_faults(placed, levels_of(context, placed))


def is_topology_aware(placed: PlacedPodSet) -> bool:
    spec = placed.spec
    return bool(spec.slice or spec.topology.levels or any(flavor.topology for flavor in placed.flavors))


def has_distinct_ranks(spec: PodSet) -> bool:
    """Return whether it matters which rank gets which node. Ranks may then leave a domain and come back."""
    return spec.exclusive is not None or len(spec.pods) > 1


def is_in_runs(values: Sequence[Hashable]) -> bool:
    """Return whether equal values are all next to each other."""
    return sum(1 for _ in groupby(values)) == len(set(values))


def _topologies(context: AuditContext, placed: PlacedPodSet) -> list[Topology]:
    known = context.cluster.topologies
    return [known[flavor.topology] for flavor in placed.flavors if flavor.topology in known]


def _flavor_faults(context: AuditContext, placed: PlacedPodSet) -> Iterator[str]:
    for topology in _topologies(context, placed)[:1]:
        for level in sorted(set(placed.spec.topology.levels) - set(topology.levels)):
            yield f"pod set {placed.name} asks for {level}, which Topology {topology.name} lacks"
        for level in sorted(set(topology.levels) - {HOSTNAME_LABEL}):
            if node := next((node for node in placed.nodes if level not in node.labels), None):
                yield f"node {node.name} lacks the level {level} of Topology {topology.name}"


def _layer_faults(placed: PlacedPodSet, levels: tuple[str, ...]) -> Iterator[str]:
    asked = placed.spec.topology
    for layer in asked.layers:
        domains = _domains(placed, levels, layer.level)
        for rank in range(0, len(domains), layer.size):
            run = domains[rank : rank + layer.size]
            if len(run) < layer.size or not _one_domain(run):
                yield (
                    f"pod set {placed.name} does not have {layer.size} pods from rank {rank} on "
                    f"in one domain of {layer.level}"
                )
                break
    for level in levels if asked.levels and not has_distinct_ranks(placed.spec) else ():
        if not is_in_runs(_domains(placed, levels, level)):
            yield f"the ranks of pod set {placed.name} leave a domain of {level} and come back to it"


def _domains(placed: PlacedPodSet, levels: tuple[str, ...], level: str) -> list[Domain]:
    """Return the domain of each pod, in rank order."""
    nodes = {node.name: node for node in placed.nodes}
    by_node = {name: domain_of(node, levels, level) for name, node in nodes.items()}
    return [by_node[node.name] for node in placed.nodes]


def _one_domain(domains: Sequence[Domain]) -> bool:
    return len(set(domains)) == 1 and domains[0][-1] is not None
