"""Reads from the ledger what each account borrows of each resource, over all its flavors."""

cimport cython

from slicewright.kernels._quota_ledger cimport balance_of

from itertools import accumulate, chain

import numpy as np


@cython.final
cdef class FairShares:
    """The accounts' shares under fair sharing.

    `resources` lists the columns of each resource. `lendable` has, for each account, the amount of each
    resource that its share is measured against.
    """

    def __init__(self, QuotaLedger ledger, resources, weights, lendable):
        self.ledger, self.resources = ledger, len(resources)
        self.columns = np.array([*chain(*resources)], dtype=np.int32)
        self.first_column = np.array([0, *accumulate(map(len, resources))], dtype=np.int32)
        self.resource_of = np.zeros(ledger.columns, dtype=np.int32)
        for resource, columns in enumerate(resources):
            self.resource_of.base[columns] = resource
        self.weights = np.array(weights, dtype=np.float64)
        self.lendable = np.array(lendable, dtype=np.float64).reshape(ledger.accounts, self.resources)

    cdef int128 borrowed(self, int account, int resource) noexcept:
        cdef int position
        cdef int128 over, total = 0
        for position in range(self.first_column[resource], self.first_column[resource + 1]):
            over = balance_of(self.ledger, account, self.columns[position]).usage
            over -= balance_of(self.ledger, account, self.columns[position]).quota
            total += max(<int128> 0, over)
        return total

    cdef Share share(self, int account) noexcept:
        """Return the account's share, rounded as Kueue rounds it."""
        cdef int resource
        cdef int128 over
        cdef double ratio = 0, weight = self.weights[account]
        for resource in range(self.resources):
            over = self.borrowed(account, resource)
            if over and self.lendable[account, resource]:
                ratio = max(ratio, <double> over * 1000 / self.lendable[account, resource])
        return Share(False, ratio / weight) if weight else Share(ratio > 0, ratio)

    cpdef bint reaches(self, int account, QuotaCharge amounts) noexcept:
        """Return whether the account borrows at least one of these amounts. A column here is a resource."""
        cdef int entry
        for entry in range(amounts.length):
            if self.borrowed(account, amounts.columns[entry]) >= amounts.amounts[entry]:
                return True
        return False
