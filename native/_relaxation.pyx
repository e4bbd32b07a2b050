"""Computes a lower bound on the cost of making room in one domain, and the victims behind that bound.

A relaxation is an easier version of a problem whose best answer never costs more than the real one. Here the
easier problem is a knapsack of independent items. An item is either one candidate with all the sites that it
frees alone, or one site with all the candidates that must leave it.

The knapsack is exact as long as no candidate is in two items. A candidate that is in several is split: each
of those items pays only a part of its cost.

Sites that take from one disruption budget are chosen together, within what is left of it. A site counts only
against its tightest budget, so the others are left to the search.
"""

cimport cython
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from slicewright.kernels._base cimport NONE, compare, grown, int_array, struct_array
from slicewright.kernels._candidates cimport TAKEN, UNDECIDED, Candidate, Candidates
from slicewright.kernels._cost_curve cimport EMPTY
from slicewright.kernels._demands cimport MAX_LEVELS
from slicewright.kernels._hosts cimport MAX_RESOURCES
from slicewright.kernels._knapsack cimport may_improve
from slicewright.kernels._sites cimport (
    FIXED, HOST_CHOICE, PARTITION_CHOICE, add_freed, candidate_at, units_in,
)

from slicewright.kernels._base import OutOfSteps

cdef enum:
    SITE_STEPS = 20
    MAX_HOST_CANDIDATES = 1024
    MAX_BUDGET_PODS = 64  # A larger budget is left to the search.


cdef int by_first_three(const void* left, const void* right) noexcept nogil:
    return compare(left, right, 3)


