"""Runs the kernels' branch and bound on one relaxation, in the passes that Kueue's rules call for."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from slicewright.core.placement.gang import Relaxation
from slicewright.core.preemption.context import Costs, PreemptionContext
from slicewright.core.preemption.fair_sharing import FairShareCheck
from slicewright.core.quota.shares import Share
from slicewright.model import Protection

_STEPS_PER_SURVEY = 10
_MAX_RANGES = 128
_MAX_HALVINGS = 12
_BRANCHES_BEFORE_HALVING = 4


class Cheapest(NamedTuple):
    victims: list[int] | None
    """Permitted, and enough for the relaxation."""
    open_bound: Costs | None
    """A lower bound on the sets that there was no time for; None if the search is complete."""


class _Range(NamedTuple):
    bound: Costs
    halvings: int
    low: Share
    high: Share


def cheapest(preemption: PreemptionContext, relaxation: Relaxation, forced: Sequence[int]) -> Cheapest:
    """Among the sets that include `forced`."""
    context, search, steps = preemption.context, preemption.index.search, preemption.context.steps
    relaxation(context)
    search.start(steps)
    if preemption.fair_share_check:
        bounds = [_fair_passes(preemption, forced)]
    else:
        bounds = [search.run(forced=forced)]
        if preemption.candidates.any_forbids_borrowing:
            bounds.append(search.run(within_nominal=True, forced=forced))
    context.spend(steps - max(0, search.work) + len(preemption.index.cluster.nodes) * _STEPS_PER_SURVEY)
    left_open = [bound[: len(preemption.tiers)] for bound in bounds if bound is not None]
    return Cheapest(search.victims(), min(left_open, default=None))


def _fair_passes(preemption: PreemptionContext, forced: Sequence[int]) -> Costs | None:
    """Any set that spares the preemptor's own queue is cheaper, and its share then tells what others keep."""
    search, fair_share_check = preemption.index.search, preemption.fair_share_check
    assert fair_share_check
    standings = [(holder, preemption.standing(holder)) for holder in preemption.candidates.all_holders()]
    own = [(holder, each) for holder, each in standings if each.protection == Protection.OWN_QUEUE]
    free = [holder for holder, each in own if each.tier == len(preemption.tiers)]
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
        preemption,
        fair_share_check,
        forced,
        fair_share_check.share_without([holder for holder, _ in own]),
        fair_share_check.share_without([]),
    )


def _by_final_share(
    preemption: PreemptionContext,
    fair_share_check: FairShareCheck,
    forced: Sequence[int],
    lowest: Share,
    highest: Share,
) -> Costs | None:
    """The more of its own a queue gives up, the more it may take from others, which no one bound captures.

    Within a range of final shares both are bounded. Ranges that a short search does not settle are halved.
    """
    search = preemption.index.search
    ranges = [_Range((0,) * len(preemption.tiers), 0, lowest, highest)]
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
            heappush(ranges, _Range(max(known, bound), depth + 1, middle, high))
            heappush(ranges, _Range(max(known, bound), depth + 1, low, middle))
    return ranges[0].bound if ranges else None
