"""The search for the cheapest permitted victims.

Kueue's greedy answer comes first, whatever the budget. The kernels then look for a cheaper one and for a
proof, and the solver takes what they cannot prove.
"""

from slicewright.core.preemption.best_victims import BestVictims
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.preemption.greedy import greedy_answer
from slicewright.core.preemption.strategies import by_kernels, by_solver
from slicewright.model import Method


def find_victims(context: PreemptionContext) -> BestVictims:
    """Return the cheapest victims found within the budget.

    The context must have candidates, and the workload must be unable to start without evicting some.
    """
    kernels, first = context.decision.kernels, greedy_answer(context)
    if context.tests_shares:
        context.limit_shares(first.taken)
    best = BestVictims(context)
    if not context.has_candidates:
        best.raise_bound(None)
        return best
    if kernels:
        # Kueue's order has not judged the forced victims.
        if first.victims is not None and (not context.forced or context.allows(first.victims)):
            best.offer(first.victims, Method.GREEDY, first.placement)
        if context.index.policy.victim_order == "greedy" or by_kernels(context, best):
            return best
    if not best.is_proved:
        by_solver(context, best)
    best.trim()
    return best
