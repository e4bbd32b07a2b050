"""Kueue's quota arithmetic over a tree of queues and cohorts.

An account is a ClusterQueue or a cohort, and a column is one resource of one flavor. Usage is booked to a
queue, and whatever exceeds the quota that the queue keeps for itself counts against its cohort too. An
account borrows when its usage exceeds its quota. Amounts have 128 bits, so that no sum overflows.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from slicewright.kernels._base cimport NONE

import numpy as np


@cython.final
cdef class QuotaCharge:
    """A sparse vector of quota amounts, made from the (column, amount) pairs that are above zero."""

    def __cinit__(self, entries):
        self.columns = <int32_t*> PyMem_Calloc(len(entries) + 1, sizeof(int32_t))
        self.amounts = <int128*> PyMem_Calloc(len(entries) + 1, sizeof(int128))
        if not self.columns or not self.amounts:
            raise MemoryError
        for column, amount in entries:
            if amount > 0:
                self.columns[self.length], self.amounts[self.length] = column, amount
                self.length += 1

    def __dealloc__(self):
        PyMem_Free(self.columns)
        PyMem_Free(self.amounts)

    def items(self):
        return [(self.columns[entry], self.amounts[entry]) for entry in range(self.length)]


cdef inline void book_column(QuotaLedger ledger, int account, int column, int128 change) noexcept:
    """Change an account's usage. A parent sees only what exceeds the quota that its child keeps."""
    cdef int128 before
    cdef Balance* balance
    while account != NONE and change:
        balance = balance_of(ledger, account, column)
        before = max(balance.usage, balance.kept)
        balance.usage += change
        account, change = ledger.parents[account], max(balance.usage, balance.kept) - before


@cython.final
cdef class QuotaLedger:
    """The quota, limits and usage of every queue and cohort, with a column for each flavor-resource."""

    def __cinit__(self, parents, int columns):
        cdef Py_ssize_t cell, cells = len(parents) * columns
        self.accounts, self.columns = len(parents), columns
        self.parents = np.array(parents, dtype=np.int32)
        self.balances = <Balance*> PyMem_Calloc(cells + 1, sizeof(Balance))
        if not self.balances:
            raise MemoryError
        for cell in range(cells):
            self.balances[cell].borrowing_limit = NONE

    def __dealloc__(self):
        PyMem_Free(self.balances)

    def set_quota(self, int account, int column, int128 quota, int128 kept, borrowing_limit):
        """Set an account's quota and limits in one column. What is booked stays booked."""
        cdef Balance* balance = balance_of(self, account, column)
        cdef int128 passed_up = max(<int128> 0, balance.usage - balance.kept)
        balance.quota, balance.kept = quota, kept
        balance.borrowing_limit = NONE if borrowing_limit is None else borrowing_limit
        book_column(self, self.parents[account], column, max(<int128> 0, balance.usage - kept) - passed_up)

    cpdef void book(self, int account, QuotaCharge charge, int sign) noexcept:
        """Add usage if `sign` is 1, or remove it if it is -1."""
        cdef int entry
        for entry in range(charge.length):
            book_column(self, account, charge.columns[entry], sign * charge.amounts[entry])

    cdef int128 headroom(self, int queue, int ancestor, int column) noexcept:
        """Return how much more `queue` could use before `ancestor`, which may be itself, starts to borrow."""
        cdef int128 kept_free = 0
        cdef Balance* balance
        while queue != ancestor:
            balance = balance_of(self, queue, column)
            kept_free += max(<int128> 0, balance.kept - balance.usage)
            queue = self.parents[queue]
        balance = balance_of(self, ancestor, column)
        return kept_free + balance.quota - balance.usage

    cdef int128 _available(self, int queue, int column) noexcept:
        """Return how much more the queue may use: the least that the root and the borrowing limits leave.

        This is Kueue's recursive formula, written as a loop.
        """
        cdef int node = queue
        cdef int128 limit, least = 0
        cdef bint limited = False
        while node != NONE:
            limit = 0 if self.parents[node] == NONE else balance_of(self, node, column).borrowing_limit
            if limit != NONE:
                limit += self.headroom(queue, node, column)
                least, limited = (min(least, limit) if limited else limit), True
            node = self.parents[node]
        return least

    cpdef bint fits(self, int queue, QuotaCharge charge) noexcept:
        """Return whether the queue may use this much more, borrowing if it has to."""
        cdef int entry
        for entry in range(charge.length):
            if charge.amounts[entry] > self._available(queue, charge.columns[entry]):
                return False
        return True

    cpdef bint has_room(self, int queue, int ancestor, QuotaCharge charge) noexcept:
        """Return whether the charge fits without making `ancestor` borrow. That may be the queue itself."""
        cdef int entry
        for entry in range(charge.length):
            if charge.amounts[entry] > self.headroom(queue, ancestor, charge.columns[entry]):
                return False
        return not self.borrows(ancestor, charge)

    cdef bint borrows(self, int account, QuotaCharge among) noexcept:
        cdef int entry
        cdef Balance* balance
        for entry in range(among.length):
            balance = balance_of(self, account, among.columns[entry])
            if balance.usage > balance.quota:
                return True
        return False

    cpdef bint is_under(self, int account, int ancestor) noexcept:
        """Return whether the account is `ancestor` or lies below it."""
        while account != NONE and account != ancestor:
            account = self.parents[account]
        return account != NONE

    def available(self, int queue, int column):
        return max(<int128> 0, self._available(queue, column))

    def is_borrowing(self, int account, QuotaCharge among):
        return self.borrows(account, among)

    def usage(self, int account, int column):
        return balance_of(self, account, column).usage

    def borrowed(self, int account, columns):
        """Return the account's usage above its quota, summed over the columns."""
        cdef int column
        cdef int128 total = 0
        for column in columns:
            total += max(<int128> 0, -self.headroom(account, account, column))
        return total
