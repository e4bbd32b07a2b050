"""Kueue's greedy preemption.

It takes candidates in order until the workload fits, and then gives back those that are not needed. A kernel
does both, judging room by the relaxations. Only if its answer leaves no real placement is it repeated with
real placements.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from slicewright.core.placement.search import PlacementResult, any_placement
from slicewright.core.placement.solver_problem import NodeChoices
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.preemption.fair_sharing import compare_shares
from slicewright.model import Protection

_NO_PLACEMENT = PlacementResult(None, False)


class GreedyAnswer(NamedTuple):
    """The victims that Kueue's method finds, with a placement in the room that they leave."""

    victims: list[int] | None
    placement: PlacementResult
    taken: int
    """How many candidates it had taken before its last victim, or in all if it found no room."""


def greedy_answer(context: PreemptionContext, *, with_placements: bool = True) -> GreedyAnswer:
    """Return Kueue's answer, whatever is left of the budget.

    Without `with_placements`, it gives up where only real placements could find one.
    """
    search = context.index.greedy
    for within_nominal in _attempts(context):
        _start(context, within_nominal)
        if search.shortest() is None:
            continue
        with _counting_room(context) as could_fit:
            if not could_fit or (length := search.shortest()) is None:
                continue
            victims = search.fill_back(search.first(length), len(context.forced))
        if (placement := _place_after(context, victims)).node_choices is None:
            if not with_placements or (taken := _shortest_with_placement(context, length)) is None:
                continue
            length = len(taken)
            # Kueue knows no pod constraints, so with them this is no longer its answer, and time counts.
            victims, placement = _fill_back(context, taken, bool(context.assignment.constraints))
        return GreedyAnswer(victims, placement, min(length - 1, search.kueue_length))
    return GreedyAnswer(None, _NO_PLACEMENT, search.kueue_length)


def without_unneeded(context: PreemptionContext, victims: list[int]) -> tuple[list[int], PlacementResult]:
    """Return the victims without those that are not needed, and a placement if the kernels find one.

    The most costly are given back first.
    """
    infos = {holder: context.candidate_info(holder) for holder in victims if holder not in context.forced}
    ordered = [*context.forced, *sorted(infos, key=lambda each: (-infos[each].tier, infos[each].cost))]
    within_nominal = any(context.candidate_info(holder).forbids_borrowing for holder in victims)
    context.index.greedy.start(within_nominal, ())
    with _counting_room(context):
        fewer = context.index.greedy.fill_back(ordered, len(context.forced))
    if (placement := _place_after(context, fewer)).node_choices is None:
        fewer, placement = _fill_back(context, ordered, True)
    if within_nominal and not any(context.candidate_info(holder).forbids_borrowing for holder in fewer):
        return without_unneeded(context, fewer)
    return fewer, placement


def _attempts(context: PreemptionContext) -> tuple[bool, ...]:
    """Return, for each of Kueue's attempts, whether the preemptor must end within its nominal quota."""
    if not context.candidates.any_forbids_borrowing:
        return (False,)
    reclaims = any(protection == Protection.RECLAIMABLE for protection, _ in context.tiers)
    borrows_first = reclaims or context.queue.spec.preemption.borrow_within_cohort != "Never"
    return not borrows_first, borrows_first


def _start(context: PreemptionContext, within_nominal: bool) -> None:
    search, quota, rights = context.index.greedy, context.index.quota, context.rights
    search.start(within_nominal, context.forced)
    if not (rights.fair and context.queue.parent):
        search.order.reset()
        return
    strategies = context.index.policy.fair_sharing_strategies
    search.order.reset(
        quota.fair_shares,
        partial(compare_shares, quota, context.queue, rights.request) if context.tests_shares else None,
        "LessThanOrEqualToFinalShare" in strategies,
        "LessThanInitialShare" in strategies,
    )


@contextmanager
def _counting_room(context: PreemptionContext) -> Iterator[bool]:
    """Have the kernel count room for the relaxations, and yield whether any victims could make it."""
    search, assignment = context.index.greedy, context.assignment
    lay_outs = [partial(each, context.decision) for gang in assignment.gangs for each in gang.relaxations]
    if not assignment.constraints:
        yield search.count_room(lay_outs)
        context.laid_out = assignment.gangs[0].relaxations[0]
        return
    with assignment.choosing_among(context.candidates.all_holders()):
        yield search.count_room(lay_outs)
    search.count_room(())


def _place_after(context: PreemptionContext, victims: list[int]) -> PlacementResult:
    with context.index.fleet.holders.assumed_gone(victims):
        return any_placement(context.decision, context.assignment)


def _shortest_with_placement(context: PreemptionContext, at_least: int) -> list[int] | None:
    """Return the shortest part of the kernel's sequence that leaves a placement, or None.

    With pod constraints, it settles for what it has once the budget is used up.
    """
    too_few, step, is_timed = at_least - 1, 1, bool(context.assignment.constraints)
    while _place_after(context, taken := context.index.greedy.first(too_few + step)).node_choices is None:
        if len(taken) < too_few + step or (is_timed and context.decision.is_far_over_budget):
            return None
        too_few, step = len(taken), 4 * step
    while len(taken) - too_few > 1 and not (is_timed and context.decision.is_over_budget):
        middle = (too_few + len(taken)) // 2
        if _place_after(context, taken[:middle]).node_choices is None:
            too_few = middle
        else:
            taken = taken[:middle]
    return taken


def _fill_back(
    context: PreemptionContext, victims: list[int], within_budget: bool
) -> tuple[list[int], PlacementResult]:
    """Give back each victim that a real placement can do without, from the last to the first."""
    decision, assignment, placed = context.decision, context.assignment, list[NodeChoices]()

    def in_the_way() -> set[int] | None:
        if placed and within_budget and decision.is_over_budget:
            return None
        if (node_choices := any_placement(decision, assignment).node_choices) is None:
            return None
        placed.append(node_choices)
        rows = assignment.rows(node_choices)
        from_afar = assignment.constraints.depends_on(victims, rows) if assignment.constraints else set()
        return context.index.fleet.hosts.holders_on(rows, True) | from_afar

    fewer = context.index.greedy.fill_back(victims, len(context.forced), in_the_way)
    return fewer, PlacementResult(placed[-1] if placed else None, False)
