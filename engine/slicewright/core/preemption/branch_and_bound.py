"""Runs the kernels' branch and bound on one relaxation, in the passes that Kueue's rules call for."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from slicewright.core.placement.gang import Relaxation
from slicewright.core.preemption.context import Contest, Costs
from slicewright.core.preemption.fair_sharing import Referee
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


def cheapest(contest: Contest, relaxation: Relaxation, forced: Sequence[int]) -> Cheapest:
    """Among the sets that include `forced`."""
    question, search, steps = contest.question, contest.index.search, contest.question.steps
    relaxation(question)
    search.start(steps)
    if contest.referee:
        bounds = [_fair_passes(contest, forced)]
    else:
        bounds = [search.run(forced=forced)]
        if contest.candidates.any_forbids_borrowing:
            bounds.append(search.run(within_nominal=True, forced=forced))
    question.spend(steps - max(0, search.work) + len(contest.index.cluster.nodes) * _STEPS_PER_SURVEY)
    left_open = [bound[: len(contest.tiers)] for bound in bounds if bound is not None]
    return Cheapest(search.victims(), min(left_open, default=None))


def _fair_passes(contest: Contest, forced: Sequence[int]) -> Costs | None:
    """Any set that spares the preemptor's own queue is cheaper, and its share then tells what others keep."""
    search, referee = contest.index.search, contest.referee
    assert referee
    standings = [(tenant, contest.standing(tenant)) for tenant in contest.candidates.all_tenants()]
    own = [(tenant, each) for tenant, each in standings if each.protection == Protection.OWN_QUEUE]
    free = [tenant for tenant, each in own if each.tier == len(contest.tiers)]
    highest = referee.share_without(free)
    bound = search.run(spare_own_queue=True, forced=forced, floors=referee.floors(highest), referee=referee)
    if bound is not None or search.victims() is not None or len(free) == len(own):
        return bound
    return _by_final_share(
        contest,
        referee,
        forced,
        referee.share_without([tenant for tenant, _ in own]),
        referee.share_without([]),
    )


def _by_final_share(
    contest: Contest, referee: Referee, forced: Sequence[int], lowest: Share, highest: Share
) -> Costs | None:
    """The more of its own a queue gives up, the more it may take from others, which no one bound captures.

    Within a range of final shares both are bounded. Ranges that a short search does not settle are halved.
    """
    search = contest.index.search
    ranges = [_Range((0,) * len(contest.tiers), 0, lowest, highest)]
    for _ in range(_MAX_RANGES):
        if not ranges or search.work <= 0:
            break
        known, depth, low, high = heappop(ranges)
        ceilings = referee.ceilings(high)
        is_narrow = depth == _MAX_HALVINGS or ceilings == referee.ceilings(low)
        bound = search.run(
            forced=forced,
            floors=referee.floors(low),
            ceilings=ceilings,
            branches=search.work if is_narrow else _BRANCHES_BEFORE_HALVING,
            referee=referee,
        )
        if bound is not None and is_narrow:
            return min([max(known, bound), *(each.bound for each in ranges)])
        if bound is not None:
            middle = (high[0], (low[1] + high[1]) / 2)
            heappush(ranges, _Range(max(known, bound), depth + 1, middle, high))
            heappush(ranges, _Range(max(known, bound), depth + 1, low, middle))
    return ranges[0].bound if ranges else None
