"""The search for the best nodes for all the gangs of a flavor assignment.

The kernels go first. The solver runs only if their answer is not proved.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import zip_longest

from msgspec import Struct
from msgspec.structs import replace

from slicewright.core.constraints.check import bind_order
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavor_options import FlavorAssignment
from slicewright.core.placement.gang import PlacementCost, total_cost
from slicewright.core.placement.one_by_one import place_one_by_one
from slicewright.core.placement.pod_mixes import unlike_pods
from slicewright.core.placement.solver_problem import NodeChoices, placement_problem, read_answers
from slicewright.kernels import OutOfSteps
from slicewright.model import Method, Placement, PodSetPlacement

_STEPS_PER_PASS = 4000
_STEPS_PER_NODE = 2


class PlacementResult(Struct, frozen=True):
    """The best node choices that a search found, or None, and whether that is proved."""

    node_choices: NodeChoices | None
    proved: bool
    """True if nothing is better. Without node choices, true if no placement exists."""
    method: Method = Method.KERNEL


def place(
    context: DecisionContext,
    assignment: FlavorAssignment,
    purpose: Hashable,
    known: NodeChoices | None = None,
) -> PlacementResult:
    """Return the best placement that the kernels and the solver find within the budget.

    `purpose` distinguishes this solver problem from the decision's others. `known` is a placement that is
    free now, and the result is no worse than it.
    """
    found = place_by_kernels(context, assignment) if context.kernels else PlacementResult(None, False)
    if found.proved:
        return found
    best = min(
        filter(None, (found.node_choices, known)),
        key=lambda each: _cost(context, assignment, each),
        default=None,
    )
    to_beat = best and _cost(context, assignment, best)
    if to_beat and not any(to_beat):
        return PlacementResult(best, True, found.method)
    solution = context.solve(
        lambda: replace(placement_problem(context, assignment, purpose, {}), to_beat=to_beat or None)
    )
    node_choices = read_answers(context, assignment, solution.gangs)
    if node_choices is not None and (not to_beat or _cost(context, assignment, node_choices) <= to_beat):
        return PlacementResult(node_choices, solution.proved, Method.SOLVER)
    if solution.proved and solution.gangs is None:
        return PlacementResult(best, True, Method.SOLVER)
    return PlacementResult(best, False, Method.GREEDY)


def place_by_kernels(context: DecisionContext, assignment: FlavorAssignment) -> PlacementResult:
    """Return the best placement that is found without the solver.

    The kernels know only a part of the constraints between pods. An answer that breaks the rest still gives a
    lower bound, and a region in which to place the pods one by one.
    """
    found, constraints = _place_gangs(context, assignment), assignment.constraints
    relaxed = found.node_choices
    if not constraints:
        return found if found.proved or relaxed is not None else _place_together(context, assignment)
    if found.proved if relaxed is None else assignment.meets_constraints(context, relaxed):
        return found
    node_choices = place_one_by_one(context, assignment, constraints, relaxed)
    if node_choices is None:
        return PlacementResult(None, False)
    cost = _cost(context, assignment, node_choices)
    is_least = found.proved and relaxed is not None and cost <= _cost(context, assignment, relaxed)
    return PlacementResult(node_choices, is_least or not any(cost))


def _place_gangs(context: DecisionContext, assignment: FlavorAssignment) -> PlacementResult:
    """Return the best placement that the kernels find.

    Several gangs are placed one after another. The result is proved if it costs no more than their lower
    bounds when each is placed alone.
    """
    _spend_steps(context, assignment)
    if len(assignment.gangs) == 1:
        node_choice, proved = assignment.gangs[0].place(context)
        return PlacementResult(None if node_choice is None else [node_choice], proved)
    bounds = []
    for gang in assignment.gangs:
        if (bound := gang.lower_bound(context)) is None:
            return PlacementResult(None, True)
        bounds.append(bound)
    least, found = _combined_bound(bounds), []
    for direction in (1, -1):
        if (node_choices := _place_in_turn(context, assignment, direction)) is not None:
            if _cost(context, assignment, node_choices) <= least:
                return PlacementResult(node_choices, True)
            found.append(node_choices)
    return PlacementResult(min(found, key=lambda each: _cost(context, assignment, each), default=None), False)


def _place_together(context: DecisionContext, assignment: FlavorAssignment) -> PlacementResult:
    """Settle whether unlike pods fit, once placing one kind after another has failed."""
    with suppress(OutOfSteps):
        for pods in unlike_pods(context, assignment.gangs):
            if (answers := pods.place(context)) is None:
                return PlacementResult(None, True)
            if (node_choices := read_answers(context, assignment, answers)) is not None:
                return PlacementResult(node_choices, not any(_cost(context, assignment, node_choices)))
    return PlacementResult(None, False)


def any_placement(context: DecisionContext, assignment: FlavorAssignment) -> PlacementResult:
    """Return a placement that the kernels find gang by gang, without checking how good it is."""
    if assignment.constraints:
        return place_by_kernels(context, assignment)
    if len(assignment.gangs) == 1:
        return _place_gangs(context, assignment)
    _spend_steps(context, assignment)
    forwards = _place_in_turn(context, assignment, 1)
    return PlacementResult(_place_in_turn(context, assignment, -1) if forwards is None else forwards, False)


def _spend_steps(context: DecisionContext, assignment: FlavorAssignment) -> None:
    """Charge the budget for one placement by the kernels."""
    one_pass = _STEPS_PER_PASS + _STEPS_PER_NODE * len(context.index.cluster.nodes)
    context.spend(assignment.passes * one_pass)


def build_placement(
    context: DecisionContext, assignment: FlavorAssignment, node_choices: NodeChoices
) -> Placement | None:
    """Return the Placement that a decision reports, or None if the pod constraints refuse these nodes."""
    draft, pod_sets = assignment.draft(context, node_choices), []
    order = bind_order(assignment.constraints, draft.pod_sets) if assignment.constraints else ()
    if order is None:
        return None
    for each in context.workload.pod_sets:
        pod_sets.append(draft.pod_sets[each.name] if each.count else PodSetPlacement(each.name, ()))
    return Placement(
        tuple(pod_sets),
        tuple(sorted(draft.deleted)),
        assignment.queue.name if assignment.queue else "",
        assignment.usage,
        order,
    )


def _place_in_turn(
    context: DecisionContext, assignment: FlavorAssignment, direction: int
) -> NodeChoices | None:
    """Place each gang in the room that the earlier ones leave. A `direction` of -1 reverses the order."""
    trial, node_choices = context.index.trial_gangs, []
    try:
        for gang in assignment.gangs[::direction]:
            node_choice, _ = gang.place(context)
            if node_choice is None:
                return None
            gang.occupy(trial, node_choice)
            node_choices.append(node_choice)
    finally:
        context.index.fleet.vacate(trial)
    return node_choices[::direction]


def _cost(
    context: DecisionContext, assignment: FlavorAssignment, node_choices: NodeChoices
) -> tuple[int, ...]:
    return total_cost(
        [
            gang.cost(context, node_choice)
            for gang, node_choice in zip(assignment.gangs, node_choices, strict=True)
        ]
    )


def _combined_bound(bounds: Sequence[PlacementCost]) -> tuple[int, ...]:
    """Return a lower bound on the total cost of gangs with these bounds.

    Gangs can share a deleted Slice, a broken cube or a block, so those take the maximum instead of the sum.
    After the first of them that is above zero, the gangs' bounds say nothing about the later ones.
    """
    on_slices = [bound for bound in bounds if bound.blocks]
    deleted = max((len(bound.deleted_slices) for bound in on_slices), default=0)
    broken = max((len(bound.broken_cubes) for bound in on_slices), default=0)
    blocks = max((len(bound.blocks) for bound in on_slices), default=0)
    if len(on_slices) > 1 and (deleted or broken):
        broken, blocks = 0 if deleted else broken, 1
    spans = map(sum, zip_longest(*(bound.spans for bound in bounds), fillvalue=0))
    return (*total_cost(on_slices)[:2], deleted, broken, blocks, *spans)
