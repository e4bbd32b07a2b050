"""Places a gang of identical pods so that it spans the fewest topology domains, widest level first.

The placer adds up the room in every domain, and finds the narrowest level at which one domain holds all the
pods. Inside such a domain it uses best fit: it fills the children with the most room, and puts the remaining
pods in the tightest child that holds them.

Counting the fewest domains that each level needs by itself gives a lower bound. Best fit usually meets that
bound, which proves it optimal. Where it does not, a cost curve finds the optimum.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from slicewright.kernels._base cimport NONE, compare, grown, int_array, struct_array
from slicewright.kernels._cost_curve cimport EMPTY, ChoiceLog, CostCurve, cost_at
from slicewright.kernels._demands cimport MAX_LEVELS, GangDemand
from slicewright.kernels._domains cimport DomainArrays
from slicewright.kernels._hosts cimport MAX_ROOM, HostTable, room_in

from slicewright.kernels._base import OutOfSteps

cdef struct Ranked:
    int64_t key
    int64_t domain

# This has the same layout as Ranked, so that by_key sorts it by leaf.
cdef struct LeafPods:
    int64_t leaf
    int64_t pods


cdef int by_key(const void* left, const void* right) noexcept nogil:
    return compare(left, right, 2)


@cython.final
cdef class GangPlacer:
    """Finds the most compact placement of a gang of identical pods on the nodes' free room."""

    cdef HostTable hosts
    cdef DomainArrays domains
    cdef GangDemand demand
    cdef ChoiceLog choice_log
    cdef list curves
    cdef int64_t[::1] room
    cdef Ranked[::1] ranked
    cdef LeafPods[::1] taken
    cdef int taken_count
    cdef int64_t spanned[MAX_LEVELS]
    cdef int64_t best[MAX_LEVELS]

    def __init__(self, HostTable hosts):
        self.hosts, self.choice_log = hosts, ChoiceLog()
        self.curves = [CostCurve(self.choice_log) for _ in range(MAX_LEVELS)]
        self.room = int_array(8)
        self.ranked, self.taken = struct_array(sizeof(Ranked), 8), struct_array(sizeof(LeafPods), 8)

    @property
    def steps_left(self):
        """The steps that the last `place` left of its budget."""
        return self.choice_log.steps_left

    def rooms(self, DomainArrays domains, GangDemand demand, const uint8_t[::1] refusals):
        """Return how many of the pods fit in each domain of the required level."""
        cdef int level = demand.required
        self._compute_rooms(domains, demand, refusals)
        return self.room.base[domains.level_starts[level]:domains.level_starts[level + 1]].copy()

    def place(self, DomainArrays domains, GangDemand demand, const uint8_t[::1] refusals, int64_t steps):
        """Return ([(host, pods)] in rank order, whether that is proved optimal), or None if it cannot fit.

        Hosts whose entry in `refusals` is not zero are left out.
        """
        self.choice_log.steps_left = steps
        self._compute_rooms(domains, demand, refusals)
        found = self._place()
        if found is not None and demand.avoided is not None and demand.counted != NONE:
            return self._rather_not_avoided(found, refusals)
        return found

    cdef tuple _place(self):
        cdef int level, count, narrowest = -1
        cdef DomainArrays domains = self.domains
        cdef GangDemand demand = self.demand
        if self.room[0] < demand.pods:
            return None
        if demand.counted == NONE:
            self._fill_tightest_first()
            return self._placement(), True
        # A domain's room does not show the caps of the domains around it.
        while narrowest < demand.counted and demand.caps[narrowest + 1] >= demand.pods:
            narrowest += 1
        for level in range(narrowest, demand.required - 1, -1):
            count = self._sort_by_room(
                domains.level_starts[level], domains.level_starts[level + 1], 1, demand.pods
            )
            if count:
                return self._best_of(level, count)
        return None

    cdef tuple _rather_not_avoided(self, tuple found, const uint8_t[::1] refusals):
        """Return a placement off the avoided hosts if it is as good as `found`, and otherwise `found`."""
        cdef int64_t to_match[MAX_LEVELS]
        cdef int host
        for host, _ in found[0]:
            if self._reluctance(host):
                memcpy(to_match, self.best, sizeof(to_match))
                self._compute_rooms(self.domains, self.demand, refusals, True)
                other = self._place()
                if other is not None and compare(self.best, to_match, self.demand.counted + 1) <= 0:
                    return other[0], found[1]
                break
        return found

    cdef inline int _reluctance(self, int host) noexcept:
        """Return 0 for a host without the avoided resources, 1 if all of them are taken, and otherwise 2."""
        cdef int entry, column, reluctance = 0
        for entry in range(self.demand.avoided.length):
            column = self.demand.avoided.columns[entry]
            if self.hosts.free[host, column] > 0:
                return 2
            reluctance |= self.hosts.capacity[host, column] > 0
        return reluctance

    cdef int _compute_rooms(
        self, DomainArrays domains, GangDemand demand, const uint8_t[::1] refusals, bint avoid=False
    ) except -1:
        cdef int leaf, host, leaves = domains.level_starts[domains.depth]
        cdef int multiple = demand.multiples[domains.depth]
        cdef int64_t room, most = min(demand.caps[domains.depth], <int64_t> MAX_ROOM)
        self.domains, self.demand = domains, demand
        if leaves + domains.hosts.shape[0] > self.room.shape[0]:
            self.room = grown(self.room.base, leaves + domains.hosts.shape[0])
            self.ranked = grown(self.ranked.base, self.room.shape[0])
            self.taken = grown(self.taken.base, self.room.shape[0])
        for leaf in range(domains.hosts.shape[0]):
            host = domains.hosts[leaf]
            if refusals[host] or (avoid and self._reluctance(host)):
                room = 0
            else:
                room = room_in(&self.hosts.free[host, 0], demand.pod, most)
            self.room[leaves + leaf] = room if multiple == 1 else room - room % multiple
        self._sum_up(0, 1, 0, domains.depth)
        return 0

    cdef void _sum_up(self, int first, int end, int level, int known_level) noexcept:
        cdef int domain, child
        cdef int64_t room
        if level == known_level:
            return
        self._sum_up(self.domains.first_child[first], self.domains.first_child[end], level + 1, known_level)
        for domain in range(first, end):
            room = 0
            for child in range(self.domains.first_child[domain], self.domains.first_child[domain + 1]):
                room += self.room[child]
            room = min(room, self.demand.caps[level])
            self.room[domain] = room - room % self.demand.multiples[level]

    cdef int _sort_by_room(self, int first, int end, int direction, int64_t least=1) noexcept:
        """List in ranked[first:] the domains with at least `least` room, and return how many there are.

        A `direction` of 1 puts the least room first, and -1 the most.
        """
        cdef int domain, count = 0
        cdef bint in_order = True
        for domain in range(first, end):
            if self.room[domain] >= least:
                self.ranked[first + count] = Ranked(direction * self.room[domain], domain)
                if count and self.ranked[first + count - 1].key > self.ranked[first + count].key:
                    in_order = False
                count += 1
        if not in_order:
            qsort(&self.ranked[first], count, sizeof(Ranked), by_key)
        return count

    cdef void _fill_tightest_first(self) noexcept:
        cdef int leaves = self.domains.level_starts[self.domains.depth]
        cdef int64_t left = self.demand.pods
        cdef int position, count = self._sort_by_room(leaves, leaves + self.domains.hosts.shape[0], 1)
        cdef int reluctance
        cdef Ranked leaf
        self.taken_count = 0
        for reluctance in range(3):
            for position in range(leaves, leaves + count):
                if left <= 0:
                    return
                leaf = self.ranked[position]
                if self.demand.avoided is None or (
                    reluctance == self._reluctance(self.domains.hosts[leaf.domain - leaves])
                ):
                    self.taken[self.taken_count] = LeafPods(leaf.domain, min(left, leaf.key))
                    self.taken_count += 1
                    left -= leaf.key

    cdef tuple _best_of(self, int level, int count):
        """Return the best placement within any one of the level's `count` ranked domains, tightest first."""
        cdef int64_t* best = self.best
        cdef int64_t bound[MAX_LEVELS]
        cdef int position, domain, width = self.demand.counted + 1
        cdef bint proved = True
        placement = None
        for position in range(count if level < self.demand.counted else 1):
            domain = self.ranked[self.domains.level_starts[level] + position].domain
            self._bound(domain, level, bound)
            if placement is not None and compare(bound, best, width) >= 0:
                continue
            self._best_fit(domain, level)
            if compare(self.spanned, bound, width):
                try:
                    self._improve(domain, level)
                except OutOfSteps:
                    proved = False
            if placement is None or compare(self.spanned, best, width) < 0:
                memcpy(best, self.spanned, sizeof(self.spanned))
                placement = self._placement()
        return placement, proved

    cdef void _bound(self, int first, int level, int64_t* bound) noexcept:
        """Write to `bound` the fewest domains that each level below domain `first` needs by itself."""
        cdef int end = first + 1
        cdef int64_t left
        memset(bound, 0, MAX_LEVELS * sizeof(int64_t))
        while level < self.demand.counted:
            first, end, level = self.domains.first_child[first], self.domains.first_child[end], level + 1
            self._sort_by_room(first, end, -1)
            left = self.demand.pods
            while left > 0:
                left += self.ranked[first + bound[level]].key
                bound[level] += 1

    cdef void _best_fit(self, int domain, int level) noexcept:
        memset(self.spanned, 0, sizeof(self.spanned))
        self.taken_count = 0
        self._distribute(domain, level, self.demand.pods)

    cdef void _distribute(self, int domain, int level, int64_t pods) noexcept:
        """Fill the children with the most room, and put the rest in the tightest child that holds them."""
        cdef int position, end, last
        if level == self.domains.depth:
            self.taken[self.taken_count] = LeafPods(domain, pods)
            self.taken_count += 1
            return
        position = self.domains.first_child[domain]
        end = position + self._sort_by_room(position, self.domains.first_child[domain + 1], -1)
        while -self.ranked[position].key < pods:
            self.spanned[level + 1] += 1
            self._distribute(self.ranked[position].domain, level + 1, -self.ranked[position].key)
            pods += self.ranked[position].key
            position += 1
        last = position
        while position < end and -self.ranked[position].key >= pods:
            if self.ranked[position].key != self.ranked[last].key:
                last = position
            position += 1
        self.spanned[level + 1] += 1
        self._distribute(self.ranked[last].domain, level + 1, pods)

    cdef int _improve(self, int domain, int level) except -1:
        """If some choice of domains beats best fit, hide all the other domains and run best fit again."""
        cdef CostCurve curve = self.curves[level]
        cdef int entry, chosen, below, first = domain, end = domain + 1, counted = self.demand.counted
        self.choice_log.used = 0
        self._fill_curve(domain, level)
        if compare(cost_at(curve, self.demand.pods), self.spanned, counted + 1) >= 0:
            return 0
        chosen = self.choice_log.list_items(curve.traces[self.demand.pods])
        for below in range(level, counted):
            first, end = self.domains.first_child[first], self.domains.first_child[end]
        for entry in range(chosen):
            self.room[self.choice_log.items[entry]] *= -1
        for entry in range(first, end):
            self.room[entry] = max(0, -self.room[entry])
        self._sum_up(domain, domain + 1, level, counted)
        self._best_fit(domain, level)
        return 0

    cdef int _fill_curve(self, int domain, int level) except -1:
        """Fill this level's curve with the fewest domains that n pods span below `domain`."""
        cdef CostCurve curve = self.curves[level], inner = self.curves[level + 1]
        cdef int child, trace = EMPTY
        cdef int first = self.domains.first_child[domain], end = self.domains.first_child[domain + 1]
        cdef int64_t cost[MAX_LEVELS]
        cdef int64_t held = 0
        curve.reset(self.demand.pods, self.demand.counted + 1)
        if level + 1 == self.demand.counted:
            memset(cost, 0, sizeof(cost))
            for child in range(first, first + self._sort_by_room(first, end, -1)):
                if held < self.demand.pods:
                    held -= self.ranked[child].key
                    cost[level + 1] += 1
                    trace = self.choice_log.link(self.ranked[child].domain, trace, EMPTY)
                    curve.add_alternative(held, cost, trace)
        else:
            for child in range(first, end):
                if self.room[child]:
                    self._fill_curve(child, level + 1)
                    inner.add_fixed_cost(level + 1, 1)
                    curve.merge(inner)
        curve.reach = min(curve.reach, self.demand.caps[level])
        curve.round_to(self.demand.multiples[level])
        return 0

    cdef list _placement(self):
        cdef int entry, leaves = self.domains.level_starts[self.domains.depth]
        qsort(&self.taken[0], self.taken_count, sizeof(LeafPods), by_key)
        return [
            (self.domains.hosts[self.taken[entry].leaf - leaves], self.taken[entry].pods)
            for entry in range(self.taken_count)
        ]
