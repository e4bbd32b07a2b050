"""A heuristic that places pods one at a time, each where its affinity and spread accept it then."""

import numpy as np

from slicewright.core.constraints.arrivals import Arrivals
from slicewright.core.constraints.check import rules_in_turn
from slicewright.core.constraints.rules import Spread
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
_STEPS_PER_OPEN_NODE = 3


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
    # An answer is of no use without the time to check it, which lets every pod arrive once more.
    check_steps = _STEPS_PER_POD * sum(member.count for member in within)
    if not context.has_time_for(2 * check_steps):
        return None
    fleet, trial = context.index.fleet, context.index.trial_members
    arrivals = Arrivals(rules_in_turn(constraints))
    taken: dict[IdenticalPods, dict[str, int]] = {member: {} for member in within}
    left = [_PodsLeft(context, constraints, member, rows) for member, rows in within.items()]
    try:
        while left:
            # A member that is refused now may be accepted once others have arrived.
            found = next(((each, row) for each in left if (row := each.best_row(arrivals)) is not None), None)
            if found is None or not context.has_time_for(check_steps):
                return None
            pods, row = found
            pods.member.occupy(trial, [(row, 1)])
            arrivals.add(pods.pod_class, row, 1)
            name = fleet.nodes.names[row]
            taken[pods.member][name] = taken[pods.member].get(name, 0) + 1
            pods.count -= 1
            if not pods.count:
                left.remove(pods)
            for each in left:
                each.recount(row)
    finally:
        fleet.vacate(trial)
    return taken


class _PodsLeft:
    """The pods of one member that have yet to be placed, and the nodes that are still open to them."""

    def __init__(
        self, context: DecisionContext, constraints: Constraints, member: IdenticalPods, rows: Numbers
    ) -> None:
        self._context, self.member, self.count = context, member, member.count
        self.pod_class = next(iter(member.classes))
        self._rooms, self._rows = member.fleet.hosts.rooms(member.pod), rows
        self._drop_refused()
        # What a spread refuses outright does not depend on the workload's own pods.
        self._only_spreads = all(isinstance(each, Spread) for each in constraints.rules_of[self.pod_class])

    def best_row(self, arrivals: Arrivals) -> int | None:
        self._context.spend(_STEPS_PER_POD + _STEPS_PER_OPEN_NODE * len(self._rows))
        if not self._only_spreads:
            self._drop_refused()
        allowed, score = arrivals.judge(self.pod_class, self._rows)
        if not allowed.any():
            return None
        rows = self._rows[allowed & (score == score[allowed].min())]
        return int(rows[np.argmin(self._rooms[rows])])

    def recount(self, row: int) -> None:
        self._rooms[row] = self.member.fleet.hosts.room(row, self.member.pod)
        if self._rooms[row] <= 0:
            self._rows = self._rows[self._rows != row]

    def _drop_refused(self) -> None:
        self._context.spend(_STEPS_PER_POD + _STEPS_PER_NODE * len(self._rooms))
        rows = self._rows
        self._rows = rows[(self.member.refusals[rows] == 0) & (self._rooms[rows] > 0)]