@cython.final
cdef class Relaxation:
    """Turns the sites of one domain into knapsack items, given the victims taken and spared so far."""

    def __init__(self, Sites sites, Knapsack knapsack):
        self.sites, self.knapsack = sites, knapsack
        self.victim_set, self.choice_log = knapsack.victim_set, knapsack.choice_log
        self.curves = [CostCurve(self.choice_log) for _ in range(MAX_LEVELS)]
        self.of_host = CostCurve(self.choice_log)
        self.by_pods_taken, self.budgeted = [], struct_array(sizeof(BudgetedSite), 8)
        self.occurrences, self.on_host, self.cost = (
            struct_array(sizeof(Occurrence), 8), struct_array(sizeof(HostCandidate), 8), int_array(8)
        )

    cdef CostCurve solve(self, int domain):
        """Return a curve whose entry at its limit is the lower bound. If it falls short, nothing fits.

        That entry's trace lists candidates by number. It also lists PARTITION_CHOICE sites, each as its
        position plus the number of candidates.
        """
        cdef int first = self.sites.domains[domain].first, end = self.sites.domains[domain].end
        self.choice_log.spend((end - first) * SITE_STEPS)
        self._count_occurrences(first, end)
        self.most_items = self.sites.need
        if not self.sites.roundings:
            self.most_items = max(1, self.sites.need - self._free_units(first, end))
        self._fill_curve(first, end, 0)
        return self.curves[0]

    cdef bint is_split(self, int candidate) noexcept:
        """Return whether the last bound divided the candidate's cost among several items."""
        return min(self.occurrences[candidate].items, self.most_items) > 1

    cdef int64_t cost_per_item(self, int candidate) noexcept:
        """Return the part of the candidate's cost that each of its items pays.

        A cheapest choice never has more items than the units that it needs, so that limits the divisor.
        """
        cdef int64_t cost = self.victim_set.candidates.rows[candidate].cost
        return (
            cost // min(self.occurrences[candidate].items, self.most_items)
            if self.is_split(candidate)
            else cost
        )

    cdef Occurrence* _occurrence(self, int candidate) noexcept:
        cdef Occurrence* occurrence = &self.occurrences[candidate]
        if occurrence.domain_stamp != self.domain_stamp:
            occurrence.domain_stamp, occurrence.items = self.domain_stamp, 0
        return occurrence

    cdef int begin_count(self) except -1:
        """Forget in how many items each candidate occurs."""
        if self.victim_set.candidates.count >= self.occurrences.shape[0]:
            self.occurrences = grown(self.occurrences.base, self.victim_set.candidates.count + 1)
            self.cost = grown(self.cost.base, self.occurrences.shape[0])
        self.domain_stamp += 1
        return 0

    cdef int count_on_host(self, int host) except -1:
        """Count the host as one item of each of its candidates."""
        cdef int position
        for position in range(self.list_on_host(host)):
            self._occurrence(self.on_host[position].candidate).items += 1
        return 0

    cdef int _count_occurrences(self, int first, int end) except -1:
        cdef Sites sites = self.sites
        cdef int position, member
        cdef int finest = sites.round_levels[sites.roundings - 1] if sites.roundings else NONE
        cdef Site* site
        cdef Occurrence* occurrence
        self.begin_count()
        for position in range(first, end):
            site = &sites.rows[position]
            self.group_stamp += position == first or site.boundary_level <= finest
            if site.kind == HOST_CHOICE:
                site.base = sites.load_host(site.place, False)
                self.count_on_host(site.place)
                continue
            site.undecided = self.count_undecided(site)
            if site.undecided == 1 and site.kind == FIXED:
                occurrence = self._occurrence(self._only_undecided(site))
                occurrence.items += occurrence.group_stamp != self.group_stamp
                occurrence.group_stamp = self.group_stamp
            elif site.undecided > 0:
                for member in range(site.first_member, site.first_member + site.members):
                    self._occurrence(sites.members[member]).items += 1
        return 0

    cdef int count_undecided(self, Site* site) noexcept:
        """Return how many members have yet to be taken, or -1 if the site cannot be freed."""
        cdef int member, candidate, count = 0
        for member in range(site.first_member, site.first_member + site.members):
            candidate = self.sites.members[member]
            if self.victim_set.candidates.rows[candidate].state != TAKEN:
                if not self.victim_set.may_take(candidate):
                    return NONE
                count += 1
        if count > 1:
            if not self.victim_set.may_take_together(&self.sites.members[site.first_member], site.members):
                return NONE
        return (
            NONE
            if site.kind == PARTITION_CHOICE and self.sites.host_without_room(site, True) != NONE
            else count
        )

    cdef int _only_undecided(self, Site* site) noexcept:
        cdef int member = site.first_member
        while self.victim_set.candidates.rows[self.sites.members[member]].state != UNDECIDED:
            member += 1
        return self.sites.members[member]

    cdef int list_on_host(self, int host) except -1:
        """List in `on_host` the host's candidates that may be taken, and return how many there are."""
        cdef int candidate, count = 0, allocation = self.sites.hosts.rows[host].first_allocation
        cdef Candidate* row
        while allocation != NONE:
            candidate = candidate_at(self.sites, allocation)
            if candidate != NONE and self.victim_set.may_take(candidate):
                if count == MAX_HOST_CANDIDATES:
                    raise OutOfSteps
                if count == self.on_host.shape[0]:
                    self.on_host = grown(self.on_host.base, count + 1)
                row = &self.victim_set.candidates.rows[candidate]
                self.on_host[count] = HostCandidate(row.rank, row.cost, row.tie_break, candidate, allocation)
                count += 1
            allocation = self.sites.hosts.allocations[allocation].next_on_host
        self.choice_log.spend(count * SITE_STEPS)
        return count

    cdef void sort_on_host(self, int count) noexcept:
        """Put the cheapest candidates first."""
        qsort(&self.on_host[0], count, sizeof(HostCandidate), by_first_three)

    cdef int64_t _free_units(self, int first, int end) noexcept:
        cdef int position
        cdef int64_t units = 0
        cdef Site* site
        for position in range(first, end):
            site = &self.sites.rows[position]
            units += site.base + (site.gain if site.kind == FIXED and not site.undecided else 0)
        return units

    cdef int _fill_curve(self, int first, int end, int rounding) except -1:
        """Fill `curves[rounding]` for these sites, rounding the units in each domain to its multiple."""
        cdef Sites sites = self.sites
        cdef CostCurve inner, curve = self.curves[rounding]
        cdef int stop
        cdef int64_t free
        if rounding == sites.roundings:
            free = self._free_units(first, end)
            curve.reset(max(0, sites.need - free), self.victim_set.width)
            if curve.limit:
                self._add_items(curve, first, end)
            return curve.shift(free, sites.need) if rounding else 0
        curve.reset(sites.need, self.victim_set.width)
        inner = self.curves[rounding + 1]
        while first < end:
            stop = first + 1
            while stop < end and sites.rows[stop].boundary_level > sites.round_levels[rounding]:
                stop += 1
            self._fill_curve(first, stop, rounding + 1)
            inner.reach = min(inner.reach, sites.round_caps[rounding])
            inner.round_to(sites.round_multiples[rounding])
            curve.merge(inner)
            first = stop
        return 0

    cdef int _add_items(self, CostCurve curve, int first, int end) except -1:
        cdef int position, candidate, budgeted = 0, start = 0
        cdef Site* site
        cdef Occurrence* occurrence
        self.group_stamp += 1
        self.knapsack.clear()
        for position in range(first, end):
            site = &self.sites.rows[position]
            if site.kind == FIXED and site.undecided == 1:
                candidate = self._only_undecided(site)
                occurrence = &self.occurrences[candidate]
                if occurrence.group_stamp != self.group_stamp:
                    occurrence.group_stamp = self.group_stamp
                    occurrence.position = self.knapsack.put(candidate, 0, self.cost_per_item(candidate))
                self.knapsack.items[occurrence.position].gain = min(
                    self.knapsack.items[occurrence.position].gain + site.gain, curve.limit
                )
        self.knapsack.pack(curve)
        for position in range(first, end):
            site = &self.sites.rows[position]
            if site.kind == HOST_CHOICE:
                self._add_host_choice(curve, site.place)
            elif site.undecided > 1 or (site.kind == PARTITION_CHOICE and site.undecided != NONE):
                if self.victim_set.candidates.has_budgets:
                    if budgeted == self.budgeted.shape[0]:
                        self.budgeted = grown(self.budgeted.base, budgeted + 1)
                    self.budgeted[budgeted] = self._tightest_budget(position)
                    if self.budgeted[budgeted].pods:
                        budgeted += 1
                        continue
                self._add_whole_site(curve, position)
        qsort(&self.budgeted[0], budgeted, sizeof(BudgetedSite), by_first_three)
        for position in range(1, budgeted + 1):
            if position == budgeted or self.budgeted[position].budget != self.budgeted[start].budget:
                self._add_within_budget(curve, start, position)
                start = position
        return 0

    cdef BudgetedSite _tightest_budget(self, int position) noexcept:
        """Return the budget of which the site takes the largest part. A split member pays only its share."""
        cdef Site* site = &self.sites.rows[position]
        cdef Candidates candidates = self.victim_set.candidates
        cdef BudgetedSite tightest = BudgetedSite(NONE, 0, position)
        cdef int member, other, candidate, budget
        cdef int64_t pods
        cdef int64_t* left = &candidates.budgets_left[0]
        cdef Candidate* row
        for member in range(site.first_member, site.first_member + site.members):
            budget, pods = candidates.rows[self.sites.members[member]].budget, 0
            if budget == NONE or budget == tightest.budget or left[budget] > MAX_BUDGET_PODS:
                continue
            for other in range(member, site.first_member + site.members):
                candidate = self.sites.members[other]
                row = &candidates.rows[candidate]
                if row.budget == budget and row.state == UNDECIDED:
                    pods += self.victim_set.disruptions(candidate) // self.occurrences[candidate].items
            if pods and (not tightest.pods or pods * left[tightest.budget] > tightest.pods * left[budget]):
                tightest.budget, tightest.pods = budget, pods
        return tightest

    cdef int _add_within_budget(self, CostCurve curve, int first, int end) except -1:
        """Add these entries of `budgeted`, which share a budget. Curve n may take up to n of its pods."""
        cdef int entry, pods, gain, trace
        cdef int left = self.victim_set.candidates.budgets_left[self.budgeted[first].budget]
        cdef BudgetedSite* each
        # A cheapest choice has no more sites than the units that it needs, and the last takes most pods.
        if self.budgeted[end - 1].pods * min(end - first, curve.limit) <= left:
            for entry in range(first, end):
                self._add_whole_site(curve, self.budgeted[entry].position)
            return 0
        for pods in range(left + 1):
            if pods == len(self.by_pods_taken):
                self.by_pods_taken.append(CostCurve(self.choice_log))
            (<CostCurve> self.by_pods_taken[pods]).reset(curve.limit, curve.width)
        for entry in range(first, end):
            each = &self.budgeted[entry]
            gain = self.sites.rows[each.position].gain
            trace = self._price_whole_site(each.position, curve.width)
            if may_improve(curve, curve.limit, &self.cost[0]):
                for pods in range(left, each.pods - 1, -1):
                    (<CostCurve> self.by_pods_taken[pods]).add_from(
                        self.by_pods_taken[pods - each.pods], gain, &self.cost[0], trace
                    )
        return curve.merge(self.by_pods_taken[left])

    cdef int _add_whole_site(self, CostCurve curve, int position) except -1:
        """Add one item that takes all of a site's undecided members."""
        cdef int trace = self._price_whole_site(position, curve.width)
        if may_improve(curve, curve.limit, &self.cost[0]):
            curve.add(self.sites.rows[position].gain, &self.cost[0], trace)
        return 0

    cdef int _price_whole_site(self, int position, int width) except -2:
        """Set `cost` to that of all the site's undecided members, and return their trace."""
        cdef Site* site = &self.sites.rows[position]
        cdef int member, candidate, trace = EMPTY
        memset(&self.cost[0], 0, width * sizeof(int64_t))
        if site.kind == PARTITION_CHOICE:
            trace = self.choice_log.link(self.victim_set.candidates.count + position, EMPTY, EMPTY)
        for member in range(site.first_member, site.first_member + site.members):
            candidate = self.sites.members[member]
            if self.victim_set.candidates.rows[candidate].state == UNDECIDED:
                self.cost[self.victim_set.candidates.rows[candidate].tier] += self.cost_per_item(candidate)
                trace = self.choice_log.link(candidate, trace, EMPTY)
        return trace

    cdef int _add_host_choice(self, CostCurve curve, int host) except -1:
        """Add a host whose gain depends on which of its candidates are taken."""
        cdef int128 at_most[MAX_RESOURCES]
        cdef int entry, count = self.list_on_host(host), base = self.sites.load_host(host, False)
        memcpy(at_most, self.sites.available, self.sites.demand.length * sizeof(int128))
        self.sort_on_host(count)
        for entry in range(count):
            add_freed(self.sites, at_most, self.on_host[entry].allocation, 1)
        memset(&self.cost[0], 0, curve.width * sizeof(int64_t))
        self.of_host.reset(curve.limit, curve.width)
        self._try_subsets(count, self.sites.available, at_most, base, EMPTY)
        return curve.merge(self.of_host)

    cdef int _try_subsets(self, int left, int128* available, int128* at_most, int base, int trace) except -1:
        """Add the useful subsets of the first `left` candidates in `on_host`, sparing the costliest first."""
        cdef CostCurve curve = self.of_host
        cdef int gain = min(units_in(self.sites, available) - base, curve.limit)
        cdef int reach = min(units_in(self.sites, at_most) - base, curve.limit)
        self.choice_log.spend(SITE_STEPS)
        curve.add_alternative(gain, &self.cost[0], trace)
        if reach == gain or not may_improve(curve, reach, &self.cost[0]):
            return 0
        cdef HostCandidate entry = self.on_host[left - 1]
        cdef int tier = self.victim_set.candidates.rows[entry.candidate].tier
        add_freed(self.sites, at_most, entry.allocation, -1)
        self._try_subsets(left - 1, available, at_most, base, trace)
        add_freed(self.sites, at_most, entry.allocation, 1)
        if not self.victim_set.budgets_allow(entry.candidate, False):
            return 0
        add_freed(self.sites, available, entry.allocation, 1)
        self.cost[tier] += self.cost_per_item(entry.candidate)
        self.victim_set.book_disruptions(entry.candidate, -1)
        try:
            self._try_subsets(
                left - 1, available, at_most, base, self.choice_log.link(entry.candidate, trace, EMPTY)
            )
        finally:
            self.victim_set.book_disruptions(entry.candidate, 1)
        self.cost[tier] -= self.cost_per_item(entry.candidate)
        add_freed(self.sites, available, entry.allocation, -1)
        return 0
