"""Computes the shares that Kueue's fair sharing compares, as exact fractions."""

from fractions import Fraction
from math import floor

from slicewright.core.quota.tree import Account, QuotaTree

Share = tuple[bool, Fraction]
"""Whether an account borrows with a weight of zero, which ranks above all others, and then its share."""

NO_SHARE: Share = False, Fraction(0)


def share_of(tree: QuotaTree, account: Account) -> Share:
    """Return the largest fraction of a lendable resource that the account borrows, divided by its weight."""
    if account.parent is None:
        return NO_SHARE
    most, of = 0, 1
    for resource, lendable in account.parent.lendable(tree.resources).items():
        over = tree.ledger.borrowed(account.number, tree.resources[resource])
        if lendable and over * of > most * lendable:
            most, of = over, lendable
    if not account.weight:
        return most > 0, Fraction(most, of)
    return False, Fraction(most * account.weight.denominator, of * account.weight.numerator)


def floors_for(tree: QuotaTree, account: Account, share: Share) -> dict[int, int]:
    """Return an amount for each column. To reach `share`, the account must borrow more in some column."""
    weightless, level = share
    if account.parent is None or not level or (not account.weight and not weightless):
        return {}
    floors = {}
    for resource, lendable in account.parent.lendable(tree.resources).items():
        borrowed = {
            column: tree.ledger.borrowed(account.number, (column,)) for column in tree.resources[resource]
        }
        total, needed = sum(borrowed.values()), level * (account.weight or 1) * lendable
        if not lendable or (weightless and account.weight):
            floors.update(borrowed)
            continue
        exceeded = min(total, floor(needed) - (total == needed))
        floors.update({column: max(0, exceeded - (total - own)) for column, own in borrowed.items()})
    return floors
