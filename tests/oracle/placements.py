"""Enumerates every placement of a workload. The audit's rules say which are valid."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import combinations, permutations, product

from msgspec.structs import replace

from slicewright.audit.context import AuditContext
from slicewright.audit.existing_slices import ExistingSlices
from slicewright.audit.node_usage import demand
from slicewright.audit.nodes import refusal
from slicewright.audit.partitions import block_of, partitions_holding, partitions_of
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.topology import domain_of, has_distinct_ranks, levels_of, topology_faults
from slicewright.model import Node, Placement, PodSet, PodSetPlacement, SlicePlan
from slicewright.model.names import (
    BLOCK_LABEL,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    PODS,
    RESERVATION_LABEL,
    TPU,
)
from slicewright.model.shape import CHIPS_PER_HOST
from slicewright.model.workload import gangs_of
from tests.oracle.arrivals import Arrivals, has_pod_constraints

Flavors = Mapping[str, tuple[tuple[str, str], ...]]
"""The (resource, flavor) pairs of each pod set."""

Partial = tuple[PodSetPlacement, ...]
"""The pod sets that are placed so far."""


class Placements:
    """All placements in the given flavors, once the workloads in `gone` have left."""

    def __init__(self, context: AuditContext, flavors: Flavors, gone: Set[str]) -> None:
        self._context, self._flavors, self._gone = context, flavors, gone
        self._specs = {spec.name: spec for spec in context.workload.pod_sets}
        self._taken = context.taken_on(set(context.cluster.nodes), gone)
        unplaced = [self._placed(self._at(spec, ())) for spec in self._specs.values()]
        self._arrivals = Arrivals(context, unplaced, gone) if has_pod_constraints(context) else None

    def __iter__(self) -> Iterator[Placement]:
        return self.that_can_arrive(self.unordered())

    def that_can_arrive(self, placements: Iterable[Placement]) -> Iterator[Placement]:
        """Yield those whose pods meet their affinity and spread in some order, with that order."""
        for each in placements:
            order = self._arrivals.order(nodes_by_pod_set(each.pod_sets)) if self._arrivals else ()
            if order is not None:
                yield replace(each, bind_order=order)

    def unordered(self) -> Iterator[Placement]:
        """Yield the placements that meet all but affinity and spread. No eviction can spoil one of these."""
        for partial in self._extend((), gangs_of(self._context.workload.pod_sets)):
            by_name = {each.name: each for each in partial}
            deleted = {name for each in partial for plan in each.slices for name in self._in_way(each, plan)}
            yield Placement(tuple(by_name[name] for name in self._specs), tuple(sorted(deleted)))

    def _extend(self, partial: Partial, gangs: Sequence[tuple[PodSet, ...]]) -> Iterator[Partial]:
        if not gangs:
            yield partial
            return
        gang = gangs[0]
        for longer in self._on_slices(partial, gang) if gang[0].slice else self._on_nodes(partial, gang, 0):
            yield from self._extend(longer, gangs[1:])

    def _on_nodes(self, partial: Partial, gang: tuple[PodSet, ...], done: int) -> Iterator[Partial]:
        if done == len(gang):
            yield partial
            return
        spec = gang[done]
        levels = levels_of(self._context, self._placed(self._at(spec, ())))
        nodes = self.eligible(spec)
        nodes.sort(key=lambda node: [str(domain_of(node, levels, level)) for level in levels])
        rooms = [(node.name, self.room(partial, spec, node)) for node in nodes if self._suits_any(spec, node)]
        for spread in _spreads(spec.count, [each for each in rooms if each[1]]):
            for names in dict.fromkeys(permutations(spread)) if has_distinct_ranks(spec) else [spread]:
                longer = (*partial, self._at(spec, names))
                placed = map(self._placed, longer[-done - 1 :])
                if self._are_compatible(longer) and not any(topology_faults(self._context, list(placed))):
                    yield from self._on_nodes(longer, gang, done + 1)

    def _suits_any(self, spec: PodSet, node: Node) -> bool:
        arrivals = self._arrivals
        return not arrivals or any(arrivals.allows(spec.name, rank, node.name) for rank in range(spec.count))

    def _are_compatible(self, partial: Partial) -> bool:
        return not self._arrivals or self._arrivals.are_compatible(nodes_by_pod_set(partial))

    def _on_slices(self, partial: Partial, gang: tuple[PodSet, ...]) -> Iterator[Partial]:
        *leaders, workers = gang
        assert workers.slice
        chips = sum(spec.count * spec.chips_per_pod for spec in gang)
        choices = combinations(self._slices(gang), chips // workers.slice.shape.chips)
        for chosen in _in_every_order(choices) if has_distinct_ranks(workers) else choices:
            nodes = tuple(name for each in chosen for name in each.nodes)
            plans = tuple(each.slices[0] for each in chosen)
            if not self._meets_required(workers, nodes):
                continue
            for led in self._with_leader(leaders, self._at(workers, nodes, plans)):
                if self._are_compatible((*partial, *led)) and self._fits(partial, led):
                    yield (*partial, *led)

    def _with_leader(self, leaders: Sequence[PodSet], workers: PodSetPlacement) -> Iterator[Partial]:
        if not leaders:
            yield (workers,)
            return
        for host in dict.fromkeys(workers.nodes):
            if not leaders[0].chips_per_pod:
                yield self._at(leaders[0], (host,)), workers
                continue
            # Rank 0 is the leader's, so its partition goes first, and its host first in that.
            level, nodes = workers.slices[0].shape.level, self._context.cluster.nodes
            ids = {name: nodes[name].labels[PARTITION_ID_LABELS[level]] for name in workers.nodes}
            ranks = sorted(workers.nodes, key=lambda name: (ids[name] != ids[host], name != host))
            plan = replace(workers.slices[0], partition_ids=tuple(dict.fromkeys(map(ids.__getitem__, ranks))))
            yield self._at(leaders[0], (host,)), replace(workers, nodes=tuple(ranks[1:]), slices=(plan,))

    def _slices(self, gang: tuple[PodSet, ...]) -> Iterator[PodSetPlacement]:
        """Yield the workers' placement on each single slice that could be formed or reused."""
        workers = gang[-1]
        assert workers.slice
        shape, per_host = workers.slice.shape, CHIPS_PER_HOST // workers.chips_per_pod
        partitions = self._partitions(workers)
        for ids in combinations(partitions, shape.partitions):
            hosts = [host for each in ids for host in partitions[each]]
            if len({(block_of(host), host.labels.get(RESERVATION_LABEL, "")) for host in hosts}) > 1:
                continue
            same = (
                old for old in self._context.cluster.slices.values() if set(old.partition_ids) == set(ids)
            )
            plans = [SlicePlan(old.name, shape, ids, reused=True) for old in same]
            plans.append(SlicePlan(workers.slice.name or f"{workers.name}-{hosts[0].name}", shape, ids))
            names = tuple(host.name for host in hosts for _ in range(per_host))
            for plan in (plan for plan in plans if workers.slice.name in ("", plan.name)):
                single = self._at(workers, names, (plan,))
                existing = ExistingSlices(
                    self._context, [self._placed(single)], self._in_way(single, plan), self._gone
                )
                if not any(existing.faults()):
                    yield single
                    break

    def _partitions(self, workers: PodSet) -> dict[str, list[Node]]:
        """Return the usable partitions of the workers' level in which no chip is taken."""
        assert workers.slice
        level, found = workers.slice.shape.level, dict[str, list[Node]]()
        for node in self._context.cluster.nodes.values():
            if partition := node.labels.get(PARTITION_ID_LABELS[level]):
                found.setdefault(partition, []).append(node)
        selects_health = PARTITION_STATE_LABELS[level] in workers.node_filter.label_keys
        degraded = self._context.policy.accept_degraded or selects_health
        return {
            partition: hosts
            for partition, hosts in found.items()
            if not any(self._taken[host.name][TPU] for host in hosts)
            and not self._context.partitions.defect((level, partition), accept_degraded=degraded)
        }

    def _in_way(self, placement: PodSetPlacement, plan: SlicePlan) -> list[str]:
        """Return our Slices that must be deleted before the planned one is created."""
        if plan.reused:
            return []
        key, nodes = PARTITION_ID_LABELS[plan.shape.level], self._context.cluster.nodes
        hosts = [nodes[name] for name in placement.nodes if nodes[name].labels[key] in plan.partition_ids]
        if self._specs[placement.name].topology.group:  # The leader may have a host to itself.
            hosts = [node for node in nodes.values() if node.labels.get(key) in plan.partition_ids]
        under = {partition for host in hosts for partition in partitions_holding(host)}
        ours = (old for old in self._context.cluster.slices.values() if old.ours)
        return [old.name for old in ours if old.name == plan.name or not under.isdisjoint(partitions_of(old))]

    def _meets_required(self, workers: PodSet, names: Sequence[str]) -> bool:
        required, nodes = workers.topology.required, self._context.cluster.nodes
        binds = required in (BLOCK_LABEL, *PARTITION_ID_LABELS)
        return not binds or len({nodes[name].labels.get(required) for name in names}) == 1

    def _fits(self, partial: Partial, added: Partial) -> bool:
        for placement in added:
            spec, placed = self._specs[placement.name], self._placed(placement)
            for name, pods in Counter(placement.nodes).items():
                node = self._context.cluster.nodes[name]
                if refusal(placed, node) or self.room(partial, spec, node) < pods:
                    return False
            partial = (*partial, placement)
        return True

    def room(self, partial: Partial, spec: PodSet, node: Node) -> int:
        """Return how many more of the pods fit on the node."""
        taken = self._taken[node.name].copy()
        for placement in partial:
            taken.update(demand(self._specs[placement.name].requests, placement.nodes.count(node.name)))
        rooms = (
            (node.allocatable.get(resource, 0) - taken[resource]) // amount
            for resource, amount in demand(spec.requests, 1).items()
            if resource != PODS or PODS in node.allocatable
        )
        return max(0, min(rooms, default=spec.count))

    def eligible(self, spec: PodSet) -> list[Node]:
        placed = self._placed(self._at(spec, ()))
        allowed = (node for node in self._context.cluster.nodes.values() if not refusal(placed, node))
        return [
            node for node in allowed if not (spec.chips_per_pod and self._is_blocked_by_slice(spec, node))
        ]

    def _is_blocked_by_slice(self, spec: PodSet, node: Node) -> bool:
        return any(
            ExistingSlices(
                self._context, [self._placed(self._at(spec, (node.name,)))], (), self._gone
            ).faults()
        )

    def _at(self, spec: PodSet, nodes: tuple[str, ...], plans: tuple[SlicePlan, ...] = ()) -> PodSetPlacement:
        return PodSetPlacement(spec.name, nodes, plans, self._flavors.get(spec.name, ()))

    def _placed(self, placement: PodSetPlacement) -> PlacedPodSet:
        return PlacedPodSet(self._context.cluster, self._specs[placement.name], placement)


def nodes_by_pod_set(pod_sets: Partial) -> dict[str, Sequence[str]]:
    return {each.name: each.nodes for each in pod_sets}


def _in_every_order(choices: Iterable[Partial]) -> Iterator[Partial]:
    """Yield each choice of slices with the slices, and the hosts of each, in every order."""

    def orders(single: PodSetPlacement) -> Iterator[PodSetPlacement]:
        assert len(single.slices[0].partition_ids) == 1, "a slice of several cubes has too many orders"
        pods = Counter(single.nodes)
        for hosts in permutations(pods):
            yield replace(single, nodes=tuple(host for host in hosts for _ in range(pods[host])))

    for chosen in choices:
        for ordered in permutations(chosen):
            yield from product(*map(orders, ordered))


def _spreads(pods: int, rooms: Sequence[tuple[str, int]]) -> Iterator[tuple[str, ...]]:
    """Yield each way to put this many pods on nodes with this much room."""
    if not pods:
        yield ()
    elif pods <= sum(room for _, room in rooms):
        name, room = rooms[0]
        for here in range(min(pods, room), -1, -1):
            for rest in _spreads(pods - here, rooms[1:]):
                yield (name,) * here + rest
