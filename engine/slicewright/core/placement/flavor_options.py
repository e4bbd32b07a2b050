"""The flavor assignments that a workload could be admitted with, and a cache of them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from slicewright.core.index import Index
from slicewright.core.placement.flavors import (
    FlavorChoice,
    FlavoredPodSet,
    combine_choices,
    flavor_choices,
    usage_of,
)
from slicewright.core.placement.gang import Gang
from slicewright.core.placement.growth import HeldFlavors, held_flavors
from slicewright.core.placement.identical_pods import IdenticalPods
from slicewright.core.placement.levels import Levels, levels_of
from slicewright.core.placement.node_gang import NodeGang
from slicewright.core.placement.slice_gang import SliceGang, scope_of
from slicewright.core.placement.slice_plans import slices_named
from slicewright.core.quota import Queue
from slicewright.core.quota.routing import route
from slicewright.kernels import QuotaCharge
from slicewright.model import PodSet, Usage, Wait, WaitCode, WaitReason, Workload
from slicewright.model.names import SLICE_NAME_LABEL, SLICE_SHAPE_LABEL
from slicewright.model.shape import CHIPS_PER_HOST, MAX_DOCUMENTED_CUBES
from slicewright.model.workload import gangs_of

_MAX_CACHE_ENTRIES = 4096
_MAX_POD_SETS_KEPT = 65_536


class FlavorAssignment:
    """One choice of flavors for all of a workload's pod sets, with the resulting quota usage and gangs."""

    def __init__(self, index: Index, queue: Queue | None, choices: Sequence[FlavorChoice]) -> None:
        self._index, self.queue, self._choices = index, queue, choices
        self.pod_sets = [each for choice in choices for each in choice]

    @cached_property
    def usage(self) -> Usage:
        return usage_of(self.pod_sets)

    @cached_property
    def charge(self) -> QuotaCharge:
        return self._index.quota.charge(self.usage)

    @cached_property
    def key(self) -> Hashable:
        return tuple([(each.spec.count, each.flavors) for each in self.pod_sets])

    @cached_property
    def gangs(self) -> list[Gang[Any]]:
        """The gangs to place, hardest first.

        Interchangeable pod sets are merged into one gang, so that a kernel can place them exactly.
        """
        on_slices = [choice for choice in self._choices if choice[-1].spec.slice]
        on_nodes = [choice for choice in self._choices if not choice[-1].spec.slice]
        slices = sorted(
            self._slice_gangs(on_slices), key=lambda gang: (not gang.request.name, -gang.request.shape.chips)
        )
        nodes = sorted(
            self._node_gangs(on_nodes),
            key=lambda gang: (-gang.levels.required, -gang.levels.counted, -gang.pods),
        )
        return [*slices, *nodes]

    @cached_property
    def passes(self) -> int:
        """About how many passes over the nodes the kernels need to place all the gangs.

        Several gangs cost more, because each is placed alone and then together with the others.
        """
        return sum(gang.passes for gang in self.gangs) * (1 if len(self.gangs) == 1 else 3)

    @cached_property
    def topology_aware(self) -> set[int]:
        """The quota columns of the pod sets that have topology constraints."""
        usage = usage_of(each for each in self.pod_sets if each.is_topology_aware)
        return {self._index.quota.columns[key] for key, _ in usage}

    def rows(self, node_choices: Sequence[Any]) -> list[int]:
        """Return the node rows that the gangs take, given the node choice of each."""
        return [
            row
            for gang, node_choice in zip(self.gangs, node_choices, strict=True)
            for row in gang.rows(node_choice)
        ]

    def has_quota(self) -> bool:
        return self.queue is None or self._index.quota.ledger.fits(self.queue.number, self.charge)

    def _slice_gangs(self, choices: Iterable[FlavorChoice]) -> Iterable[SliceGang]:
        alike: dict[Hashable, list[FlavorChoice]] = {}
        for choice in choices:
            spec = choice[-1].spec
            assert spec.slice
            slices = spec.count * spec.chips_per_pod // spec.slice.shape.chips
            apart = len(choice) > 1 or spec.slice.name or scope_of(spec.slice, spec.topology.required, slices)
            key = spec.name if apart else (spec.slice, spec.requests, choice[-1].requirements)
            alike.setdefault(key, []).append(choice)
        for first, *others in alike.values():
            request, leader = first[-1].spec.slice, first[0] if len(first) > 1 else None
            assert request
            workers = [choice[-1] for choice in (first, *others)]
            yield SliceGang(self._index.fleet, self._index.policy, request, workers, leader)

    def _node_gangs(self, choices: Iterable[FlavorChoice]) -> Iterable[NodeGang]:
        anywhere = list[FlavoredPodSet]()
        for choice in choices:
            levels = levels_of(self._index.policy, choice)
            if levels.names:
                yield NodeGang(self._members(levels, choice))
            else:
                anywhere += choice
        for member in self._members(Levels(), anywhere):
            yield NodeGang([member])

    def _members(self, levels: Levels, pod_sets: Iterable[FlavoredPodSet]) -> list[IdenticalPods]:
        alike: dict[Hashable, list[FlavoredPodSet]] = {}
        for each in pod_sets:
            key = each.spec.name if each.spec.topology.layers else (each.spec.requests, each.requirements)
            alike.setdefault(key, []).append(each)
        fleet, members = self._index.fleet, []
        for same in alike.values():
            entries = fleet.nodes.entries_asked(same[0].spec.requests)
            members.append(
                IdenticalPods(
                    fleet, levels, same, entries, same[0].requirements, same[0].spec.topology.layers
                )
            )
        return members


