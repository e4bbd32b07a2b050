"""The quota constraints on a set of victims, one function each. They can be added in any order."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from slicewright.core.solver.linear import ONE, ZERO, Linear, total
from slicewright.core.solver.problem import FairSharingRules, Problem, QuotaRules
from slicewright.core.solver.program import Program
from slicewright.core.solver.quota_expressions import QuotaExpressions, QuotaVariables

Ratio = tuple[Linear, int]
"""The (borrowed, lendable) amounts of one resource."""


def fit_quota(program: Program, problem: Problem, quota: QuotaVariables) -> None:
    """Require the request to fit in the quota that is available to the queue.

    This unrolls Kueue's recursion: what an account's unlent quota does not cover, its parent must.
    """
    for column, request in enumerate(quota.rules.request):
        wanted = ONE * request
        for index in quota.preemptor_ancestry if request > 0 else ():
            account, usage = quota.rules.accounts[index], quota.after.usage(index, column)
            limit = 0 if account.parent is None else account.borrowing_limit[column]
            if limit is not None:
                program.require(account.quota[column] + limit - usage - wanted)
            if account.parent is not None and (kept := account.kept[column]):
                wanted -= quota.after.above(index, column, kept) + kept - usage


def stay_within_nominal(program: Program, problem: Problem, quota: QuotaVariables) -> None:
    """Keep the preemptor's queue within its nominal quota if any victim forbids borrowing."""
    rules = quota.rules
    strict = [
        flag for each, flag in zip(problem.candidates, quota.evicted, strict=True) if each.forbids_borrowing
    ]
    if not strict:
        return
    within = program.flag()
    for flag in strict:
        program.require(within - flag)
    for column, request in enumerate(rules.request):
        if request > 0:
            nominal = rules.accounts[rules.queue].quota[column]
            program.require(nominal - request - quota.after.usage(rules.queue, column), within)


def choose_last_victims(program: Program, problem: Problem, quota: QuotaVariables) -> None:
    """Choose a last victim for each account that loses any.

    A cohort's last victim is also the last victim of the child that it is under.
    """
    for account, last in quota.last.items():
        program.require_equal(total(last.values()), quota.loses[account])
    for kind, gone in quota.gone.items():
        if path := quota.path(kind[0]):
            program.require(gone - quota.last[path[0]][kind])
            program.require(quota.loses[path[0]] * program.extent(gone)[1] - gone)
        for child, parent in pairwise(path):
            program.require(quota.last[child][kind] - quota.last[parent][kind])
            program.require(quota.loses[parent] - quota.loses[child])


def take_only_from_borrowers(program: Program, problem: Problem, quota: QuotaVariables) -> None:
    """Require each account to be borrowing a contested resource just before its last victim goes."""
    for index, state in quota.before_last.items():
        account = quota.rules.accounts[index]
        borrowed = [
            column for column in quota.rules.contested if account.usage[column] > account.quota[column]
        ]
        # What is borrowed now stays borrowed if nobody goes, so the rule then needs no condition.
        when = ONE if borrowed else quota.loses[index]
        program.require_any([[state.usage(index, each) - account.quota[each] - 1] for each in borrowed], when)


def keep_shares_fair(program: Program, problem: Problem, quota: QuotaVariables) -> None:
    """Require each branch that loses a victim to pass a strategy against the preemptor's sibling branch."""
    rules, fair_sharing = quota.rules, quota.rules.fair_sharing
    if fair_sharing is None:
        return
    side_under = {parent: child for child, parent in pairwise(quota.preemptor_ancestry)}
    for top, loses in quota.loses.items():
        parent = rules.accounts[top].parent
        if parent is None or (side := side_under.get(parent)) is None:
            continue
        ours = _ratios(rules, fair_sharing, quota.admitted, side)
        weights = (rules.accounts[side].weight, rules.accounts[top].weight)
        ways: list[list[Linear]] = []
        if "LessThanOrEqualToFinalShare" in fair_sharing.strategies:
            ways += _ways_share_is_lower(
                ours, _ratios(rules, fair_sharing, quota.after, top), *weights, margin=0
            )
        if "LessThanInitialShare" in fair_sharing.strategies:
            ways += _ways_share_is_lower(
                ours, _ratios(rules, fair_sharing, quota.before_last[top], top), *weights, margin=1
            )
        program.require_any(ways, loses)


QUOTA_RULES = (
    fit_quota,
    stay_within_nominal,
    choose_last_victims,
    take_only_from_borrowers,
    keep_shares_fair,
)


def _ratios(
    rules: QuotaRules, fair_sharing: FairSharingRules, state: QuotaExpressions, account: int
) -> list[Ratio]:
    """Return the account's ratio for each resource. The largest is its unweighted share."""
    nominal = rules.accounts[account].quota
    ratios = [
        (total(state.above(account, column, nominal[column]) for column in columns), lendable)
        for columns, lendable in zip(fair_sharing.resources, fair_sharing.lendable[account], strict=True)
        if lendable > 0
    ]
    return ratios or [(ZERO, 1)]


def _ways_share_is_lower(
    ours: list[Ratio], theirs: list[Ratio], our_weight: Fraction, their_weight: Fraction, *, margin: int
) -> Iterator[list[Linear]]:
    """Yield sets of slacks, any one of which shows that our share is at most theirs.

    With a `margin` of 1, our share must be strictly lower. A borrower of weight 0 ranks above all others, and
    two such borrowers compare unweighted.
    """
    we_borrow_nothing = [0 - borrowed for borrowed, _ in ours]
    if our_weight and not their_weight:
        yield from ([borrowed - 1] for borrowed, _ in theirs)
        if not margin:
            yield we_borrow_nothing
    elif their_weight and not our_weight:
        yield from ([*we_borrow_nothing, borrowed - margin] for borrowed, _ in theirs)
    else:
        scale = Fraction(our_weight) / their_weight if their_weight else Fraction(1)
        for their_part, their_whole in theirs:
            yield [
                their_part * (scale.numerator * whole) - part * (scale.denominator * their_whole) - margin
                for part, whole in ours
            ]
