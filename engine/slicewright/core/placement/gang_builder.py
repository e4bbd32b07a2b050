"""Groups a workload's pod sets into the gangs that are placed together."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from slicewright.core.constraints.classes import keeps_layers
from slicewright.core.constraints.rules import Runs
from slicewright.core.constraints.state import Constraints
from slicewright.core.index import Index
from slicewright.core.placement.constrained_levels import groups_of, with_caps, with_groups
from slicewright.core.placement.flavors import FlavorChoice, FlavoredPodSet, classes_of
from slicewright.core.placement.gang import Gang
from slicewright.core.placement.identical_pods import IdenticalPods
from slicewright.core.placement.levels import Levels, levels_of
from slicewright.core.placement.node_gang import NodeGang
from slicewright.core.placement.partitions import scope_of
from slicewright.core.placement.slice_gang import SliceGang


def build_gangs(
    index: Index, choices: Sequence[FlavorChoice], constraints: Constraints | None
) -> list[Gang[Any]]:
    """Return the gangs to place, hardest first.

    Interchangeable pod sets are merged into one gang, so that a kernel can place them exactly.
    """
    on_slices = [choice for choice in choices if choice[-1].spec.slice]
    on_nodes = [choice for choice in choices if not choice[-1].spec.slice]
    slices = sorted(
        _slice_gangs(index, on_slices, constraints),
        key=lambda gang: (not gang.request.name, -gang.request.shape.chips),
    )
    nodes = sorted(
        _node_gangs(index, on_nodes, constraints),
        key=lambda gang: (-gang.levels.required, -gang.levels.counted, -gang.pods),
    )
    return [*slices, *nodes]


def _slice_gangs(
    index: Index, choices: Iterable[FlavorChoice], constraints: Constraints | None
) -> Iterator[SliceGang]:
    alike: dict[Hashable, list[FlavorChoice]] = {}
    for choice in choices:
        if constraints:
            choice = tuple([_with_classes(each, constraints) for each in choice])
        spec = choice[-1].spec
        assert spec.slice
        slices = spec.count * spec.chips_per_pod // spec.slice.shape.chips
        apart = len(choice) > 1 or spec.slice.name or scope_of(spec.slice, spec.topology.required, slices)
        key = spec.name if apart else (spec.slice, spec.requests, choice[-1].requirements, choice[-1].classes)
        alike.setdefault(key, []).append(choice)
    for first, *others in alike.values():
        request, leader = first[-1].spec.slice, first[0] if len(first) > 1 else None
        assert request
        workers = [choice[-1] for choice in (first, *others)]
        yield SliceGang(index.fleet, index.policy, request, workers, leader, constraints)


def _node_gangs(
    index: Index, choices: Iterable[FlavorChoice], constraints: Constraints | None
) -> Iterator[NodeGang]:
    anywhere: dict[tuple[Runs, ...], list[FlavoredPodSet]] = {}
    for choice in choices:
        levels = levels_of(index.policy, choice)
        parts = [part for each in choice for part in _split(each, constraints)] if constraints else choice
        if not levels.names:
            for part in parts:
                groups = tuple(groups_of(constraints, part.classes)) if constraints else ()
                anywhere.setdefault(groups, []).append(part)
            continue
        if constraints:
            levels = with_groups(levels, groups_of(constraints, classes_of(parts)))
        yield _node_gang(index, levels, _alike(parts), constraints)
    for groups, parts in anywhere.items():
        levels, members = with_groups(Levels(), groups), _alike(parts)
        for together in [members] if levels.names else [[each] for each in members]:
            yield _node_gang(index, levels, together, constraints)


def _node_gang(
    index: Index, levels: Levels, members: Sequence[list[FlavoredPodSet]], constraints: Constraints | None
) -> NodeGang:
    fleet, built = index.fleet, []
    for same in members:
        first, layers = same[0], same[0].spec.topology.layers
        entries = fleet.nodes.entries_asked(first.spec.requests)
        if constraints:
            entries += constraints.entries(first.classes)
            if len(members) == 1:
                levels = with_caps(levels, constraints, first.classes, first.requirements, layers)
        built.append(
            IdenticalPods(fleet, levels, same, entries, first.requirements, layers, None, constraints)
        )
    return NodeGang(built)


def _alike(pod_sets: Iterable[FlavoredPodSet]) -> list[list[FlavoredPodSet]]:
    alike: dict[Hashable, list[FlavoredPodSet]] = {}
    for each in pod_sets:
        key = each.spec.name if each.spec.topology.layers else (each.spec.requests, each.requirements)
        alike.setdefault((key, each.classes), []).append(each)
    return list(alike.values())


def _with_classes(pod_set: FlavoredPodSet, constraints: Constraints) -> FlavoredPodSet:
    return replace(
        pod_set, classes=frozenset([each.pod_class for each in constraints.parts[pod_set.spec.name]])
    )


def _split(pod_set: FlavoredPodSet, constraints: Constraints) -> Iterator[FlavoredPodSet]:
    """Yield a pod set for each class of its pods. Rules take over any runs that this cuts through."""
    spec, parts = pod_set.spec, constraints.parts[pod_set.spec.name]
    if len(parts) == 1:
        yield _with_classes(pod_set, constraints)
        return
    topology = spec.topology if keeps_layers(spec, parts) else replace(spec.topology, layers=())
    for pod_class, ranks in parts:
        part = replace(spec, count=len(ranks), min_count=None, topology=topology, exclusive=None)
        yield replace(pod_set, spec=part, classes=frozenset([pod_class]), ranks=ranks)
