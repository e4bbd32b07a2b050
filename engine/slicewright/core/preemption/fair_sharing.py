"""The fair-sharing test, as what each other branch of the cohort tree must go on borrowing.

The test compares two children of the lowest cohort that a victim and the preemptor share. The preemptor's
share is fixed before any victim is chosen. So no victim can lower it, and a permitted set stays permitted
without any of its members.
"""

from collections.abc import Collection

from slicewright.core.quota import Account, Queue, QuotaTree
from slicewright.core.quota.shares import Share, share_of
from slicewright.kernels import QuotaCharge, ShareLimit
from slicewright.model.policy import Strategy

_MORE_THAN_ANY_USAGE = 2**126


def share_limits(
    quota: QuotaTree, queue: Queue, request: QuotaCharge, strategies: Collection[Strategy]
) -> dict[int, ShareLimit]:
    """Return the limit of each account that has one, given the preemptor's shares in the ledger now."""
    with quota.on_trial(queue, request):
        shares = [share_of(quota, side) for side in queue.lineage[:-1]]
    limits = {}
    for side, cohort, share in zip(queue.lineage, queue.lineage[1:], shares, strict=False):
        if not share[1] and "LessThanOrEqualToFinalShare" in strategies:
            continue
        lendable, by_weight = cohort.lendable(quota.resources).values(), dict[object, ShareLimit]()
        for top in cohort.children:
            if top is not side:
                if (weight := top.weight.as_integer_ratio()) not in by_weight:
                    by_weight[weight] = _limit(share, top, lendable, strategies)
                limits[top.number] = by_weight[weight]
    return limits


def queues_above_limit(quota: QuotaTree, limits: dict[int, ShareLimit]) -> bytearray:
    """Return a flag for each account, set if its branch could lose a victim."""
    flags, shares = bytearray(b"\1" * len(quota.accounts)), quota.fair_shares
    closed = [
        quota.accounts[number]
        for number, limit in limits.items()
        if not (shares.reaches(number, limit.after_last) or shares.reaches(number, limit.before_last))
    ]
    for account in closed:
        flags[account.number] = False
        closed += account.children
    return flags


def compare_shares(quota: QuotaTree, queue: Queue, request: QuotaCharge, side: int, top: int) -> int:
    """Return the sign of one account's share less another's, with the request admitted in the queue."""
    with quota.on_trial(queue, request):
        ours, theirs = share_of(quota, quota.accounts[side]), share_of(quota, quota.accounts[top])
    return (ours > theirs) - (ours < theirs)


def _limit(
    share: Share, top: Account, lendable: Collection[int], strategies: Collection[Strategy]
) -> ShareLimit:
    """Return the borrowing at which `top` has this share, and that at which it has a higher one."""
    weightless, level = share
    weight = 1 if weightless else top.weight
    times, per = level.numerator * weight.numerator, level.denominator * weight.denominator
    after_last, before_last = [], []
    for resource, amount in enumerate(lendable):
        if not amount or (weightless and top.weight):
            continue
        whole, part = divmod(amount * times, per)
        if "LessThanOrEqualToFinalShare" in strategies:
            after_last.append((resource, min(max(1, whole + bool(part)), _MORE_THAN_ANY_USAGE)))
        if "LessThanInitialShare" in strategies:
            before_last.append((resource, min(whole + 1, _MORE_THAN_ANY_USAGE)))
    return ShareLimit(QuotaCharge(after_last), QuotaCharge(before_last))
