"""The search for the cheapest permitted victims.

The kernels go first. If their answer is not proved, Kueue's greedy order gives a fallback and the solver
tries to improve on it.
"""

from collections.abc import Iterable
from itertools import chain

from slicewright.core.placement.constrained_levels import spread_in_two_steps
from slicewright.core.placement.gang import Relaxation
from slicewright.core.placement.node_gang import NodeGang, joint_relaxations
from slicewright.core.placement.search import PlacementResult, place, place_by_kernels
from slicewright.core.placement.solver_problem import NodeChoices, read_answers
from slicewright.core.preemption.branch_and_bound import cheapest_victims
from slicewright.core.preemption.context import PreemptionContext, TierCosts
from slicewright.core.preemption.greedy import greedy_victims, without_unneeded
from slicewright.core.preemption.solver_problem import victim_problem
from slicewright.model import Bound, Method, Protection, Tier


class BestVictims:
    """The cheapest set of victims found so far, and a lower bound on the cost of every other set."""

    def __init__(self, context: PreemptionContext) -> None:
        self._context = context
        self.victims: list[int] | None = None
        self.placement = PlacementResult(None, False)
        """A placement in the room that the victims leave."""
        self.method = Method.KERNEL
        self._may_have_unneeded = False
        self.costs: TierCosts | None = None
        self.lower_bound: TierCosts | None = (0,) * len(context.tiers)
        """No permitted set costs less than this. It is None once it is proved that there is no such set."""

    @property
    def is_proved(self) -> bool:
        if self._may_have_unneeded:
            return False
        return self.lower_bound is None or (self.costs is not None and self.costs <= self.lower_bound)

    def offer(self, victims: list[int], method: Method, node_choices: NodeChoices | None = None) -> None:
        """Keep a permitted set if it is the cheapest so far and leaves room."""
        context, costs = self._context, self._context.costs(victims)
        if self.costs is not None and costs >= self.costs:
            return
        with context.index.fleet.holders.assumed_gone(victims):
            found = (
                place_by_kernels(context.decision, context.assignment)
                if node_choices is None
                else PlacementResult(node_choices, False)
            )
        if found.node_choices is not None:
            self.victims, self.placement, self.method, self.costs = victims, found, method, costs

    def raise_bound(self, lower_bound: TierCosts | None) -> None:
        self.lower_bound = (
            None if lower_bound is None or self.lower_bound is None else max(self.lower_bound, lower_bound)
        )

    def trim(self) -> None:
        """Drop the victims that are not needed."""
        if self.is_proved and all(map(self._context.cost, self.victims or ())):
            return
        if self.victims and len(fewer := without_unneeded(self._context, self.victims)) < len(self.victims):
            self.costs = None
            self.offer(fewer, self.method)
        for holder in [each for each in self.victims or () if not self._context.cost(each)]:
            if self._context.decision.is_far_over_budget:
                self._may_have_unneeded = True
                return
            self._try_without(holder)

    def _try_without(self, holder: int) -> None:
        """Drop a victim that costs nothing, if the workload fits without it.

        A proof about cost says nothing about such a victim, and it may take the solver to find a placement
        without it.
        """
        context, rest = self._context, [each for each in self.victims or () if each != holder]
        if context.allows(rest):
            names = [context.index.holder_index.workload_of[each].name for each in rest]
            with context.index.fleet.holders.assumed_gone(rest):
                found = place(context.decision, context.assignment, ("after", *sorted(names)))
            if found.node_choices is not None:
                self.victims, self.placement = rest, found
            elif not found.proved:
                self._may_have_unneeded = True

    def bound(self) -> Bound:
        """Return the lower bound to report, for the most protected tier that has a victim."""
        top = next((tier for tier, cost in enumerate(self.costs or ()) if cost), None)
        if top is None or self.lower_bound is None:
            return Bound(Tier(Protection.FREE, 0), 0)
        return Bound(self._context.tier(top), self.lower_bound[top])


