"""Hands out the candidates in the order in which Kueue takes them.

Those being evicted come first, then the least protected, the lowest priority and the newest. Under fair
sharing that is the order within a queue. The queue is found by following the highest share down from the root
cohort, and its candidate must pass the first strategy. If the first strategy runs out of candidates, each
queue can lose one more by the second.

Kueue passes over jobs of the preemptor's own queue that hold none of the contested quota. They can still be
in the way on the nodes, so they come last.
"""

cimport cython
from libc.math cimport fabs
from libc.string cimport memset

from slicewright.kernels._base cimport NONE, compare, grown, struct_array
from slicewright.kernels._candidates cimport OWN_QUEUE, UNDECIDED, Candidate
from slicewright.kernels._holders cimport Holder
from slicewright.kernels._quota_ledger cimport QuotaLedger
from slicewright.kernels._shares cimport compare_shares

import numpy as np

cdef double ROUNDING = 1e-12


@cython.final
cdef class CandidateOrder:
    """Kueue's order of the candidates. It depends on the ledger, so take each before asking for the next."""

    def __init__(self, VictimSet victim_set, dict workloads):
        self.victim_set, self.candidates, self.workloads = victim_set, victim_set.candidates, workloads
        self.ranked, self.heaps = struct_array(sizeof(Ranked), 8), struct_array(sizeof(Heap), 4)
        self.branches = struct_array(sizeof(Branch), 4)
        self.shares = np.zeros(1, dtype=np.dtype("i4,f8", align=True))

    def reset(
        self, FairShares fair_shares=None, compare_exactly=None, bint by_final=False, bint by_initial=False
    ):
        """Begin again, by shares if `fair_shares` is given.

        `compare_exactly` is given if the strategies apply. It returns the sign of one account's share, with
        the preemptor admitted, less another's. It is asked when rounding could decide.
        """
        self.fair_shares, self.compare_exactly = fair_shares, compare_exactly
        self.by_final_share, self.has_second_round = by_final, by_final and by_initial
        self.is_started = self.is_last_resort = False

    cdef int next(self) except -2:
        """Return the next candidate to take, or -1."""
        cdef int candidate
        if not self.is_started:
            self._start()
        if not self.is_last_resort:
            if self.fair_shares is None:
                candidate = self._pop_allowed(self.candidates.rights.queue)
            else:
                candidate = self._next_by_share()
            if candidate != NONE:
                return candidate
        self.is_last_resort = True
        return self._pop_allowed(self.last_resort)

    cdef void note_taken(self, int candidate) noexcept:
        """Follow the shares, once the candidate's usage has left the ledger."""
        if self.fair_shares is None:
            return
        cdef QuotaLedger ledger = self.victim_set.ledger
        cdef int account = self.candidates.rows[candidate].queue
        ledger.book(self.candidates.rights.queue, self.candidates.rights.request, 1)
        while account != self.root:
            self._update_branch(account)
            account = ledger.parents[account]
        ledger.book(self.candidates.rights.queue, self.candidates.rights.request, -1)

    cdef int _start(self) except -1:
        cdef int candidate, heap, first = 0
        cdef Candidate* row
        cdef Holder* holder
        cdef Heap* into
        self.is_started, self.last_resort = True, self.victim_set.ledger.accounts
        if self.last_resort >= self.heaps.shape[0]:
            self.heaps = grown(self.heaps.base, self.last_resort + 1)
            self.branches = grown(self.branches.base, self.heaps.shape[0])
            self.shares = grown(self.shares.base, self.heaps.shape[0])
        if self.candidates.count > self.ranked.shape[0]:
            self.ranked = grown(self.ranked.base, self.candidates.count)
        memset(&self.heaps[0], 0, (self.last_resort + 1) * sizeof(Heap))
        for candidate in range(self.candidates.count):
            self.heaps[self._heap_of(candidate)].count += 1
        for heap in range(self.last_resort + 1):
            first += self.heaps[heap].count
            self.heaps[heap] = Heap(first - self.heaps[heap].count, 0, False, NONE)
        for candidate in range(self.candidates.count):
            row, into = &self.candidates.rows[candidate], &self.heaps[self._heap_of(candidate)]
            holder = &self.candidates.holders.rows[row.holder]
            self.ranked[into.first + into.count] = Ranked(
                row.protection - OWN_QUEUE * holder.evicting, holder.priority, -holder.started_at, candidate
            )
            into.count += 1
        if self.fair_shares is not None:
            self._link_branches()
        return 0

    cdef int _heap_of(self, int candidate) noexcept:
        cdef Candidate* row = &self.candidates.rows[candidate]
        if row.protection == OWN_QUEUE and not self.candidates.holds_contested(row.holder):
            return self.last_resort
        return self.candidates.rights.queue if self.fair_shares is None else row.queue

    cdef bint _precedes(self, Ranked* left, Ranked* right) except -1:
        cdef int order = compare(left, right, 3)
        if order:
            return order < 0
        one = self.workloads[self.candidates.rows[left.candidate].holder]
        other = self.workloads[self.candidates.rows[right.candidate].holder]
        return one.name < other.name if one.uid == other.uid else one.uid < other.uid

    cdef int _sift_down(self, Heap* heap, int position) except -1:
        cdef Ranked* ranked = &self.ranked[heap.first]
        cdef int child = 2 * position + 1
        while child < heap.count:
            child += child + 1 < heap.count and self._precedes(ranked + child + 1, ranked + child)
            if not self._precedes(ranked + child, ranked + position):
                break
            ranked[position], ranked[child] = ranked[child], ranked[position]
            position, child = child, 2 * child + 1
        return 0

    cdef Ranked* _peek(self, int number) except NULL:
        """Return the first of a heap that is not empty."""
        cdef Heap* heap = &self.heaps[number]
        cdef int position
        for position in range(NONE if heap.is_built else heap.count // 2 - 1, -1, -1):
            self._sift_down(heap, position)
        heap.is_built = True
        return &self.ranked[heap.first]

    cdef int _pop_allowed(self, int number) except -2:
        """Return the heap's first candidate that may go, shares apart, or -1. It moves to just behind it."""
        cdef Heap* heap = &self.heaps[number]
        cdef Ranked first
        cdef Candidate* row
        while heap.count:
            first = self._peek(number)[0]
            heap.count -= 1
            self.ranked[heap.first] = self.ranked[heap.first + heap.count]
            self.ranked[heap.first + heap.count] = first
            self._sift_down(heap, 0)
            row = &self.candidates.rows[first.candidate]
            if (
                row.state == UNDECIDED
                and (self.victim_set.within_nominal or not row.forbids_borrowing)
                and self.victim_set.budgets_allow(first.candidate, False)
                and self.victim_set.path_borrows(first.candidate)
            ):
                return first.candidate
        return NONE

    cdef int _next_by_share(self) except -2:
        cdef int account, candidate = NONE
        cdef Heap* heap
        while candidate == NONE:
            account = self.root
            while account != NONE and self.branches[account].first_child != NONE:
                account = self._highest_child(account)
            if account != NONE:
                candidate = self._first_to_pass(account)
            elif not self.branches[self.root].is_open:
                if not self.has_second_round:
                    break
                self.has_second_round = self.by_final_share = False
                for account in range(self.last_resort):
                    heap = &self.heaps[account]
                    heap[0] = Heap(heap.refused, heap.refused != NONE, True, NONE)
                self._link_branches()
        return candidate

    cdef int _first_to_pass(self, int queue) except -2:
        """Return the queue's first candidate that passes the present strategy, or -1."""
        if self.compare_exactly is None or queue == self.candidates.rights.queue:
            return self._pop_allowed(queue)
        cdef QuotaLedger ledger = self.victim_set.ledger
        cdef Heap* heap = &self.heaps[queue]
        cdef int candidate, top = self.victim_set.top_of(queue), side = self.candidates.rights.queue
        while ledger.parents[side] != ledger.parents[top]:
            side = ledger.parents[side]
        cdef int before = self._compare(side, top)
        if not self.by_final_share and before < 0:
            return self._pop_allowed(queue)
        while self.by_final_share and before <= 0:
            candidate = self._pop_allowed(queue)
            if candidate == NONE:
                break
            self.victim_set.book(candidate, -1)
            try:
                if self._compare(side, top) <= 0:
                    return candidate
            finally:
                self.victim_set.book(candidate, 1)
            if heap.refused == NONE:
                heap.refused = heap.first + heap.count
        if self.has_second_round and heap.count and heap.refused == NONE:
            heap.refused = self._peek(queue) - &self.ranked[0]
        heap.count = 0
        return NONE

    cdef int _compare(self, int side, int top) except -2:
        cdef Share ours = self.shares[side], theirs = self.fair_shares.share(top)
        if ours.value and fabs(ours.value - theirs.value) <= ROUNDING * ours.value:
            return self.compare_exactly(side, top)
        return compare_shares(ours, theirs)

    cdef void _link_branches(self) noexcept:
        """Build the tree of the preemptor's queue, the queues with candidates, and their cohorts."""
        cdef QuotaLedger ledger = self.victim_set.ledger
        cdef int queue, account, parent, own = self.candidates.rights.queue
        for account in range(ledger.accounts):
            self.branches[account] = Branch(False, NONE, NONE, True)
        ledger.book(own, self.candidates.rights.request, 1)
        for queue in range(ledger.accounts):
            account = queue
            while (self.heaps[queue].count or queue == own) and not self.branches[account].is_linked:
                self.branches[account].is_linked, parent = True, ledger.parents[account]
                if parent == NONE:
                    self.root = account
                    break
                self.branches[account].next_sibling = self.branches[parent].first_child
                self.branches[parent].first_child = account
                self._update_branch(account)
                account = parent
        ledger.book(own, self.candidates.rights.request, -1)

    cdef void _update_branch(self, int account) noexcept:
        """Work out the account's share, and close it once it borrows nothing. The request must be booked."""
        cdef QuotaLedger ledger = self.victim_set.ledger
        self.shares[account] = self.fair_shares.share(account)
        if not self.shares[account].value and not ledger.is_under(self.candidates.rights.queue, account):
            self.branches[account].is_open &= ledger.borrows(account, self.candidates.rights.must_borrow)

    cdef int _highest_child(self, int cohort) except -2:
        """Return the open child with the highest share. If there is none, close the cohort and return -1.

        Among equals, a cohort beats a queue, and of two queues the one whose candidate comes first wins.
        """
        cdef int order, highest = NONE, child = self.branches[cohort].first_child
        cdef Branch* branch
        while child != NONE:
            branch = &self.branches[child]
            if branch.is_open and (branch.first_child != NONE or self.heaps[child].count):
                order = 1 if highest == NONE else compare_shares(self.shares[child], self.shares[highest])
                if not order and self.branches[highest].first_child != NONE:
                    order = branch.first_child != NONE and child < highest
                elif not order and branch.first_child != NONE:
                    order = 1
                elif not order:
                    order = self._precedes(self._peek(child), self._peek(highest))
                if order > 0:
                    highest = child
            child = branch.next_sibling
        self.branches[cohort].is_open = highest != NONE
        return highest
