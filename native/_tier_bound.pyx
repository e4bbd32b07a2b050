"""Bounds the cost of making room in one tier, under the limits of all queues and cohorts together.

A large gang needs more victims than most accounts may lose, and the main relaxation sees only a part of that.
This one keeps every account's limit, and in return counts the cost in a single tier. The more protected tiers
are spared, and the less protected ones go for free.

Each site's gain is credited to one of the candidates that must leave it. The others are left out, unless they
can be added to that one. If none that is left out has a cost or a limit, the bound is exact.

Where units count only in whole multiples, such as the cubes of a slice in each block, a choice also records
what is left over in each of those domains. With too many domains for that, every unit counts.
"""

cimport cython

from slicewright.kernels._account_limits cimport UNLIMITED_GROUP, Group
from slicewright.kernels._base cimport INT64_MAX, NONE, compare, grown, int128, int_array, struct_array
from slicewright.kernels._candidates cimport TAKEN, UNDECIDED, Candidate
from slicewright.kernels._cost_curve cimport EMPTY
from slicewright.kernels._sites cimport HOST_CHOICE, add_freed, candidate_at, units_in
from slicewright.kernels._usage_curve cimport Wanted, no_victims

cdef enum:
    SITE_STEPS = 10
    ITEM_STEPS = 30
    # What `owners` holds for a site before its gain is credited.
    NO_GAIN = -1
    UNCREDITED = -2


