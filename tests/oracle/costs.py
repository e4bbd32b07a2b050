"""The costs that the engine minimises, as tuples that compare. Smaller is better."""

from collections import Counter
from collections.abc import Iterable, Set
from itertools import zip_longest

from slicewright.audit.context import AuditContext
from slicewright.audit.partitions import block_of, partitions_holding, partitions_of
from slicewright.audit.placed_pod_set import PlacedPodSet, gangs
from slicewright.audit.topology import domain_of, levels_of
from slicewright.model import Node, Placement, Policy, Protection, Tier, Victim
from slicewright.model.names import (
    CUBE_LEVEL,
    DEGRADED,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    TPU,
)

VictimCost = tuple[tuple[Tier, int], ...]
"""The cost in each tier that costs anything, most protected first."""

_CUBE = PARTITION_ID_LABELS[CUBE_LEVEL]


def victim_cost(policy: Policy, victims: Iterable[Victim]) -> VictimCost:
    costs = Counter[Tier]()
    for victim in victims:
        if victim.tier.protection is not Protection.FREE:
            costs[victim.tier] += victim.lost_accelerator_seconds + policy.victim_charge
    return tuple(sorted((+costs).items(), reverse=True))


class PlacementCost:
    """Computes the cost of a placement.

    In order of importance, it counts DEGRADED cubes, slices not reused, Slices deleted, free cubes broken up,
    blocks, and then the domains spanned at each level.
    """

    def __init__(self, context: AuditContext, gone: Set[str] = frozenset()) -> None:
        self._context = context
        self._whole_free_cubes = _whole_free_cubes(context, gone)

    def __call__(self, placement: Placement) -> tuple[int, ...]:
        listed = zip(self._context.workload.pod_sets, placement.pod_sets, strict=True)
        pod_sets = [PlacedPodSet(self._context.cluster, spec, each) for spec, each in listed if each.nodes]
        on_cubes, within_cubes = list[Node](), list[Node]()
        for placed in pod_sets:
            if placed.spec.slice:
                (on_cubes if placed.spec.slice.shape.level == CUBE_LEVEL else within_cubes).extend(
                    placed.nodes
                )
        state = PARTITION_STATE_LABELS[CUBE_LEVEL]
        spans = (self._spans(gang) for gang in gangs(pod_sets) if not gang[0].spec.slice)
        return (
            len({node.labels[_CUBE] for node in on_cubes if node.labels[state] == DEGRADED}),
            sum(not plan.reused for placed in pod_sets for plan in placed.slices),
            len(placement.delete_slices),
            len({node.labels[_CUBE] for node in within_cubes} & self._whole_free_cubes),
            len({block_of(node) for node in (*on_cubes, *within_cubes)}),
            *map(sum, zip_longest(*spans, fillvalue=0)),
        )

    def _spans(self, gang: list[PlacedPodSet]) -> list[int]:
        asking = next((placed for placed in gang if placed.spec.topology.levels), None)
        if asking is None:
            return []
        levels, preferred = levels_of(self._context, asking), asking.spec.topology.preferred
        counted = levels[: levels.index(preferred) + 1] if preferred else levels
        nodes = [node for placed in gang for node in placed.nodes]
        return [len({domain_of(node, levels, level) for node in nodes}) for level in counted]


def _whole_free_cubes(context: AuditContext, gone: Set[str]) -> set[str]:
    cubes: dict[str, list[Node]] = {}
    for node in context.cluster.nodes.values():
        if _CUBE in node.labels:
            cubes.setdefault(node.labels[_CUBE], []).append(node)
    taken = context.taken_on(set(context.cluster.nodes), gone)
    covered = {
        partition
        for each in context.cluster.slices.values()
        if each.owner not in gone
        and not (each.ours and each.ready and each.owner in ("", context.workload.name))
        for partition in partitions_of(each)
    }

    def is_free(host: Node) -> bool:
        holding = partitions_holding(host)
        return host.ready and not host.cordoned and not taken[host.name][TPU] and covered.isdisjoint(holding)

    return {
        name
        for name, hosts in cubes.items()
        if not context.partitions.defect((CUBE_LEVEL, name), accept_degraded=True)
        and all(map(is_free, hosts))
    }
