"""Compares the ledger with Kueue's recursive definitions, computed in Python's unbounded integers."""

from collections import Counter
from math import inf
from random import Random

import pytest

from slicewright.kernels import NONE, QuotaCharge, QuotaLedger
from tests.properties.families import seeds

COLUMNS = range(2)


class PlainColumn:
    """One column of a ledger with random quotas and limits, in plain Python."""

    def __init__(self, rng, parents, unit):
        self.parents, self.booked = parents, Counter()
        self.quota, self.kept, self.limit = {}, {}, {}
        for account in reversed(range(len(parents))):
            lent = sum(self.quota[child] - self.kept[child] for child in self.children(account))
            self.quota[account] = quota = rng.randint(0, 8) * unit + lent
            has_parent = parents[account] != NONE
            self.kept[account] = rng.randint(0, quota) if has_parent and rng.random() < 0.4 else 0
            self.limit[account] = rng.randint(0, 5) * unit if has_parent and rng.random() < 0.4 else None

    def children(self, account):
        return [child for child, parent in enumerate(self.parents) if parent == account]

    def usage(self, account):
        spilt = (max(0, self.usage(child) - self.kept[child]) for child in self.children(account))
        return self.booked[account] + sum(spilt)

    def available(self, account):
        quota, kept, usage = self.quota[account], self.kept[account], self.usage(account)
        if self.parents[account] == NONE:
            return quota - usage
        limit = inf if self.limit[account] is None else self.limit[account]
        from_parent = min(self.available(self.parents[account]), quota - kept - max(0, usage - kept) + limit)
        return max(0, kept - usage) + from_parent

    def borrowed(self, account):
        return max(0, self.usage(account) - self.quota[account])


@pytest.mark.parametrize("unit", [1, 2**62], ids=["small", "past 64 bits"])
def test_the_ledger_agrees_with_its_twin_after_every_booking(unit):
    for seed in seeds(60):
        rng = Random(seed)
        parents = [rng.randrange(account) if account and rng.random() < 0.9 else NONE for account in range(7)]
        accounts, twins = range(len(parents)), [PlainColumn(rng, parents, unit) for _ in COLUMNS]
        ledger, queues, bookings = QuotaLedger(parents, len(COLUMNS)), sorted({*accounts} - {*parents}), []
        for column, twin in enumerate(twins):
            for each in accounts:
                ledger.set_quota(each, column, twin.quota[each], twin.kept[each], twin.limit[each])
        for step in range(15):
            entries = [
                (column, rng.randint(1, 6) * unit) for column in rng.sample(COLUMNS, rng.randint(1, 2))
            ]
            queue, sign, where = rng.choice(queues), 1, (seed, step)
            fits = all(amount <= twins[column].available(queue) for column, amount in entries)
            borrows = any(twins[column].borrowed(queue) for column, _ in entries)
            assert ledger.fits(queue, QuotaCharge(entries)) == fits, where
            assert ledger.is_borrowing(queue, QuotaCharge(entries)) == borrows, where
            if bookings and rng.random() < 0.35:
                (queue, entries), sign = bookings.pop(rng.randrange(len(bookings))), -1
            else:
                bookings.append((queue, entries))
            ledger.book(queue, QuotaCharge(entries), sign)
            for column, amount in entries:
                twins[column].booked[queue] += sign * amount
            for each in accounts:
                assert [ledger.usage(each, at) for at in COLUMNS] == [t.usage(each) for t in twins], where
                assert ledger.borrowed(each, COLUMNS) == sum(twin.borrowed(each) for twin in twins), where
            for column, twin in enumerate(twins):
                assert ledger.available(queue, column) == max(0, twin.available(queue)), where


def test_an_account_has_room_for_what_would_not_make_it_borrow():
    for seed in seeds(200):
        rng, parents = Random(seed), [NONE, 0, 1, 1, 0]
        twin, ledger, amount = PlainColumn(rng, parents, 1), QuotaLedger(parents, 1), rng.randint(1, 8)
        for each in range(len(parents)):
            ledger.set_quota(each, 0, twin.quota[each], twin.kept[each], twin.limit[each])
        for queue in (2, 3, 4):
            twin.booked[queue] = rng.randint(0, 8)
            ledger.book(queue, QuotaCharge([(0, twin.booked[queue])]), 1)
        twin.booked[2] += amount
        for ancestor in (2, 1, 0):
            assert ledger.has_room(2, ancestor, QuotaCharge([(0, amount)])) == (
                not twin.borrowed(ancestor)
            ), seed
