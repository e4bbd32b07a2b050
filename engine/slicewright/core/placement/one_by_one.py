"""A heuristic that places pods one at a time, each where its affinity and spread accept it then."""

import numpy as np

from slicewright.core.constraints.arrivals import Arrivals
from slicewright.core.constraints.check import rules_in_turn
from slicewright.core.constraints.state import Constraints
from slicewright.core.index.node_labels import Numbers
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavor_options import FlavorAssignment
from slicewright.core.placement.identical_pods import IdenticalPods
from slicewright.core.placement.node_gang import NodeGang
from slicewright.core.placement.solver_problem import NodeChoices, read_answers
from slicewright.core.solver.problem import NodeAnswer

_STEPS_PER_POD = 8000
_STEPS_PER_NODE = 6


def place_one_by_one(
    context: DecisionContext, assignment: FlavorAssignment, constraints: Constraints, near: NodeChoices | None
) -> NodeChoices | None:
    """Return a placement that meets the constraints, or None if none was found.

    Each gang stays in the domain of its required level that it has in `near`.
    """
    gangs = [gang for gang in assignment.gangs if isinstance(gang, NodeGang)]
    if len(gangs) < len(assignment.gangs) or any(
        each.steps[0] > 1 for gang in gangs for each in gang.members
    ):
        return None
    within = {}
    for position, gang in enumerate(gangs):
        tree, level = gang.members[0].tree, gang.levels.required
        rows = (
            tree.rows_in(tree.domains_of(gang.rows(near[position])[:1], level), level) if near else tree.rows
        )
        within.update(dict.fromkeys(gang.members, rows))
    taken = _take_nodes(context, constraints, within)
    if taken is None:
        # The budget may end between finding the victims and placing the pods in their room again.
        return read_answers(context, assignment, context.last_one_by_one.get(assignment.key))
    answers = [NodeAnswer(tuple([tuple(taken[each].items()) for each in gang.members])) for gang in gangs]
    if (node_choices := read_answers(context, assignment, answers)) is not None:
        context.last_one_by_one[assignment.key] = answers
    return node_choices


def _take_nodes(
    context: DecisionContext, constraints: Constraints, within: dict[IdenticalPods, Numbers]
) -> dict[IdenticalPods, dict[str, int]] | None:
    fleet, trial, arrivals = (
        context.index.fleet,
        context.index.trial_members,
        Arrivals(rules_in_turn(constraints)),
    )
    taken: dict[IdenticalPods, dict[str, int]] = {member: {} for member in within}
    left = {member: member.count for member in within}
    try:
        while left:
            # A member that is refused now may be accepted once others have arrived.
            found = next(
                filter(None, (_best_row(context, arrivals, each, within[each]) for each in left)), None
            )
            if found is None or context.is_far_over_budget:
                return None
            member, row = found
            member.occupy(trial, [(row, 1)])
            arrivals.add(next(iter(member.classes)), row, 1)
            name = fleet.nodes.names[row]
            taken[member][name] = taken[member].get(name, 0) + 1
            left[member] -= 1
            if not left[member]:
                del left[member]
    finally:
        fleet.vacate(trial)
    return taken


def _best_row(
    context: DecisionContext, arrivals: Arrivals, member: IdenticalPods, rows: Numbers
) -> tuple[IdenticalPods, int] | None:
    context.spend(_STEPS_PER_POD + _STEPS_PER_NODE * len(context.index.cluster.nodes))
    rooms = member.fleet.hosts.rooms(member.pod)
    rows = rows[(member.refusals[rows] == 0) & (rooms[rows] > 0)]
    allowed, score = arrivals.judge(next(iter(member.classes)), rows)
    if not allowed.any():
        return None
    rows = rows[allowed & (score == score[allowed].min())]
    return member, int(rows[np.argmin(rooms[rows])])
