"""The search for the cheapest permitted victims.

The kernels go first. If their answer is not proved, Kueue's greedy order gives a fallback and the solver
tries to improve on it.
"""

from slicewright.core.preemption.best_victims import BestVictims
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.preemption.greedy import greedy_victims
from slicewright.core.preemption.strategies import by_kernels, by_solver
from slicewright.model import Method


def find_victims(context: PreemptionContext) -> BestVictims:
    """Return the cheapest victims found within the budget.

    The context must have candidates, and the workload must be unable to start without evicting some.
    """
    decision, best = context.decision, BestVictims(context)
    is_greedy = context.index.policy.victim_order == "greedy"
    if decision.kernels and not is_greedy and by_kernels(context, best):
        return best
    greedy_first = decision.kernels and best.victims is None
    if greedy_first:
        _by_greedy(context, best)
    if is_greedy and decision.kernels:
        return best
    if not best.is_proved:
        by_solver(context, best)
    if decision.kernels and not greedy_first:
        _by_greedy(context, best)  # So that an unproved answer is never worse than Kueue's.
    best.trim()
    return best


def _by_greedy(context: PreemptionContext, best: BestVictims) -> None:
    if not best.is_proved and (victims := greedy_victims(context)) is not None:
        best.offer(victims, Method.GREEDY)