@cython.final
cdef class TierBound:
    """The least that one tier must lose, and the victims behind that bound in `members`."""

    def __init__(self, Relaxation relaxation):
        self.relaxation, self.sites, self.victim_set = relaxation, relaxation.sites, relaxation.victim_set
        self.choice_log, self.curves = relaxation.choice_log, []
        self.limits = AccountLimits(self.victim_set, self.choice_log)
        self.offers, self.listed, self.members = struct_array(sizeof(Offer), 8), int_array(4), int_array(4)
        self.owners, self.digits, self.first_item = int_array(4), int_array(4), int_array(4)

    cdef int64_t solve(self, int domain, int tier) except -2:
        """Return the least cost in the tier besides the victims taken, or -1 if no better answer exists."""
        cdef VictimSet victim_set = self.victim_set
        cdef int position
        cdef const Choice* best
        if victim_set.candidates.count > self.offers.shape[0]:
            self.offers = grown(self.offers.base, victim_set.candidates.count)
            self.listed = grown(self.listed.base, self.offers.shape[0])
            self.members = grown(self.members.base, self.offers.shape[0])
        if self.sites.count > self.owners.shape[0]:
            self.owners = grown(self.owners.base, self.sites.count)
            self.digits = grown(self.digits.base, self.owners.shape[0])
        self.first, self.end = self.sites.domains[domain].first, self.sites.domains[domain].end
        self.stamp, self.tier, self.listed_count = self.stamp + 1, tier, 0
        self.free.gain = self.free.remainders = 0
        self._number_remainders()
        self.most_cost = victim_set.limit_cost if tier == victim_set.limit_tier else INT64_MAX
        self.choice_log.spend((self.end - self.first) * SITE_STEPS)
        for position in range(victim_set.count):
            self._offer(victim_set.taken[position])
        for position in range(self.first, self.end):
            self._read_site(position)
        self.limits.find(&self.listed[0], self.listed_count)
        self._price()
        best = self._pack()
        if best == NULL:
            return NONE
        for position in range(self.choice_log.list_items(best.trace)):
            self.offers[self.choice_log.items[position]].is_chosen = True
        self._propose()
        return best.cost

    cdef bint is_only_choice(self) except -1:
        """Return whether every choice that is as cheap as the last one includes all who pay for it.

        The second solution breaks ties against those victims, so it keeps them all only if it must.
        """
        cdef int position, chosen = 0
        cdef const Choice* best
        self.most_cost = 0
        for position in range(self.count):
            if self.pays(self.members[position]):
                self.most_cost += self.offers[self.members[position]].cost
                chosen += 1
        best = self._pack()
        return best != NULL and best.repeats == chosen

    cdef bint pays(self, int member) noexcept:
        """Return whether the member is one of the items whose costs make up the bound."""
        return self.offers[member].is_chosen and self.offers[member].cost > 0

    cdef int left_out(self, int candidate) noexcept:
        """Return how much the bound leaves out of a candidate, which is nothing unless it is a member."""
        cdef Offer* offer = &self.offers[candidate]
        if offer.stamp != self.stamp or not offer.is_member or not self._counts(candidate):
            return NOTHING_LEFT_OUT
        if offer.payer == NONE or not self.offers[offer.payer].is_chosen:
            return LEFT_OUT
        if self.limits.group_of[candidate] in (UNLIMITED_GROUP, self.offers[offer.payer].group):
            return NOTHING_LEFT_OUT
        return LOWER_LIMITS_LEFT_OUT

    cdef bint _may_go(self, int candidate) noexcept:
        return (
            candidate != NONE
            and self.victim_set.candidates.rows[candidate].tier >= self.tier
            and self.victim_set.may_take(candidate)
        )

    cdef Offer* _offer(self, int candidate) noexcept:
        if self.offers[candidate].stamp != self.stamp:
            self.offers[candidate] = Offer(self.stamp, 0, 0, 0, 0, 0, 0, 0, NONE, False, False, candidate)
            self.listed[self.listed_count] = candidate
            self.listed_count += 1
        return &self.offers[candidate]

    cdef void _number_remainders(self) noexcept:
        """Give each site the digit of its domain in a number of remainders, and tabulate their sums."""
        cdef Sites sites = self.sites
        cdef int position, left, right, digit, remainders = 1
        cdef int multiple = sites.round_multiples[0] if sites.roundings else 1
        for position in range(self.first, self.end if multiple > 1 else self.first):
            if position == self.first or sites.rows[position].boundary_level <= sites.round_levels[0]:
                if multiple > MAX_REMAINDERS // remainders:
                    multiple = remainders = 1
                    break
                remainders *= multiple
            self.digits[position] = remainders // multiple
        if multiple == self.multiple and remainders == self.remainders:
            return
        self.multiple, self.remainders = multiple, remainders
        for left in range(remainders):
            self.left_over[left] = left and left % multiple + self.left_over[left // multiple]
            for right in range(remainders):
                position, digit = left * MAX_REMAINDERS + right, 1
                self.sums[position] = 0
                while digit < remainders:
                    self.sums[position] += (left // digit + right // digit) % multiple * digit
                    digit *= multiple

    cdef void _add_gain(self, Offer* offer, int position, int64_t units) noexcept:
        offer.gain += units
        offer.remainders = self.sums[
            offer.remainders * MAX_REMAINDERS + units % self.multiple * self.digits[position]
        ]

    cdef int _read_site(self, int position) except -1:
        """Count the site's free units, and list the candidates that can add to them."""
        cdef Site* site = &self.sites.rows[position]
        cdef int member, candidate, undecided
        self.owners[position] = NO_GAIN
        if site.kind == HOST_CHOICE:
            site.base = self.sites.load_host(site.place, False)
            self.choice_log.spend(4 * SITE_STEPS)
        self._add_gain(&self.free, position, site.base)
        for member in range(site.first_member, site.first_member + site.members):
            candidate = self.sites.members[member]
            if self.victim_set.candidates.rows[candidate].state != TAKEN and not self._may_go(candidate):
                return 0
        undecided = self.relaxation.count_undecided(site)
        if undecided == NONE or (site.kind == HOST_CHOICE and not self._gain_on(site.place, site.base)):
            return 0
        if undecided:
            self.owners[position] = UNCREDITED
            for member in range(site.first_member, site.first_member + site.members):
                self._offer(self.sites.members[member]).sites += 1
        elif site.kind == HOST_CHOICE:
            self._share_out(position)
        else:
            self._add_gain(&self.free, position, site.gain)
        return 0

    cdef int _gain_on(self, int host, int base) noexcept:
        """Return the units that the host gains if all its candidates go that may."""
        cdef int allocation = self.sites.hosts.rows[host].first_allocation
        self.sites.load_host(host, False)
        while allocation != NONE:
            if self._may_go(candidate_at(self.sites, allocation)):
                add_freed(self.sites, self.sites.available, allocation, 1)
            allocation = self.sites.hosts.allocations[allocation].next_on_host
        return units_in(self.sites, self.sites.available) - base

    cdef int _share_out(self, int position) except -1:
        """Credit each candidate with the units that it frees of the host's scarcest resource, rounded up."""
        cdef Sites sites = self.sites
        cdef int host = sites.rows[position].place, base = sites.rows[position].base
        cdef int entry, candidate, scarcest = 0, allocation = sites.hosts.rows[host].first_allocation
        cdef int64_t freed, most = self._gain_on(host, base)
        cdef int128 unit
        sites.load_host(host, False)
        for entry in range(sites.demand.length):
            if (
                <double> sites.available[entry] / sites.demand.amounts[entry]
                < <double> sites.available[scarcest] / sites.demand.amounts[scarcest]
            ):
                scarcest = entry
        unit = <int128> sites.demand.amounts[scarcest] * sites.multiple
        if sites.available[scarcest] >= unit * (base + 1):  # Rounding has picked the wrong resource.
            self._add_gain(&self.free, position, most)
            return 0
        while allocation != NONE:
            candidate = candidate_at(sites, allocation)
            freed = sites.hosts.taken[allocation, sites.demand.columns[scarcest]]
            if freed > 0 and self._may_go(candidate):
                # It counts as two sites, so that it never pays for another candidate.
                self._offer(candidate).sites += 2
                self._add_gain(&self.offers[candidate], position, min(<int128> most, (freed - 1) // unit + 1))
            allocation = sites.hosts.allocations[allocation].next_on_host
        return 0

    cdef bint _counts(self, int candidate) noexcept:
        """Return whether the candidate has a cost in this tier, or is under a limit."""
        return (
            self.victim_set.candidates.rows[candidate].tier == self.tier
            or self.limits.group_of[candidate] != UNLIMITED_GROUP
        )

    cdef int _price(self) except -1:
        """Give each item its cost, usage and gain, and link the items of each group."""
        cdef int position, candidate, group
        cdef Candidate* row
        cdef Offer* offer
        self.choice_log.spend(self.listed_count * ITEM_STEPS)
        if self.limits.count > self.first_item.shape[0]:
            self.first_item = grown(self.first_item.base, self.limits.count)
        for group in range(self.limits.count):
            self.first_item[group] = NONE
            if group == len(self.curves):
                self.curves.append(UsageCurve(self.choice_log))
        for position in range(self.listed_count):
            candidate = self.listed[position]
            offer, group = &self.offers[candidate], self.limits.group_of[candidate]
            row = &self.victim_set.candidates.rows[candidate]
            offer.group = group
            offer.cost = row.cost if row.tier == self.tier and row.state == UNDECIDED else 0
            if group != UNLIMITED_GROUP:
                # A capped usage keeps sums within 64 bits.
                offer.usage = offer.largest = min(
                    self.victim_set.usage(candidate, self.limits.groups[group].column),
                    <int128> (INT64_MAX // 2 // self.listed_count),
                )
        for position in range(self.first, self.end):
            if self.owners[position] == UNCREDITED:
                self._credit(position)
        for position in range(self.listed_count):
            candidate = self.listed[position]
            offer = &self.offers[candidate]
            if not self._counts(candidate):
                self.free.gain += offer.gain
                self.free.remainders = self.sums[self.free.remainders * MAX_REMAINDERS + offer.remainders]
                offer.is_chosen = offer.gain > 0
            elif offer.gain or position < self.victim_set.count:
                offer.next, self.first_item[offer.group] = self.first_item[offer.group], candidate
        return 0

    cdef void _credit(self, int position) noexcept:
        """Credit the site's gain to one of its members.

        One that helps no other site comes first. A branch on a wider member then settles all of its sites.
        """
        cdef Site* site = &self.sites.rows[position]
        cdef int member, candidate, group, rank, owner = NONE, owner_rank = NONE
        cdef Offer* offer
        cdef Offer* other
        for member in range(site.first_member, site.first_member + site.members):
            candidate = self.sites.members[member]
            if self.victim_set.candidates.rows[candidate].state == UNDECIDED:
                offer = &self.offers[candidate]
                rank = 4 * self._counts(candidate) + 2 * (offer.sites == 1) + (offer.cost > 0)
                if rank > owner_rank or (rank == owner_rank and offer.usage > self.offers[owner].usage):
                    owner, owner_rank = candidate, rank
        self.owners[position], offer = owner, &self.offers[owner]
        self._add_gain(
            offer, position, self._gain_on(site.place, site.base) if site.kind == HOST_CHOICE else site.gain
        )
        for member in range(site.first_member, site.first_member + site.members if offer.sites == 1 else 0):
            candidate = self.sites.members[member]
            other = &self.offers[candidate]
            if candidate == owner or other.sites > 1:
                continue
            if self.victim_set.candidates.rows[candidate].state == UNDECIDED:
                offer.cost, other.payer = offer.cost + other.cost, owner
                if other.group == UNLIMITED_GROUP:
                    continue
                group = self._common_group(offer.group, other.group)
                if group == NONE:
                    other.payer = NONE
                else:
                    offer.group, offer.usage = group, offer.usage + other.usage
                    offer.largest = max(offer.largest, other.usage)

    cdef int _common_group(self, int left, int right) noexcept:
        """Return the lowest limited group that sees all that both of these lose, or -1."""
        while left != right:
            left, right = max(left, right), min(left, right)
            if self.limits.groups[left].passed_up != INT64_MAX:
                return NONE
            left = self.limits.groups[left].parent
        return left

    cdef const Choice* _pack(self) except? NULL:
        """Return the cheapest choice with enough gain, or NULL. Each group is merged into its parent."""
        cdef int group, candidate
        cdef Choice either[2]
        cdef Offer* offer
        cdef UsageCurve curve
        self.choice_log.used = self.offered = 0
        either[1] = no_victims()
        for group in range(self.limits.count):
            (<UsageCurve> self.curves[group]).reset()
            candidate = self.first_item[group]
            while candidate != NONE:
                self.offered += self.offers[candidate].gain
                candidate = self.offers[candidate].next
        for group in range(self.limits.count - 1, -1, -1):
            curve, candidate = self.curves[group], self.first_item[group]
            while candidate != NONE and curve.count:
                offer = &self.offers[candidate]
                either[0] = Choice(
                    offer.gain, offer.remainders, offer.cost, self.pays(candidate), offer.usage,
                    offer.usage - offer.largest, self.choice_log.link(candidate, EMPTY, EMPTY), EMPTY, NONE,
                )
                self._merge(group, either, 2 - (self.victim_set.candidates.rows[candidate].state == TAKEN))
                candidate = offer.next
            if not curve.count:
                return NULL
            if group != UNLIMITED_GROUP:
                curve.cap_usage(self.limits.groups[group].passed_up)
                self._merge(group, &either[1], 1)
                self._merge(self.limits.groups[group].parent, &curve.choices[0], curve.count)
        return self._cheapest(curve)

    cdef int _merge(self, int group, const Choice* choices, int count) except -1:
        """Merge choices into a group's curve, keeping those that the gain still on offer can complete."""
        cdef UsageCurve curve = self.curves[group]
        cdef Group* limits = &self.limits.groups[group]
        cdef int64_t need = self.sites.need - self.free.gain
        if not curve.count or not count:
            curve.count = 0
            return 0
        self.offered -= curve.choices[0].gain + choices[0].gain
        cdef Wanted wanted = Wanted(
            need - self.offered, max(0, need + self.left_over[self.remainders - 1]), self.most_cost,
            limits.borrowing, limits.share, self.remainders, &self.sums[0],
        )
        self.choice_log.spend(ITEM_STEPS)
        curve.merge(choices, count, &wanted)
        self.offered += curve.choices[0].gain if curve.count else 0
        return 0

    cdef const Choice* _cheapest(self, UsageCurve curve) noexcept:
        cdef int position, remainders
        cdef const Choice* choice
        cdef const Choice* best = NULL
        for position in range(curve.count):
            choice = &curve.choices[position]
            remainders = self.sums[choice.remainders * MAX_REMAINDERS + self.free.remainders]
            if choice.gain + self.free.gain - self.left_over[remainders] >= self.sites.need:
                if best == NULL or compare(&choice.cost, &best.cost, 2) < 0:
                    best = choice
        return best

    cdef void _propose(self) noexcept:
        """List the chosen items, and the other members of the sites that were credited to them."""
        cdef int position, member, owner
        cdef Site* site
        self.count = 0
        for position in range(self.listed_count):
            if self.offers[self.listed[position]].is_chosen:
                self._include(self.listed[position])
        for position in range(self.first, self.end):
            site, owner = &self.sites.rows[position], self.owners[position]
            if owner != NO_GAIN and self.offers[owner].is_chosen:
                for member in range(site.first_member, site.first_member + site.members):
                    self._include(self.sites.members[member])

    cdef void _include(self, int candidate) noexcept:
        if self.victim_set.candidates.rows[candidate].state == UNDECIDED:
            if not self.offers[candidate].is_member:
                self.offers[candidate].is_member, self.members[self.count] = True, candidate
                self.count += 1
