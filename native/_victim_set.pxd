from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._candidates cimport Candidates
from slicewright.kernels._quota_ledger cimport QuotaCharge, QuotaLedger
from slicewright.kernels._shares cimport FairShares

cdef enum:
    MAX_SHORTFALLS = 16

# What one queue borrows in one column. `largest` is the usage of its largest victim, and `rest` that of its
# other victims together. The queue still borrows when its last victim goes if `rest` is less than `slack`.
cdef struct Borrowing:
    int64_t column
    int64_t slack
    int64_t largest
    int64_t rest

# A quota limit that one entry of the request exceeds. Only victims under `account` help.
cdef struct Shortfall:
    int account
    int entry


cdef class ShareLimit:
    cdef readonly QuotaCharge after_last, before_last


cdef class VictimSet:
    cdef Candidates candidates
    cdef QuotaLedger ledger
    cdef bint within_nominal
    cdef FairShares fair_shares
    cdef dict share_limits
    cdef int32_t[::1] taken
    cdef int count, width
    cdef int64_t[::1] cost
    cdef int32_t[::1] violators
    cdef Borrowing[::1] borrowings
    cdef int32_t[::1] first_borrowing
    cdef int64_t limit_tier, limit_cost
    cdef Shortfall shortfalls[MAX_SHORTFALLS]

    cdef int reset(self, bint within_nominal) except -1
    cdef int128 _floor(self, int queue, int column) noexcept
    cdef void take(self, int candidate) noexcept
    cdef void undo_to(self, int count) noexcept
    cdef void book(self, int candidate, int sign) noexcept
    cdef void book_disruptions(self, int candidate, int sign) noexcept
    cdef bint budgets_allow(self, int candidate, bint is_taken) noexcept
    cdef int64_t disruptions(self, int candidate) noexcept
    cdef int128 usage(self, int candidate, int column) noexcept
    cdef void update_limits(self, const int64_t* to_beat) noexcept
    cdef bint may_take(self, int candidate) noexcept
    cdef bint may_take_together(self, const int32_t* members, int count) noexcept
    cdef bint _budgets_allow_together(self, const int32_t* members, int count) noexcept
    cdef int find_violators(self) noexcept
    cdef bint _could_go_last(self, int candidate) noexcept
    cdef bint path_borrows(self, int candidate) noexcept
    cdef int top_of(self, int queue) noexcept
    cdef int find_shortfalls(self) noexcept
    cdef int128 deficit(self, Shortfall shortfall) noexcept
