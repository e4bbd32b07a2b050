"""The dynamic programme for victims whose queue or cohort may lose only so much usage.

A cost curve keeps the cheapest choice for each gain. That is not enough here, because a dearer choice with
less usage may leave room for another victim. This curve keeps every choice that no other beats in gain, cost
and usage at once.
"""

cimport cython

from slicewright.kernels._base cimport NONE, grown, int_array, struct_array
from slicewright.kernels._cost_curve cimport EMPTY

from slicewright.kernels._base import OutOfSteps

cdef enum:
    MAX_CHOICES = 1 << 17  # More would take much memory, so that counts as running out of steps.


cdef inline bint is_within(const Choice* choice, Limit limit) noexcept:
    return choice.rest <= limit.rest or choice.usage <= limit.usage


cdef inline bint is_as_good(const Choice* left, const Choice* right) noexcept:
    """Compare two choices of the same remainders in everything but their gain."""
    return (
        left.usage <= right.usage
        and left.rest <= right.rest
        and (left.cost < right.cost or (left.cost == right.cost and left.repeats <= right.repeats))
    )


@cython.final
cdef class UsageCurve:
    """The unbeaten choices among some candidates, with the highest gain first. There may be none."""

    def __init__(self, ChoiceLog choice_log):
        self.choice_log = choice_log
        self.choices, self.found = struct_array(sizeof(Choice), 8), struct_array(sizeof(Choice), 8)
        self.buckets, self.unbeaten = int_array(4), int_array(4)

    cdef void reset(self) noexcept:
        self.choices[0], self.count = no_victims(), 1

    cdef int merge(self, const Choice* others, int count, const Wanted* wanted) except -1:
        """Combine each choice with each of `others`, which have the highest gain first too."""
        cdef int mine, theirs, bucket, at, steps, remainders = wanted.remainders
        cdef int64_t top, bottom, buckets
        cdef Choice both
        cdef const Choice* left
        cdef const Choice* right
        if not self.count or not count:
            self.count = 0
            return 0
        top = min(self.choices[0].gain + others[0].gain, wanted.enough)
        bottom = min(self.choices[self.count - 1].gain + others[count - 1].gain, top)
        bottom = min(max(bottom, wanted.least_gain), top)
        buckets = (top - bottom + 1) * remainders
        self.choice_log.spend(buckets // 2)
        if buckets > self.buckets.shape[0]:
            self.buckets = grown(self.buckets.base, buckets)
        for bucket in range(buckets):
            self.buckets[bucket] = NONE
        self.found_count = 0
        for theirs in range(count):
            right, steps = &others[theirs], 0
            for mine in range(self.count):
                left = &self.choices[mine]
                both.gain = min(left.gain + right.gain, top)
                if both.gain < wanted.least_gain:
                    break
                both.cost, both.repeats = left.cost + right.cost, left.repeats + right.repeats
                both.usage = left.usage + right.usage
                both.rest = min(left.usage + right.rest, left.rest + right.usage)
                steps += 1
                if both.cost <= wanted.most_cost:
                    if is_within(&both, wanted.borrowing) and is_within(&both, wanted.share):
                        both.trace, both.other_trace = left.trace, right.trace
                        both.remainders = wanted.sums[left.remainders * MAX_REMAINDERS + right.remainders]
                        steps += self._insert(&both, (top - both.gain) * remainders + both.remainders)
            self.choice_log.spend(steps)
        if self.found_count > self.unbeaten.shape[0]:
            self.unbeaten = grown(self.unbeaten.base, self.found_count)
            self.choices = grown(self.choices.base, self.unbeaten.shape[0])
        for bucket in range(remainders):
            self._mark_beaten(bucket, buckets, remainders)
        self.count = 0
        for bucket in range(buckets):
            at = self.buckets[bucket]
            while at != NONE:
                both, at = self.found[at], self.found[at].next
                if both.gain != NONE:
                    both.trace = self.choice_log.link(EMPTY, both.trace, both.other_trace)
                    self.choices[self.count] = both
                    self.count += 1
        return 0

    cdef int _insert(self, const Choice* choice, int bucket) except -1:
        """Put the choice in its bucket in place of any that it beats, and return the steps taken."""
        cdef int steps = 0, before = NONE, spare = NONE, at = self.buckets[bucket]
        while at != NONE:
            steps += 1
            if is_as_good(&self.found[at], choice):
                return steps
            if not is_as_good(choice, &self.found[at]):
                before = at
            elif before == NONE:
                spare, self.buckets[bucket] = at, self.found[at].next
            else:
                spare, self.found[before].next = at, self.found[at].next
            at = self.found[at].next
        if spare == NONE:
            if self.found_count == self.found.shape[0]:
                if self.found_count >= MAX_CHOICES:
                    raise OutOfSteps
                self.found = grown(self.found.base, self.found_count + 1)
            spare = self.found_count
            self.found_count += 1
        self.found[spare] = choice[0]
        self.found[spare].next, self.buckets[bucket] = self.buckets[bucket], spare
        return steps + 1

    cdef int _mark_beaten(self, int first, int end, int step) except -1:
        """Set to -1 the gain of each choice in these buckets that one in an earlier bucket beats."""
        cdef int at, position, kept, unbeaten = 0
        cdef int64_t steps = 0
        cdef Choice* choice
        while first < end:
            at, first = self.buckets[first], first + step
            while at != NONE:
                choice, kept = &self.found[at], 0
                steps += unbeaten + 3
                for position in range(unbeaten):
                    if is_as_good(&self.found[self.unbeaten[position]], choice):
                        choice.gain = NONE
                        break
                else:
                    for position in range(unbeaten):
                        if not is_as_good(choice, &self.found[self.unbeaten[position]]):
                            self.unbeaten[kept] = self.unbeaten[position]
                            kept += 1
                    self.unbeaten[kept], unbeaten = at, kept + 1
                at = choice.next
        return self.choice_log.spend(steps)

    cdef void cap_usage(self, int64_t most) noexcept:
        """Count no more usage than `most`. The next merge drops the choices that are then beaten."""
        cdef int position
        for position in range(self.count):
            self.choices[position].usage = min(self.choices[position].usage, most)
            self.choices[position].rest = min(self.choices[position].rest, most)