def find_victims(context: PreemptionContext) -> BestVictims:
    """Return the cheapest victims found within the budget.

    The context must have candidates, and the workload must be unable to start without evicting some.
    """
    decision, best = context.decision, BestVictims(context)
    is_greedy = context.index.policy.victim_order == "greedy"
    if decision.kernels and not is_greedy:
        if _by_kernels(context, best):
            return best
        if len(context.assignment.gangs) > 1:
            _gang_by_gang(context, best)
        elif context.assignment.constraints and not best.is_proved:
            _every_domain_first(context, best)
    greedy_first = decision.kernels and best.victims is None
    if greedy_first:
        _by_greedy(context, best)
    if is_greedy and decision.kernels:
        return best
    if not best.is_proved:
        _by_solver(context, best)
    if decision.kernels and not greedy_first:
        _by_greedy(context, best)  # So that an unproved answer is never worse than Kueue's.
    best.trim()
    return best


def _by_greedy(context: PreemptionContext, best: BestVictims) -> None:
    if not best.is_proved and (victims := greedy_victims(context)) is not None:
        best.offer(victims, Method.GREEDY)


def _by_kernels(context: PreemptionContext, best: BestVictims) -> bool:
    """Search each relaxation with the kernels, and return whether that settles the answer.

    The cheapest victims for a relaxation give a lower bound. They are the answer if all the gangs fit in the
    room that they leave.
    """
    gangs = context.assignment.gangs
    relaxations: Iterable[Relaxation] = [each for gang in gangs for each in gang.relaxations]
    if len(gangs) > 1 and context.assignment.constraints:
        relaxations = chain(joint_relaxations(gangs), relaxations)
    for relaxation in relaxations:
        victims, open_bound = cheapest_victims(context, relaxation, context.forced)
        bounds = [] if open_bound is None else [open_bound]
        if victims is not None:
            bounds.append(context.costs(victims, as_kernels_count=True))
            best.offer(victims, Method.KERNEL)
        best.raise_bound(min(bounds, default=None))
        if best.is_proved:
            return open_bound is None and (best.victims is victims or best.victims is None)
        if context.decision.is_over_budget:
            return False
    return False


def _gang_by_gang(context: PreemptionContext, best: BestVictims) -> None:
    """Offer a set built gang by gang: each adds its cheapest victims, with the earlier gangs placed."""
    decision, fleet, trial = context.decision, context.index.fleet, context.index.trial_gangs
    victims, node_choices = context.forced, []
    try:
        for gang in context.assignment.gangs:
            more, _ = cheapest_victims(context, gang.relaxations[0], victims)
            with fleet.holders.assumed_gone(more or ()):
                node_choice, _ = gang.place(decision)
            if more is None or node_choice is None or decision.is_far_over_budget:
                return
            victims = more
            gang.occupy(trial, node_choice)
            node_choices.append(node_choice)
    finally:
        fleet.vacate(trial)
    with fleet.holders.assumed_gone(victims):
        is_valid = context.assignment.meets_constraints(decision, node_choices)
    best.offer(victims, Method.KERNEL, node_choices if is_valid else None)


def _every_domain_first(context: PreemptionContext, best: BestVictims) -> None:
    """Offer a set for pods that spread: the cheapest room for each domain's share, and then for the rest."""
    (gang,) = context.assignment.gangs
    steps = spread_in_two_steps(gang.members[0]) if isinstance(gang, NodeGang) and not gang.group else None
    if steps is None or context.decision.is_over_budget:
        return
    victims, open_bound = cheapest_victims(context, steps[0].load_relaxation, context.forced)
    bounds = [] if open_bound is None else [open_bound]
    if victims is not None:
        bounds.append(context.costs(victims, as_kernels_count=True))
        if (more := cheapest_victims(context, steps[1].load_relaxation, victims).victims) is not None:
            best.offer(more, Method.KERNEL)
    best.raise_bound(min(bounds, default=None))


def _by_solver(context: PreemptionContext, best: BestVictims) -> None:
    """Ask the solver for a cheaper set, and check its answer against the current cluster."""
    decision, holder_of = context.decision, context.index.holder_index.holder_of
    solution = decision.solve(lambda budget_ms: victim_problem(context, budget_ms, best.costs))
    victims = [holder_of[name] for name in solution.victims if name in holder_of]
    if solution.gangs is not None:
        if not all(map(context.candidates.describe, victims)) or not context.allows(victims):
            return
        with context.index.fleet.holders.assumed_gone(victims):
            node_choices = read_answers(decision, context.assignment, solution.gangs)
        if node_choices is None:
            return
        best.offer(victims, Method.SOLVER, node_choices)
    if solution.proved:
        best.method = Method.SOLVER
        best.raise_bound(best.costs)
    else:
        best.raise_bound((*solution.bound, *[0] * len(context.tiers))[: len(context.tiers)])
