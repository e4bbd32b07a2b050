"""The ways to find cheaper victims and to prove them cheapest: the kernels, and the solver."""

from collections.abc import Iterator
from operator import itemgetter
from sys import maxsize

from slicewright.core.placement.constrained_levels import spread_in_two_steps
from slicewright.core.placement.gang import Relaxation
from slicewright.core.placement.node_gang import NodeGang, joint_relaxations
from slicewright.core.placement.pod_mixes import unlike_pods
from slicewright.core.placement.search import PlacementResult
from slicewright.core.placement.solver_problem import read_answers
from slicewright.core.preemption.best_victims import BestVictims
from slicewright.core.preemption.branch_and_bound import cheapest_victims
from slicewright.core.preemption.context import PreemptionContext, TierCosts
from slicewright.core.preemption.solver_problem import victim_problem
from slicewright.model import Method

_FIRST_TURN = 0.015


def by_kernels(context: PreemptionContext, best: BestVictims) -> bool:
    """Improve `best` without the solver, and return whether that settles the answer."""
    if context.decision.is_far_over_budget:
        return False
    if _by_relaxations(context, best):
        return True
    if best.is_proved or context.decision.is_over_budget:
        return False
    if len(context.assignment.gangs) > 1:
        _gang_by_gang(context, best)
    elif context.assignment.constraints:
        _every_domain_first(context, best)
    return False


def _by_relaxations(context: PreemptionContext, best: BestVictims) -> bool:
    """Search each relaxation with the kernels, and return whether that settles the answer.

    The cheapest victims for a relaxation give a lower bound. They are the answer if all the gangs fit in the
    room that they leave.
    """
    assignment, unfinished = context.assignment, list[tuple[TierCosts, TierCosts, Relaxation]]()
    has_several = len(assignment.gangs) > 1 or len(assignment.gangs[0].relaxations) > 1

    def turns() -> Iterator[tuple[Relaxation, float]]:
        """Give each a short turn first, so that a hard one cannot use up the time of one that matters."""
        yield from ((each, _FIRST_TURN if has_several else 1) for each in _relaxations(context))
        for _, highest_bound, each in sorted(unfinished, key=itemgetter(0), reverse=True):
            if best.lower_bound is not None and highest_bound > best.lower_bound:
                yield each, 1

    for relaxation, share in turns():
        victims, open_bound = cheapest_victims(context, relaxation, context.forced, best.victims, share)
        bounds = [] if open_bound is None else [open_bound]
        if victims is not None:
            bounds.append(context.costs(victims, as_kernels_count=True))
            best.offer(victims, Method.KERNEL)
        best.raise_bound(min(bounds, default=None))
        if best.is_proved:
            return open_bound is None and (best.victims is victims or best.victims is None)
        if context.decision.is_over_budget:
            return False
        if open_bound is not None and share < 1:
            unfinished.append((open_bound, bounds[1] if victims is not None else (maxsize,), relaxation))
    return False


def _relaxations(context: PreemptionContext) -> Iterator[Relaxation]:
    """Yield the relaxations, first those that settle most for the least work."""
    gangs = context.assignment.gangs
    if len(gangs) > 1 and context.assignment.constraints:
        yield from joint_relaxations(gangs)
    yield from (gang.relaxations[0] for gang in gangs)
    yield from (pods.load_relaxation for pods in unlike_pods(context.decision, gangs))
    yield from (each for gang in gangs for each in gang.relaxations[1:])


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
    best.offer(victims, Method.KERNEL, PlacementResult(node_choices, False) if is_valid else None)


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


def by_solver(context: PreemptionContext, best: BestVictims) -> None:
    """Ask the solver for a cheaper set, and check its answer against the current cluster."""
    decision, holder_of = context.decision, context.index.holder_index.holder_of
    solution = decision.solve(lambda: victim_problem(context, best.costs))
    victims = [holder_of[name] for name in solution.victims if name in holder_of]
    if solution.gangs is not None:
        if not all(map(context.candidates.describe, victims)) or not context.allows(victims):
            return
        with context.index.fleet.holders.assumed_gone(victims):
            node_choices = read_answers(decision, context.assignment, solution.gangs)
        if node_choices is None:
            return
        best.offer(victims, Method.SOLVER, PlacementResult(node_choices, False))
    if solution.proved:
        best.method = Method.SOLVER
        best.raise_bound(best.costs)
    else:
        best.raise_bound((*solution.bound, *[0] * len(context.tiers))[: len(context.tiers)])
