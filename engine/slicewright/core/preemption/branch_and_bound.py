"""The kernels' branch-and-bound victim search for one relaxation, in the passes that Kueue's rules need."""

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
    """The cheapest victims found, and a bound on what was left unsearched."""

    victims: list[int] | None
    """A permitted set that makes room for the relaxation, or None if none was found."""
    open_bound: TierCosts | None
    """A lower bound on the cost of the sets that were not searched; None if the search is complete."""


class _ShareRange(NamedTuple):
    """A range of the preemptor's final share, with a lower bound on the cost of the victims in it."""

    bound: TierCosts
    halvings: int
    low: Share
    high: Share


def cheapest_victims(
    context: PreemptionContext, relaxation: Relaxation, forced: Sequence[int]
) -> SearchResult:
    """Return the cheapest permitted victims that include `forced` and make room for the relaxation."""
    decision, search, steps = context.decision, context.index.search, context.decision.steps
    assignment = context.assignment
    with assignment.choosing_among(context.candidates.all_holders() if assignment.constraints else ()):
        relaxation(decision)
        search.start(steps)
        if context.fair_share_check:
            bounds = [_fair_passes(context, forced)]
        else:
            bounds = [search.run(forced=forced)]
            if context.candidates.any_forbids_borrowing:
                bounds.append(search.run(within_nominal=True, forced=forced))
    decision.spend(
        steps - max(0, search.steps_left) + len(context.index.cluster.nodes) * _SETUP_STEPS_PER_NODE
    )
    left_open = [bound[: len(context.tiers)] for bound in bounds if bound is not None]
    return SearchResult(search.victims(), min(left_open, default=None))


def _fair_passes(context: PreemptionContext, forced: Sequence[int]) -> TierCosts | None:
    """Search under fair sharing, and return a lower bound on what was left unsearched.

    The first pass spares the preemptor's own queue, because any such set is cheaper. The preemptor's final
    share is then known, and it determines how much the other queues keep.
    """
    search, fair_share_check = context.index.search, context.fair_share_check
    assert fair_share_check
    infos = [(holder, context.candidate_info(holder)) for holder in context.candidates.all_holders()]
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
    """Search the sets that include victims of the preemptor's own queue, by ranges of its final share.

    The more of its own a queue evicts, the more it may take from others, and no single bound captures that.
    Within a range of final shares, both amounts are bounded. A range that a short search does not settle is
    split in half.
    """
    search = context.index.search
    ranges = [_ShareRange((0,) * len(context.tiers), 0, lowest, highest)]
    for _ in range(_MAX_RANGES):
        if not ranges or search.steps_left <= 0:
            break
        known, depth, low, high = heappop(ranges)
        ceilings = fair_share_check.ceilings(high)
        is_narrow = depth == _MAX_HALVINGS or ceilings == fair_share_check.ceilings(low)
        bound = search.run(
            forced=forced,
            floors=fair_share_check.floors(low),
            ceilings=ceilings,
            branches=search.steps_left if is_narrow else _BRANCHES_BEFORE_HALVING,
            fair_share_check=fair_share_check,
        )
        if bound is not None and is_narrow:
            return min([max(known, bound), *(each.bound for each in ranges)])
        if bound is not None:
            middle = (high[0], (low[1] + high[1]) / 2)
            heappush(ranges, _ShareRange(max(known, bound), depth + 1, middle, high))
            heappush(ranges, _ShareRange(max(known, bound), depth + 1, low, middle))
    return ranges[0].bound if ranges else None
