"""Kueue's greedy search: take candidates in order until the workload fits, then give back what it can spare.

Here a workload fits once its quota does and each relaxation has room. That is exact for identical pods. For
others the caller confirms it with a real placement.
"""

cimport cython
from libc.stdint cimport int32_t

from slicewright.kernels._base cimport NONE, grown, int_array
from slicewright.kernels._candidate_order cimport CandidateOrder
from slicewright.kernels._candidates cimport TAKEN, UNDECIDED, Candidates
from slicewright.kernels._cubes cimport CubeMasks
from slicewright.kernels._room_counter cimport RoomCounter
from slicewright.kernels._sites cimport Sites
from slicewright.kernels._victim_set cimport VictimSet


@cython.final
cdef class GreedySearch:
    """The sequence of candidates that Kueue takes, worked out as far as it is needed.

    Every call leaves the ledger and the hosts as it found them.
    """

    cdef readonly CandidateOrder order
    cdef Candidates candidates
    cdef VictimSet victim_set
    cdef CubeMasks cubes
    cdef list counters
    cdef int counter_count
    cdef int32_t[::1] sequence
    cdef int length
    # How many of the sequence Kueue would take. The rest are of last resort.
    cdef readonly int kueue_length

    def __init__(self, Sites sites, VictimSet victim_set, dict workloads):
        """The first relaxation is laid out in `sites`, where the search for cheaper victims finds it."""
        self.cubes, self.victim_set, self.candidates = sites.cubes, victim_set, victim_set.candidates
        self.order, self.sequence = CandidateOrder(victim_set, workloads), int_array(4)
        self.counters = [RoomCounter(sites)]

    def start(self, bint within_nominal, forced):
        """Begin a sequence with the `forced` candidates. `VictimSearch.run` explains the arguments."""
        self.victim_set.reset(within_nominal)
        if self.candidates.count > self.sequence.shape[0]:
            self.sequence = grown(self.sequence.base, self.candidates.count)
        self.length = self.counter_count = 0
        for holder in dict.fromkeys(forced):
            self.sequence[self.length] = self._candidate(holder)
            self.length += 1
        self.kueue_length = self.length

    def count_room(self, lay_outs):
        """From now on, require room for these relaxations. Return False if no victims could make it.

        Each is a function that lays out the Sites that it is given.
        """
        cdef RoomCounter counter
        self.counter_count = 0
        for lay_out in lay_outs:
            if self.counter_count == len(self.counters):
                self.counters.append(RoomCounter(Sites(self.cubes, self.candidates)))
            counter = self.counters[self.counter_count]
            lay_out(counter.sites)
            if not counter.sites.domain_count:
                return False
            counter.load()
            self.counter_count += 1
        return True

    def shortest(self):
        """Return the length of the shortest part of the sequence that lets the workload fit, or None."""
        cdef int taken = 0
        try:
            while not self._fits():
                if not self._take_next(taken):
                    return None
                taken += 1
            return taken
        finally:
            self._give_back(taken)

    def first(self, int count):
        """Return the first `count` holders of the sequence, or all if there are fewer."""
        cdef int position, taken = 0
        try:
            while self.length < count and self._take_next(taken):
                taken += 1
        finally:
            self._give_back(taken)
        count = min(count, self.length)
        return [self.candidates.rows[self.sequence[position]].holder for position in range(count)]

    def book(self, int count, int sign):
        """Take the usage of the first `count` out of the ledger if `sign` is -1, or put it back if 1."""
        cdef int position
        for position in range(min(count, self.length)):
            self.victim_set.book(self.sequence[position], sign)

    def fill_back(self, list holders, int kept, in_the_way=None):
        """Return the holders without those that the workload can spare, tried from the last to the first.

        The first `kept` stay. If `in_the_way` is given, the victims are assumed gone on their hosts. It must
        then return those on the hosts of some placement, or None if there is no placement. Only one of those
        needs a new placement to be given back.
        """
        cdef int position, holder
        cdef list rows = [self._candidate(holder) for holder in holders]
        cdef bint places = in_the_way is not None
        for position in range(len(rows)):
            self._set_taken(rows[position], True, places)
        try:
            needed = in_the_way() if places else ()
            for position in range(len(rows) - 1, kept - 1 if needed is not None else len(rows), -1):
                self._set_taken(rows[position], False, places)
                if not self._fits():
                    self._set_taken(rows[position], True, places)
                elif holders[position] in needed:
                    if (instead := in_the_way()) is None:
                        self._set_taken(rows[position], True, places)
                    else:
                        needed = instead
            return [holders[position] for position in range(len(rows)) if self._is_taken(rows[position])]
        finally:
            for position in range(len(rows)):
                self._set_taken(rows[position], False, places)

    cdef int _candidate(self, int holder) except -1:
        cdef int candidate = self.candidates.row_of(holder)
        if candidate == NONE:
            raise KeyError(holder)
        return candidate

    cdef bint _is_taken(self, int candidate) noexcept:
        return self.candidates.rows[candidate].state == TAKEN

    cdef bint _fits(self) noexcept:
        cdef int counter
        for counter in range(self.counter_count):
            if not (<RoomCounter> self.counters[counter]).has_room():
                return False
        return not self.victim_set.find_shortfalls()

    cdef bint _take_next(self, int position) except -1:
        """Take the candidate at this position, after all before it. Return False if there is none."""
        if position < self.length:
            self._set_taken(self.sequence[position], True, False)
            return True
        cdef int candidate = self.order.next()
        if candidate == NONE:
            return False
        self.sequence[position] = candidate
        self.length += 1
        self.kueue_length += not self.order.is_last_resort
        self._set_taken(candidate, True, False)
        self.order.note_taken(candidate)
        return True

    cdef void _give_back(self, int count) noexcept:
        cdef int position
        for position in range(count):
            self._set_taken(self.sequence[position], False, False)

    cdef void _set_taken(self, int candidate, bint is_taken, bint on_hosts) noexcept:
        cdef int counter, sign = -1 if is_taken else 1
        if is_taken == self._is_taken(candidate):
            return
        self.candidates.rows[candidate].state = TAKEN if is_taken else UNDECIDED
        self.victim_set.book(candidate, sign)
        self.victim_set.book_disruptions(candidate, sign)
        if on_hosts:
            self.cubes.hosts.set_assumed_gone(self.candidates.rows[candidate].holder, is_taken)
        for counter in range(self.counter_count):
            (<RoomCounter> self.counters[counter]).update(candidate)
