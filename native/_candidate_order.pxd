from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._candidates cimport Candidates
from slicewright.kernels._shares cimport FairShares, Share
from slicewright.kernels._victim_set cimport VictimSet

cdef struct Ranked:
    # The first three fields sort the first to go first. UIDs settle a tie.
    int64_t protection  # Those that are being evicted come before all others.
    int64_t priority
    int64_t age
    int64_t candidate

# Some candidates, as a range of `ranked`. Most are never reached, so they are not sorted.
cdef struct Heap:
    int32_t first
    int32_t count
    int32_t is_built
    int32_t refused  # Where in `ranked` the first one is that a fair-sharing strategy refused, or -1.

# A queue or cohort, in the tree of those that have candidates.
cdef struct Branch:
    int32_t is_linked
    int32_t first_child
    int32_t next_sibling
    int32_t is_open


cdef class CandidateOrder:
    cdef Candidates candidates
    cdef VictimSet victim_set
    cdef dict workloads
    cdef Ranked[::1] ranked
    cdef Heap[::1] heaps
    cdef Branch[::1] branches
    cdef Share[::1] shares
    cdef FairShares fair_shares
    cdef object compare_exactly
    cdef bint is_started, by_final_share, has_second_round, is_last_resort
    cdef int root, last_resort

    cdef int next(self) except -2
    cdef void note_taken(self, int candidate) noexcept
    cdef int _start(self) except -1
    cdef int _heap_of(self, int candidate) noexcept
    cdef bint _precedes(self, Ranked* left, Ranked* right) except -1
    cdef int _sift_down(self, Heap* heap, int position) except -1
    cdef Ranked* _peek(self, int heap) except NULL
    cdef int _pop_allowed(self, int heap) except -2
    cdef int _next_by_share(self) except -2
    cdef int _first_to_pass(self, int queue) except -2
    cdef int _compare(self, int side, int top) except -2
    cdef void _link_branches(self) noexcept
    cdef void _update_branch(self, int account) noexcept
    cdef int _highest_child(self, int cohort) except -2
