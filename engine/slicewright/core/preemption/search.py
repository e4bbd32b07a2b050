"""The search for the cheapest permitted victims.

Kueue's greedy answer comes first, whatever the budget. The kernels then look for a cheaper one and for a
proof, and the solver takes what they cannot prove.
"""

from slicewright.core.preemption.best_victims import BestVictims
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.preemption.greedy import GreedyAnswer, greedy_answer
from slicewright.core.preemption.strategies import by_kernels, by_solver
from slicewright.model import Method


def find_victims(context: PreemptionContext) -> BestVictims:
    """Return the cheapest victims found within the budget.

    The context must have candidates, and the workload must be unable to start without evicting some.
    """
    kernels, is_greedy = context.decision.kernels, context.index.policy.victim_order == "greedy"
    # Kueue knows no pod constraints. To meet them its way takes many slow placements, so that is put off.
    is_put_off = bool(context.assignment.constraints) and not (is_greedy or context.tests_shares)
    first = greedy_answer(context, with_placements=not is_put_off)
    if context.tests_shares:
        context.limit_shares(first.taken)
    best = BestVictims(context)
    if not context.has_candidates:
        best.raise_bound(None)
        return best
    if kernels:
        _offer(context, best, first)
        if is_greedy or by_kernels(context, best):
            return best
        if is_put_off and best.victims is None and not best.is_proved:
            _offer(context, best, greedy_answer(context))
    if not best.is_proved:
        by_solver(context, best)
    best.trim()
    return best


def _offer(context: PreemptionContext, best: BestVictims, answer: GreedyAnswer) -> None:
    # Kueue's order has not judged the forced victims.
    if answer.victims is not None and (not context.forced or context.allows(answer.victims)):
        best.offer(answer.victims, Method.GREEDY, answer.placement)
