"""Unlike pods that compete for the same nodes, in the form in which the kernels count their room exactly."""

from collections.abc import Iterator, Sequence
from itertools import compress
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slicewright.core.index.eligibility import Refusal
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.gang import Gang
from slicewright.core.placement.identical_pods import IdenticalPods
from slicewright.core.placement.node_gang import NodeGang
from slicewright.core.solver.problem import NodeAnswer
from slicewright.kernels import MAX_MIX_STATES, MixPlacer, PodMix, Sites

_MAX_KINDS = 32
_STEPS_PER_KIND = 4000
_STEPS_PER_NODE = 4


class _Rivals(NamedTuple):
    """Kinds of pods that share nodes with each other, and with no other kind."""

    members: list[IdenticalPods]
    mix: PodMix


class UnlikePods:
    """A relaxation of some gangs, in which each pod needs only room and a node that it accepts.

    A gang that is by itself also keeps its required level. Layers and pod constraints are left out.
    """

    def __init__(self, gangs: Sequence[NodeGang], rivals: list[_Rivals], domains: int) -> None:
        self.gangs, self._rivals, self._domains = gangs, rivals, domains

    def load_relaxation(self, _: DecisionContext, sites: Sites) -> None:
        sites.lay_out_mixes([each.mix for each in self._rivals], self._domains)

    def place(self, context: DecisionContext) -> list[NodeAnswer] | None:
        """Return nodes for each gang, or None if they cannot all fit. This may raise OutOfSteps."""
        steps = context.steps
        placer = MixPlacer(context.index.fleet.hosts, steps)
        try:
            found = (self._place_in(context, placer, domain) for domain in range(self._domains))
            return next(filter(None, found), None)
        finally:
            context.spend(steps - max(0, placer.steps_left))

    def _place_in(self, context: DecisionContext, placer: MixPlacer, domain: int) -> list[NodeAnswer] | None:
        names, nodes = context.index.fleet.nodes.names, dict[IdenticalPods, list[tuple[str, int]]]()
        for members, mix in self._rivals:
            if (hosts := placer.place(mix, domain)) is None:
                return None
            for kind, member in enumerate(members):
                nodes[member], left = [], member.count
                for row, rooms in hosts:
                    if pods := min(left, rooms[kind]):
                        nodes[member].append((names[row], pods))
                        left -= pods
        return [NodeAnswer(tuple([tuple(nodes[each]) for each in gang.members])) for gang in self.gangs]


def unlike_pods(context: DecisionContext, gangs: Sequence[Gang[Any]]) -> Iterator[UnlikePods]:
    """Yield the relaxation of each group that needs one domain, and then that of all the gangs on nodes.

    Those with too many combinations of pods are left out.
    """
    on_nodes = [each for each in gangs if isinstance(each, NodeGang) and not each.members[0].constraints]
    parts = [[each] for each in on_nodes if each.group and each.levels.required and len(on_nodes) > 1]
    for part in (*parts, on_nodes):
        if 1 < sum(len(gang.members) for gang in part) <= _MAX_KINDS and (found := _relax(context, part)):
            yield found


def _relax(context: DecisionContext, gangs: Sequence[NodeGang]) -> UnlikePods | None:
    members, tree = [each for gang in gangs for each in gang.members], gangs[0].members[0].tree
    context.spend(len(members) * (_STEPS_PER_KIND + _STEPS_PER_NODE * len(tree.rows)))
    domains = tree.domains_of(tree.rows, gangs[0].levels.required if len(gangs) == 1 else 0)
    accepted = np.array([each.refusals[tree.rows] == Refusal.NONE for each in members])
    count, rivals = int(domains.max(initial=-1)) + 1, []
    for kinds in _sharing_nodes(accepted):
        own = list(compress(members, kinds))
        if prod(each.count + 1 for each in own) > MAX_MIX_STATES:
            return None
        bits = (1 << np.arange(len(own))) @ accepted[kinds]
        at = np.flatnonzero(bits)
        arrays = tree.rows[at], bits[at], np.searchsorted(domains[at], np.arange(count + 1))
        hosts, takes, starts = (each.astype(np.int32) for each in arrays)
        mix = PodMix([each.entries for each in own], [each.count for each in own], hosts, takes, starts)
        rivals.append(_Rivals(own, mix))
    return UnlikePods(gangs, rivals, count)


def _sharing_nodes(accepted: NDArray[np.bool_]) -> Iterator[NDArray[np.bool_]]:
    """Yield masks of the kinds that are linked by shared nodes, given the nodes that each kind accepts."""
    left = np.ones(len(accepted), dtype=np.bool_)
    while left.any():
        kinds = np.arange(len(left)) == left.argmax()
        while (more := (accepted & accepted[kinds].any(axis=0)).any(axis=1) & ~kinds).any():
            kinds |= more
        left &= ~kinds
        yield kinds
