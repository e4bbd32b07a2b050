"""The dynamic programme behind placement and preemption: the least cost of getting at least n units.

A cost curve holds that least cost for every n up to a limit. A unit is whatever the caller needs, such as a
pod or a TPU partition. The caller adds items, each with a gain in units and a cost, and merges the curves of
independent parts of the cluster. Costs are vectors that compare lexicographically.

Each entry of a curve keeps a trace: a tree of shared links that lists the items chosen for that entry. An
answer can therefore be read off without a second pass.
"""

cimport cython
from libc.string cimport memcpy, memmove, memset
from posix.time cimport CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec

from slicewright.kernels._base cimport compare, grown, int_array, struct_array

from slicewright.kernels._base import OutOfSteps, on_progress

cdef enum:
    # A larger table would take hundreds of megabytes, so it counts as running out of steps.
    MAX_LINKS = 1 << 24
    MAX_COST_ENTRIES = 1 << 24
    PROGRESS_BITS = 18  # About a millisecond of steps.


cdef double thread_seconds() noexcept:
    cdef timespec now
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now)
    return now.tv_sec + now.tv_nsec / 1e9


@cython.final
cdef class ChoiceLog:
    """The storage for the traces of several curves, and the budget of steps that those curves share."""

    def __init__(self):
        self.links = struct_array(sizeof(Link), 4)
        self.items = int_array(4)
        self.pending = int_array(4)

    cdef void stop_in(self, double seconds) noexcept:
        """Count the steps as used up once the thread has worked for this much longer."""
        self.deadline = thread_seconds() + seconds

    cdef int spend(self, int64_t steps) except -1:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise OutOfSteps
        if (self.steps_left ^ (self.steps_left + steps)) >> PROGRESS_BITS:
            with nogil:  # Lets other threads run.
                pass
            if (report := on_progress.get()) is not None:
                report()
            if self.deadline and thread_seconds() > self.deadline:
                raise OutOfSteps
        return 0

    cdef int link(self, int item, int left, int right) except -2:
        """Return a trace that holds the item, unless it is EMPTY, and all the items of both traces."""
        if item == EMPTY and (left == EMPTY or right == EMPTY):
            return max(left, right)
        if self.used == self.links.shape[0]:
            if self.used >= MAX_LINKS:
                raise OutOfSteps
            self.links = grown(self.links.base, self.used + 1)
        self.links[self.used] = Link(item, left, right)
        self.used += 1
        return self.used - 1

    cdef int list_items(self, int trace) except -1:
        """Write the items of the trace to `items`, and return how many there are."""
        cdef int found = 0, waiting = 1
        cdef Link link
        self.pending[0] = trace
        while waiting:
            waiting -= 1
            if self.pending[waiting] == EMPTY:
                continue
            link = self.links[self.pending[waiting]]
            if waiting + 2 > self.pending.shape[0]:
                self.pending = grown(self.pending.base, waiting + 2)
            self.pending[waiting], self.pending[waiting + 1] = link.left, link.right
            waiting += 2
            if link.item != EMPTY:
                if found == self.items.shape[0]:
                    self.items = grown(self.items.base, found + 1)
                self.items[found] = link.item
                found += 1
        return found


