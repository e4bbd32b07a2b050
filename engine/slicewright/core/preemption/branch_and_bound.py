"""The kernels' branch-and-bound victim search for one relaxation, in the passes that Kueue's rules need."""

from collections.abc import Sequence
from typing import NamedTuple

from slicewright.core.placement.gang import Relaxation
from slicewright.core.preemption.context import PreemptionContext, TierCosts

_SETUP_STEPS_PER_NODE = 10


class SearchResult(NamedTuple):
    """The cheapest victims found, and a bound on what was left unsearched."""

    victims: list[int] | None
    """A permitted set that makes room for the relaxation, or None if none was found."""
    open_bound: TierCosts | None
    """A lower bound on the cost of the sets that were not searched; None if the search is complete."""


def cheapest_victims(
    context: PreemptionContext,
    relaxation: Relaxation,
    forced: Sequence[int],
    known: list[int] | None = None,
    share: float = 1,
) -> SearchResult:
    """Return the cheapest permitted victims that include `forced` and make room for the relaxation.

    Sets that cost more than the `known` victims are left out. The search gets this `share` of the usual
    steps.
    """
    decision, search, assignment = context.decision, context.index.search, context.assignment
    left_open = []
    with assignment.choosing_among(context.candidates.all_holders() if assignment.constraints else ()):
        if relaxation is not context.laid_out:
            relaxation(decision, context.index.sites)
        context.laid_out = None
        decision.spend(len(context.index.cluster.nodes) * _SETUP_STEPS_PER_NODE)
        search.start(known)
        for within_nominal in (False, True) if context.candidates.any_forbids_borrowing else (False,):
            steps = max(decision.least_steps, int(share * decision.search_steps(context.candidates.count)))
            bound = search.run(steps, decision.search_seconds, within_nominal=within_nominal, forced=forced)
            if bound is not None:
                left_open.append(bound[: len(context.tiers)])
            decision.spend(steps - max(0, search.steps_left))
    return SearchResult(search.victims(), min(left_open, default=None))