class FlavorOptions(Struct, frozen=True):
    """The flavor assignments open to a workload, in the order that they are tried."""

    assignments: list[FlavorAssignment]
    choices: list[list[FlavorChoice]]
    """For each gang, the flavors that it could take."""
    is_complete: bool
    """False if there were too many combinations of flavors to list them all."""
    first_fit_wins: bool
    """True if a fit in the first assignment ends the search."""
    names_slices: bool
    """True if the pods ask for or select a Slice by name."""
    may_shrink: bool
    """True if the workload allows partial admission."""
    warnings: tuple[str, ...]


class FlavorOptionsCache:
    """A cache of FlavorOptions, shared by workloads with the same namespace, queue and pod sets.

    It is cleared when the queues or the resources change, and when it grows too large.
    """

    def __init__(self, index: Index) -> None:
        self._index, self._config_version = index, index.config_version
        self._cache: dict[tuple[str, str, tuple[PodSet, ...], HeldFlavors], FlavorOptions | Wait] = {}
        self._pod_sets_kept = 0

    def of(self, workload: Workload) -> FlavorOptions | Wait:
        """Return the workload's flavor options, or a Wait if its queue cannot admit it in any flavor."""
        if self._config_version != self._index.config_version:
            self._clear()
        held = held_flavors(self._index, workload) if workload.joins else ()
        key = (workload.namespace, workload.queue, workload.pod_sets, held)
        flavor_options = self._cache.get(key)
        if flavor_options is None:
            if len(self._cache) >= _MAX_CACHE_ENTRIES or self._pod_sets_kept > _MAX_POD_SETS_KEPT:
                self._clear()
            flavor_options = self._cache[key] = self._build(workload, held)
            self._pod_sets_kept += len(workload.pod_sets) * (
                1 if isinstance(flavor_options, Wait) else len(flavor_options.assignments)
            )
        return flavor_options

    def _clear(self) -> None:
        self._cache, self._pod_sets_kept, self._config_version = {}, 0, self._index.config_version

    def _build(self, workload: Workload, held: HeldFlavors) -> FlavorOptions | Wait:
        index = self._index
        queue = route(index.cluster, index.quota, workload)
        if isinstance(queue, Wait):
            return queue
        spec, by_gang = queue.spec if queue and index.quota.has_queues else None, []
        for gang in gangs_of(tuple([each for each in workload.pod_sets if each.count])):
            choices = flavor_choices(index.cluster, index.policy, spec, gang)
            if isinstance(choices, Wait):
                return choices
            if held and not (choices := [each for each in choices if _keeps_to(held, each)]):
                message = (
                    f"its queue no longer offers pod set {gang[-1].name} the flavors of {workload.joins}"
                )
                return Wait(message, (WaitReason(WaitCode.NO_FLAVOR, gang[-1].name),))
            by_gang.append(choices)
        combinations, is_complete = combine_choices(by_gang)
        return FlavorOptions(
            [FlavorAssignment(index, queue, choices) for choices in combinations],
            by_gang,
            is_complete,
            len(combinations) == 1 or spec is None or spec.fungibility.when_can_borrow == "MayStopSearch",
            bool(slices_named(workload)),
            any(each.min_count not in (None, each.count) for each in workload.pod_sets),
            tuple(_warnings([each for choice in combinations[0] for each in choice])),
        )


def _keeps_to(held: HeldFlavors, choice: FlavorChoice) -> bool:
    chosen = {each.spec.name: dict(each.flavors) for each in choice}
    return all(
        chosen[name].get(resource, flavor) == flavor
        for name, pairs in held
        if name in chosen
        for resource, flavor in pairs
    )


def _warnings(pod_sets: Sequence[FlavoredPodSet]) -> Iterator[str]:
    for shape in dict.fromkeys(each.spec.slice.shape for each in pod_sets if each.spec.slice):
        if shape.partitions > MAX_DOCUMENTED_CUBES:
            yield f"{shape} takes {shape.partitions} cubes; GKE documents up to {MAX_DOCUMENTED_CUBES}"
    for each in pod_sets:
        spec, selects = each.spec, each.requirements.filters[0].label_keys
        is_connected = spec.slice or spec.topology.levels or selects & {SLICE_NAME_LABEL, SLICE_SHAPE_LABEL}
        if spec.count * spec.chips_per_pod > CHIPS_PER_HOST and not is_connected:
            yield f"pod set {spec.name} asks for no slice or topology, so its TPU hosts may not be connected"
