from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._cost_curve cimport ChoiceLog
from slicewright.kernels._quota_ledger cimport QuotaCharge, QuotaLedger
from slicewright.kernels._usage_curve cimport Limit
from slicewright.kernels._victim_set cimport VictimSet

cdef enum:
    UNLIMITED_GROUP = 0  # It holds the candidates that no account limits, and is above all other groups.

# An account that cannot lose all its candidates, or whose cohort does not see all that it loses.
cdef struct Group:
    int64_t parent
    int64_t column  # The column in which its usage is counted.
    int64_t passed_up  # The most of its loss that its parent sees.
    Limit borrowing
    Limit share

# An account with members under it, which are a range of `order`. A row with an old stamp counts as empty.
cdef struct Branch:
    int64_t stamp
    int64_t first_child
    int64_t next_sibling
    int64_t first_member
    int64_t first
    int64_t end

# One way for an account to keep to a rule: it loses at most so much in a column, perhaps besides one victim.
cdef struct Allowance:
    int64_t column
    int64_t most
    int64_t besides_last


cdef class AccountLimits:
    cdef VictimSet victim_set
    cdef QuotaLedger ledger
    cdef ChoiceLog choice_log
    cdef Group[::1] groups
    cdef int32_t[::1] group_of
    cdef int count
    cdef Branch[::1] branches
    cdef int32_t[::1] order, next_member
    cdef Allowance[::1] allowances
    cdef int allowance_count
    cdef double[:, ::1] prices
    cdef int64_t stamp

    cdef int find(self, const int32_t* members, int count) except -1
    cdef Branch* _branch(self, int account) noexcept
    cdef int _put_in_order(self, int account, int first) noexcept
    cdef int _visit(self, int account, int parent, bint is_top) except -1
    cdef int _allow(self, int column, int128 most, bint besides_last) except -1
    cdef int _allow_borrowing(self, int account) except -1
    cdef int _allow_share(self, int account, QuotaCharge amounts, bint besides_last) except -1
    cdef bint _restate(self, int account, Group* group, Limit* limit) except -1
    cdef int128 _total(self, int account, int column, bint besides_largest) noexcept
    cdef int128 _lent(self, int account, int column) noexcept
    cdef int64_t _convert(self, int account, Allowance allowance, int column) noexcept
    cdef void _discount(self, int account, int column) noexcept
