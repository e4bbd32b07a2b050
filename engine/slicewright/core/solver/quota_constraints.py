"""The quota constraints on a set of victims, one function each. They can be added in any order."""

from itertools import pairwise

from slicewright.core.solver.linear import ONE, total
from slicewright.core.solver.problem import Problem
from slicewright.core.solver.program import Program
from slicewright.core.solver.quota_expressions import QuotaVariables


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
    """Require each branch that loses a victim to go on borrowing as much as fair sharing asks."""
    for limit in quota.rules.share_limits:
        if (top := limit.account) not in quota.loses:
            continue
        nominal = quota.rules.accounts[top].quota
        ways = [
            [total(state.above(top, column, nominal[column]) for column in columns) - amount]
            for state, amounts in (
                (quota.after, limit.after_last),
                (quota.before_last[top], limit.before_last),
            )
            for columns, amount in amounts
        ]
        program.require_any(ways, quota.loses[top])


QUOTA_RULES = (
    fit_quota,
    stay_within_nominal,
    choose_last_victims,
    take_only_from_borrowers,
    keep_shares_fair,
)
