"""Runs the kernels' branch and bound on one relaxation, in the passes that Kueue's rules call for."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from slicewright.core.placement.gang import Relaxation
from slicewright.core.preemption.context import PreemptionContext, TierCosts
from slicewright.core.preemption.fair_sharing import FairShareCheck
from slicewright.core.quota.shares import Share
from slicewright.model import Protection

_SETUP_STEPS_PER_NODE = 10
_MAX_RANGES = 128
_MAX_HALVINGS = 12
_BRANCHES_BEFORE_HALVING = 4


class SearchResult(NamedTuple):
    victims: list[int] | None
    """Permitted, and enough for the relaxation."""
    open_bound: TierCosts | None
    """A lower bound on the sets that there was no time for; None if the search is complete."""


class _ShareRange(NamedTuple):
    bound: TierCosts
    halvings: int
    low: Share
    high: Share


def cheapest(context: PreemptionContext, relaxation: Relaxation, forced: Sequence[int]) -> SearchResult:
    """Among the sets that include `forced`."""
    decision, search, steps = context.decision, context.index.search, context.decision.steps
    relaxation(decision)
    search.start(steps)
    if context.fair_share_check:
        bounds = [_fair_passes(context, forced)]
    else:
        bounds = [search.run(forced=forced)]
        if context.candidates.any_forbids_borrowing:
            bounds.append(search.run(within_nominal=True, forced=forced))
    decision.spend(steps - max(0, search.work) + len(context.index.cluster.nodes) * _SETUP_STEPS_PER_NODE)
    left_open = [bound[: len(context.tiers)] for bound in bounds if bound is not None]
    return SearchResult(search.victims(), min(left_open, default=None))


def _fair_passes(context: PreemptionContext, forced: Sequence[int]) -> TierCosts | None:
    """Any set that spares the preemptor's own queue is cheaper, and its share then tells what others keep."""
    search, fair_share_check = context.index.search, context.fair_share_check
    assert fair_share_check
    infos = [(holder, context.standing(holder)) for holder in context.candidates.all_holders()]
    own = [(holder, each) for holder, each in infos if each.protection == Protection.OWN_QUEUE]
    free = [holder for holder, each in own if each.tier == len(context.tiers)]
    highest = fair_share_check.share_without(free)
    bound = search.run(
        spare_own_queue=True,
        forced=forced,
        floors=fair_share_check.floors(highest),
        fair_share_check=fair_share_check,
    )
    if bound is not None or search.victims() is not None or len(free) == len(own):
        return bound
    return _by_final_share(
        context,
        fair_share_check,
        forced,
        fair_share_check.share_without([holder for holder, _ in own]),
        fair_share_check.share_without([]),
    )


def _by_final_share(
    context: PreemptionContext,
    fair_share_check: FairShareCheck,
    forced: Sequence[int],
    lowest: Share,
    highest: Share,
) -> TierCosts | None:
    """The more of its own a queue gives up, the more it may take from others, which no one bound captures.

    Within a range of final shares both are bounded. Ranges that a short search does not settle are halved.
    """
    search = context.index.search
    ranges = [_ShareRange((0,) * len(context.tiers), 0, lowest, highest)]
    for _ in range(_MAX_RANGES):
        if not ranges or search.work <= 0:
            break
        known, depth, low, high = heappop(ranges)
        ceilings = fair_share_check.ceilings(high)
        is_narrow = depth == _MAX_HALVINGS or ceilings == fair_share_check.ceilings(low)
        bound = search.run(
            forced=forced,
            floors=fair_share_check.floors(low),
            ceilings=ceilings,
            branches=search.work if is_narrow else _BRANCHES_BEFORE_HALVING,
            fair_share_check=fair_share_check,
        )
        if bound is not None and is_narrow:
            return min([max(known, bound), *(each.bound for each in ranges)])
        if bound is not None:
            middle = (high[0], (low[1] + high[1]) / 2)
            heappush(ranges, _ShareRange(max(known, bound), depth + 1, middle, high))
            heappush(ranges, _ShareRange(max(known, bound), depth + 1, low, middle))
    return ranges[0].bound if ranges else None