@cython.final
cdef class CostCurve:
    """The least cost of getting at least n units, for each n up to `limit`.

    `reach` is the most units that can be had so far, so entries 0 to `reach` are set. Each is a vector of
    `width` integers. Costs never fall as the amount grows, and a tie keeps the earlier answer.
    """

    def __init__(self, ChoiceLog choice_log):
        self.choice_log = choice_log
        self.costs = int_array(8)
        self.traces = int_array(4)
        self.breakpoints = int_array(4)

    cdef int reset(self, int limit, int width) except -1:
        self.limit, self.width, self.reach = limit, max(width, 1), 0
        self._reserve(0)
        memset(cost_at(self, 0), 0, self.width * sizeof(int64_t))
        self.traces[0] = EMPTY
        return 0

    cdef int _reserve(self, int64_t reach) except -1:
        if (reach + 1) * self.width > self.costs.shape[0]:
            if (reach + 1) * self.width > MAX_COST_ENTRIES:
                raise OutOfSteps
            self.costs = grown(self.costs.base, (reach + 1) * self.width)
        if reach >= self.traces.shape[0]:
            self.traces = grown(self.traces.base, reach + 1)
            self.breakpoints = grown(self.breakpoints.base, reach + 1)
        return 0

    cdef int add_alternative(self, int64_t gain, const int64_t* cost, int trace) except -1:
        """Add a choice that can be taken instead of what the curve holds, but not together with it."""
        cdef int top = min(gain, self.limit), amount = top
        self._reserve(top)
        while amount > 0 and (amount > self.reach or compare(cost, cost_at(self, amount), self.width) < 0):
            memcpy(cost_at(self, amount), cost, self.width * sizeof(int64_t))
            self.traces[amount] = trace
            amount -= 1
        self.reach = max(self.reach, top)
        return self.choice_log.spend((top - amount + 1) * entry_steps(self.width))

    cdef int add(self, int64_t gain, const int64_t* cost, int trace, int64_t highest=UNLIMITED) except -1:
        """Add an item that can be combined with what the curve holds, up to a total of `highest` units."""
        cdef int amount, before, top = min(self.reach + gain, self.limit, highest)
        self._reserve(top)
        self.choice_log.spend((top + 1) * entry_steps(self.width))
        for amount in range(top, 0, -1):
            before = max(0, amount - gain)
            if amount > self.reach or sum_is_less(
                cost_at(self, before), cost, cost_at(self, amount), self.width
            ):
                write_sum(cost_at(self, before), cost, cost_at(self, amount), self.width)
                self.traces[amount] = self.choice_log.link(EMPTY, self.traces[before], trace)
        self.reach = max(self.reach, top)
        return 0

    cdef int add_from(self, CostCurve other, int64_t gain, const int64_t* cost, int trace) except -1:
        """Add, as alternatives to what the curve holds, each entry of `other` together with one item."""
        cdef int amount, before, top = min(other.reach + gain, self.limit)
        self._reserve(top)
        self.choice_log.spend((top + 1) * entry_steps(self.width))
        for amount in range(top, 0, -1):
            before = max(0, amount - gain)
            if amount > self.reach or sum_is_less(
                cost_at(other, before), cost, cost_at(self, amount), self.width
            ):
                write_sum(cost_at(other, before), cost, cost_at(self, amount), self.width)
                self.traces[amount] = self.choice_log.link(EMPTY, other.traces[before], trace)
        self.reach = max(self.reach, top)
        return 0

    cdef int merge(self, CostCurve other) except -1:
        """Let each entry be combined with any one entry of `other`."""
        cdef int amount, from_other, before, point, breakpoints = 0, best_before, best_from_other
        cdef int top = min(self.reach + other.reach, self.limit)
        if not other.reach:
            return 0
        # Only the last amount of each run with one trace can be the best choice.
        for from_other in range(1, other.reach + 1):
            if from_other == other.reach or other.traces[from_other] != other.traces[from_other + 1]:
                other.breakpoints[breakpoints] = from_other
                breakpoints += 1
        self._reserve(top)
        self.choice_log.spend((top + 1) * entry_steps(self.width) * (min(breakpoints, self.reach + 1) + 1))
        for amount in range(top, 0, -1):
            while breakpoints > 1 and other.breakpoints[breakpoints - 2] >= amount:
                breakpoints -= 1
            best_from_other = best_before = 0
            for point in range(breakpoints - 1, -1, -1):
                from_other = other.breakpoints[point]
                before = max(0, amount - from_other)
                if before > self.reach:
                    break
                if (amount > self.reach and not best_from_other) or sum_is_less(
                    cost_at(self, before), cost_at(other, from_other), cost_at(self, amount), self.width
                ):
                    write_sum(
                        cost_at(self, before), cost_at(other, from_other), cost_at(self, amount), self.width
                    )
                    best_before, best_from_other = before, from_other
            if best_from_other:
                self.traces[amount] = self.choice_log.link(
                    EMPTY, self.traces[best_before], other.traces[best_from_other]
                )
        self.reach = top
        return 0

    cdef int shift(self, int64_t free, int limit) except -1:
        """Add units that cost nothing, and raise the limit by as many."""
        cdef int amount
        free = min(free, limit)
        self._reserve(self.reach + free)
        memmove(cost_at(self, free), cost_at(self, 0), (self.reach + 1) * self.width * sizeof(int64_t))
        memmove(&self.traces[free], &self.traces[0], (self.reach + 1) * sizeof(int32_t))
        memset(cost_at(self, 0), 0, free * self.width * sizeof(int64_t))
        for amount in range(free):
            self.traces[amount] = EMPTY
        self.limit, self.reach = limit, self.reach + free
        return 0

    cdef void round_to(self, int multiple) noexcept:
        """Count units only in whole groups of `multiple`."""
        cdef int amount
        self.reach -= self.reach % multiple
        for amount in range(self.reach - 1, 0, -1):
            if amount % multiple:
                memcpy(cost_at(self, amount), cost_at(self, amount + 1), self.width * sizeof(int64_t))
                self.traces[amount] = self.traces[amount + 1]

    cdef void add_fixed_cost(self, int entry, int64_t amount) noexcept:
        """Add `amount` to one entry of the cost vector of every choice that takes anything."""
        cdef int taken
        for taken in range(1, self.reach + 1):
            cost_at(self, taken)[entry] += amount


def cheapest(groups, int need, int width):
    """Return the least cost of at least `need` units and the options taken, or None if there are too few.

    An option is (gain, cost), and at most one is taken from each group. Tests use this to reach the curve.
    """
    cdef ChoiceLog choice_log = ChoiceLog()
    cdef CostCurve total = CostCurve(choice_log), group = CostCurve(choice_log)
    cdef int64_t[::1] cost = grown(int_array(8), width)
    cdef int entry
    choice_log.steps_left = 1 << 60
    total.reset(need, width)
    options = []
    for index, members in enumerate(groups):
        group.reset(need, width)
        for position, (gain, values) in enumerate(members):
            for entry in range(width):
                cost[entry] = values[entry]
            if len(members) == 1:
                total.add(gain, &cost[0], choice_log.link(len(options), EMPTY, EMPTY))
            else:
                group.add_alternative(gain, &cost[0], choice_log.link(len(options), EMPTY, EMPTY))
            options.append((index, position))
        total.merge(group)
    if total.reach < need:
        return None
    taken = sorted(
        [options[choice_log.items[entry]] for entry in range(choice_log.list_items(total.traces[need]))]
    )
    return tuple([cost_at(total, need)[entry] for entry in range(width)]), taken
