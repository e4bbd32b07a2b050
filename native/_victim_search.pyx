"""Finds the cheapest set of victims that makes room and that the preemption rules permit.

The method is branch and bound: split the possible sets in two, and skip any half whose lower bound on cost is
no better than the best set found so far.

At each node of the search, the relaxation proposes victims that make room, with a lower bound. If they are
permitted and really cost that little, nothing below that node is better. Otherwise the search picks one
candidate, and explores first the sets that take it and then the sets that spare it.

Where the relaxation falls short, a TierBound gets a turn. It often settles all of one tier at once.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from slicewright.kernels._base cimport INT64_MAX, NONE, compare, grown, int_array
from slicewright.kernels._candidates cimport SPARED, TAKEN, UNDECIDED, Candidates
from slicewright.kernels._cost_curve cimport ChoiceLog, CostCurve, cost_at
from slicewright.kernels._knapsack cimport Knapsack
from slicewright.kernels._mix_relaxation cimport MixRelaxation
from slicewright.kernels._relaxation cimport Relaxation
from slicewright.kernels._request_parts cimport RequestParts
from slicewright.kernels._sites cimport Sites, candidate_at
from slicewright.kernels._tier_bound cimport LEFT_OUT, NOTHING_LEFT_OUT, TierBound
from slicewright.kernels._victim_set cimport VictimSet

from slicewright.kernels._base import OutOfSteps

cdef enum:
    MAX_DEPTH = 2000
    MAX_SAVED_ENTRIES = 1 << 24
    SEARCH_NODE_STEPS = 200
    VICTIM_STEPS = 50
    # What the examination of a node returns, besides a candidate to branch on and NONE.
    AGAIN = -3  # The node has changed, and is to be examined again.
    NO_ADVICE = -4


@cython.final
cdef class Proposal:
    """Victims to add to those already taken, and a lower bound on the cost of both together."""

    cdef int64_t[::1] bound
    cdef int32_t[::1] members
    cdef int count
    cdef bint makes_room
    cdef int underestimated  # A candidate whose cost the bound does not count in full, or -1.

    def __init__(self):
        self.bound, self.members = int_array(8), int_array(4)

    cdef int reserve(self, int candidates) except -1:
        if candidates >= self.members.shape[0]:
            self.members = grown(self.members.base, candidates + 1)
            self.bound = grown(self.bound.base, self.members.shape[0])
        return 0


@cython.final
cdef class VictimSearch:
    """A branch-and-bound search for victims, which keeps its best answer over several runs."""

    cdef Sites sites
    cdef Candidates candidates
    cdef VictimSet victim_set
    cdef ChoiceLog choice_log
    cdef Knapsack knapsack
    cdef Relaxation relaxation
    cdef MixRelaxation mix_relaxation
    cdef TierBound tier_bound
    cdef RequestParts parts
    cdef CostCurve of_quota
    cdef Proposal room, quota, total, tier, best, scratch
    cdef bint has_best, found  # The best cost may be that of an answer known from elsewhere.
    cdef int64_t tier_bound_rests_until  # A number of steps left.
    cdef bint tier_bound_leads  # It was of use at the last node, so it goes before the relaxation.
    cdef int width, domain, shortfalls, violator, violators, saved_count, spared_count
    cdef int64_t[::1] domain_bounds
    cdef int64_t[::1] saved
    cdef int64_t[::1] unexplored_bound
    cdef int32_t[::1] spared

    def __init__(self, Sites sites, VictimSet victim_set):
        self.sites, self.victim_set, self.candidates, self.choice_log = (
            sites, victim_set, victim_set.candidates, ChoiceLog()
        )
        self.knapsack, self.of_quota = Knapsack(victim_set, self.choice_log), CostCurve(self.choice_log)
        self.relaxation = Relaxation(sites, self.knapsack)
        self.mix_relaxation, self.tier_bound = MixRelaxation(self.relaxation), TierBound(self.relaxation)
        self.parts = RequestParts(sites)
        self.room, self.quota, self.total = Proposal(), Proposal(), Proposal()
        self.tier, self.best, self.scratch = Proposal(), Proposal(), Proposal()
        self.domain_bounds, self.saved, self.unexplored_bound = int_array(8), int_array(8), int_array(8)
        self.spared = int_array(4)

    @property
    def steps_left(self):
        """The steps that are left of the budget given to `run`."""
        return self.choice_log.steps_left

    def start(self, known=None):
        """Forget the best answer, and begin a search of the current sites.

        Sets that cost more than the holders in `known` are left out.
        """
        cdef Proposal proposal
        cdef int entry, holder, candidate
        self.found, self.has_best, self.width = False, known is not None, max(1, self.candidates.tier_count)
        for proposal in (self.room, self.quota, self.total, self.tier, self.best, self.scratch):
            proposal.reserve(self.candidates.count)
        if self.candidates.count >= self.spared.shape[0]:
            self.spared = grown(self.spared.base, self.candidates.count + 1)
            self.unexplored_bound = grown(self.unexplored_bound.base, self.spared.shape[0])
        if known is not None:
            for entry in range(self.width):
                self.best.bound[entry] = entry == self.width - 1
            for holder in known:
                candidate = self.candidates.row_of(holder)
                if candidate == NONE:
                    raise ValueError(f"holder {holder} is no candidate")
                self.best.bound[self.candidates.rows[candidate].tier] += self.candidates.rows[candidate].cost

    def victims(self):
        """Return the cheapest permitted set of holders found since `start`, or None."""
        return self._holders(&self.best.members[0], self.best.count) if self.found else None

    cdef list _holders(self, const int32_t* members, int count):
        cdef int position
        return [self.candidates.rows[members[position]].holder for position in range(count)]

    def run(self, int64_t steps, double seconds, *, bint within_nominal=False, forced=()):
        """Search for victims that are cheaper than the best so far, within `steps` and `seconds`.

        Return None if the search completes, and otherwise a lower bound on the sets that it did not reach.

        - `within_nominal` makes the preemptor end within its nominal quota. Without it, the candidates that
          forbid the preemptor to borrow are spared.
        - `forced` lists holders that every answer includes. If one is no candidate, there is no answer.
        """
        cdef int candidate, entry, holder
        self.saved_count = self.spared_count = 0
        self.choice_log.steps_left = self.tier_bound_rests_until = steps
        self.choice_log.stop_in(seconds)
        self.tier_bound_leads = False
        self.victim_set.reset(within_nominal)
        self.parts.find()
        for entry in range(self.width):
            self.unexplored_bound[entry] = 0
        try:
            self._clear_domain_bounds()
            for candidate in range(self.candidates.count):
                if self.candidates.rows[candidate].forbids_borrowing and not within_nominal:
                    self._spare(candidate)
            for holder in forced:
                candidate = self.candidates.row_of(holder)
                if candidate == NONE or self.candidates.rows[candidate].state == SPARED:
                    return None
                self.victim_set.take(candidate)
            self._explore(0)
        except OutOfSteps:
            return tuple([self.unexplored_bound[entry] for entry in range(self.candidates.tier_count)])
        finally:
            self.victim_set.undo_to(0)
            self._undo_spared_to(0)
        return None

    cdef int _clear_domain_bounds(self) except -1:
        cdef int64_t entry, entries = <int64_t> self.sites.domain_count * self.width
        if entries > MAX_SAVED_ENTRIES:
            raise OutOfSteps
        if entries > self.domain_bounds.shape[0]:
            self.domain_bounds = grown(self.domain_bounds.base, entries)
        for entry in range(entries):
            self.domain_bounds[entry] = 0
        return 0

    cdef int _explore(self, int depth) except -1:
        cdef int choice, taken, given = self.victim_set.count
        cdef int spared = self.spared_count, saved = self.saved_count
        if depth > MAX_DEPTH:
            raise OutOfSteps
        while True:
            choice = self._examine(depth == 0)
            if choice == NONE:
                break
            if choice == AGAIN:
                continue
            taken = self.victim_set.count
            self.victim_set.take(choice)
            if not self.victim_set.find_violators():
                self._explore(depth + 1)
            self.victim_set.undo_to(taken)
            self._spare(choice)
        self.victim_set.undo_to(given)
        self._undo_spared_to(spared)
        while self.saved_count > saved:
            self.saved_count -= self.width + 1
            memcpy(
                self._bound_of(self.saved[self.saved_count]),
                &self.saved[self.saved_count + 1],
                self.width * sizeof(int64_t),
            )
        return 0

    cdef void _spare(self, int candidate) noexcept:
        self.candidates.rows[candidate].state = SPARED
        self.spared[self.spared_count] = candidate
        self.spared_count += 1

    cdef void _undo_spared_to(self, int count) noexcept:
        while self.spared_count > count:
            self.spared_count -= 1
            self.candidates.rows[self.spared[self.spared_count]].state = UNDECIDED

    cdef int _examine(self, bint at_top) except -2:
        """Return the candidate to branch on, or -1 if nothing below this node can be better."""
        cdef Proposal leading = self.room
        cdef int choice, advice = NO_ADVICE, tier = 0
        self.choice_log.spend(SEARCH_NODE_STEPS + self.victim_set.count * VICTIM_STEPS)
        if not self._could_win(&self.victim_set.cost[0]):
            return NONE
        if self.tier_bound_leads:
            if not self._could_win(self._bound_of(self.domain)):
                return NONE
            advice = self._examine_next_tier(self.width - 1, at_top)
            if advice != NO_ADVICE:
                return advice
            if not self._could_win(&self.victim_set.cost[0]):
                return NONE
        self.victim_set.update_limits(&self.best.bound[0] if self.has_best else NULL)
        if not self._propose_room():
            return NONE
        self._evaluate(self.room)
        if self.shortfalls and self._could_win(&self.room.bound[0]):
            if not self._propose_quota(0):
                return NONE
            if compare(&self.quota.bound[0], &self.room.bound[0], self.width) > 0:
                leading = self.quota
                self.quota.makes_room = self.room.makes_room and not self.room.count
            if self.parts.count > 1:
                leading = self._with_other_parts(leading)
                if leading is None:
                    return NONE
            if leading is not self.room:
                self._evaluate(leading)
        if not self._could_win(&leading.bound[0]):
            return NONE
        self._note_bound(leading, at_top)
        choice = self.violator if leading.underestimated == NONE else leading.underestimated
        if choice == NONE:
            return self._costliest(&leading.members[0], leading.count)
        if self.sites.mixes is None and self.choice_log.steps_left <= self.tier_bound_rests_until:
            while tier < self.width and self.room.bound[tier] == self.victim_set.cost[tier]:
                tier += 1
            if tier < self.width:
                advice = self._examine_next_tier(tier, at_top)
        return choice if advice == NO_ADVICE else advice

    cdef void _note_bound(self, Proposal proposal, bint at_top) noexcept:
        if at_top and compare(&proposal.bound[0], &self.unexplored_bound[0], self.width) > 0:
            memcpy(&self.unexplored_bound[0], &proposal.bound[0], self.width * sizeof(int64_t))

    cdef int _examine_next_tier(self, int highest, bint at_top) except -2:
        """Bound the most protected tier that must lose more in the current domain, and act on that.

        That tier is at most `highest`. After a turn that is of no use, the TierBound rests for twice the
        steps that it took.
        """
        cdef int64_t* bound = self._bound_of(self.domain)
        cdef int64_t before = self.choice_log.steps_left
        cdef int advice = NO_ADVICE, tier = self._propose_tier(highest)
        cdef int gain = NONE if tier == NO_ADVICE else 1
        if tier >= 0:
            gain = compare(&self.tier.bound[0], bound, tier + 1)
        if gain > 0:
            self._save_bound(self.domain)
            if tier == NONE:
                bound[0] = INT64_MAX
            else:
                memcpy(bound, &self.tier.bound[0], self.width * sizeof(int64_t))
            if self.sites.domain_count > 1:
                return AGAIN
            if tier == NONE or not self._could_win(bound):
                return NONE
            self._note_bound(self.tier, at_top)
        if gain >= 0:
            if self.has_best and compare(&self.best.bound[0], &self.tier.bound[0], tier + 1) <= 0:
                advice = self._settle_tier()
            else:
                advice = self._left_out(tier)
        self.tier_bound_leads = advice != NO_ADVICE and self.sites.domain_count == 1
        if gain <= 0 and advice == NO_ADVICE:
            self.tier_bound_rests_until = 3 * self.choice_log.steps_left - 2 * before
        return advice

    cdef int _propose_tier(self, int highest) except -2:
        """Set `tier` for the most protected tier that must lose more, and return that tier.

        Return NONE if the domain has no better answer, and NO_ADVICE if no such tier is found.
        """
        cdef VictimSet victim_set = self.victim_set
        cdef int tier, lowest = 0
        cdef int64_t cost
        cdef bint is_first = True
        while True:
            if not self._could_win(&victim_set.cost[0]):
                return NONE
            victim_set.update_limits(&self.best.bound[0] if self.has_best else NULL)
            lowest = max(lowest, victim_set.limit_tier)
            if lowest > highest:
                return NO_ADVICE
            # The search's own best answer is seldom wrong about the tier.
            tier = lowest if self.found else highest if is_first else (lowest + highest) // 2
            cost, is_first = self.tier_bound.solve(self.domain, tier), False
            if cost == NONE:
                if tier == victim_set.limit_tier:
                    return NONE
                highest = tier - 1
                continue
            self._read_tier(tier, cost)
            self._evaluate(self.tier)
            if cost:
                return tier
            lowest = tier + 1

    cdef int _read_tier(self, int tier, int64_t cost) except -1:
        cdef Proposal proposal = self.tier
        cdef int position
        memcpy(&proposal.bound[0], &self.victim_set.cost[0], self.width * sizeof(int64_t))
        proposal.bound[tier] += cost
        proposal.count = self.tier_bound.count
        for position in range(proposal.count):
            proposal.members[position] = self.tier_bound.members[position]
            self.candidates.rows[proposal.members[position]].state = TAKEN
        proposal.makes_room = self.sites.has_room(self.domain)
        for position in range(proposal.count):
            self.candidates.rows[proposal.members[position]].state = UNDECIDED
        return 0

    cdef int _settle_tier(self) except -2:
        """Take those who pay for a tier's bound, which the best answer meets, if no others could meet it."""
        cdef int position, member, open_domains = 0
        for position in range(self.sites.domain_count):
            open_domains += position != self.domain and self._could_win(self._bound_of(position))
        if open_domains or not self.tier_bound.is_only_choice():
            return NO_ADVICE
        for position in range(self.tier.count):
            member = self.tier.members[position]
            if self.tier_bound.pays(member):
                self.victim_set.take(member)
        return NONE if self.victim_set.find_violators() else AGAIN

    cdef int _left_out(self, int tier) noexcept:
        """Return the member of `tier` that is most to blame for a bound below its cost, or NO_ADVICE."""
        cdef int position, member, left_out, most = NOTHING_LEFT_OUT, costliest = NONE
        for position in range(self.tier.count):
            member = self.tier.members[position]
            if self.candidates.rows[member].tier == tier and self.tier_bound.left_out(member) == LEFT_OUT:
                costliest = self._costlier(costliest, member)
        for position in range(self.violators if costliest == NONE else 0):
            member = self.victim_set.violators[position]
            left_out = self.tier_bound.left_out(member)
            if left_out > most:
                most, costliest = left_out, member
            elif left_out == most != NOTHING_LEFT_OUT:
                costliest = self._costlier(costliest, member)
        return NO_ADVICE if costliest == NONE else costliest

    cdef inline bint _could_win(self, const int64_t* bound) noexcept:
        return compare(bound, &self.best.bound[0], self.width) < 0 if self.has_best else bound[0] != INT64_MAX

    cdef inline int64_t* _bound_of(self, int domain) noexcept:
        return &self.domain_bounds[<Py_ssize_t> domain * self.width]

    cdef bint _propose_room(self) except -1:
        """Set `room` from the domain with the least bound. Return False if no domain can do better.

        A bound from higher in the search still holds, which saves solving most domains again.
        """
        cdef int domain, first = 0
        cdef bint proposed = False
        if not self.sites.domain_count:
            return False
        self.choice_log.spend(self.sites.domain_count * self.width)
        for domain in range(self.sites.domain_count):
            if compare(self._bound_of(domain), self._bound_of(first), self.width) < 0:
                first = domain
        for domain in range(-1, self.sites.domain_count):
            if domain != first:
                proposed |= self._try_domain(first if domain == NONE else domain, proposed)
        return proposed

    cdef bint _try_domain(self, int domain, bint has_proposal) except -1:
        cdef int64_t* bound = self._bound_of(domain)
        cdef CostCurve curve
        if not self._could_win(bound) or (
            has_proposal and compare(bound, &self.room.bound[0], self.width) >= 0
        ):
            return False
        self.choice_log.used = 0
        if self.sites.mixes is None:
            curve = self.relaxation.solve(domain)
        else:
            curve = self.mix_relaxation.solve(domain)
        self._save_bound(domain)
        if not self._add_up(curve, self.scratch):
            bound[0] = INT64_MAX
            return False
        if compare(&self.scratch.bound[0], bound, self.width) > 0:
            memcpy(bound, &self.scratch.bound[0], self.width * sizeof(int64_t))
        if not self._could_win(bound) or (
            has_proposal and compare(bound, &self.room.bound[0], self.width) >= 0
        ):
            return False
        memcpy(&self.room.bound[0], bound, self.width * sizeof(int64_t))
        self.domain = domain
        self._read_room(curve)
        return True

    cdef int _save_bound(self, int domain) except -1:
        if self.saved_count + self.width + 1 > self.saved.shape[0]:
            if self.saved_count > MAX_SAVED_ENTRIES:
                raise OutOfSteps
            self.saved = grown(self.saved.base, self.saved_count + self.width + 1)
        self.saved[self.saved_count] = domain
        memcpy(&self.saved[self.saved_count + 1], self._bound_of(domain), self.width * sizeof(int64_t))
        self.saved_count += self.width + 1
        return 0

    cdef bint _add_up(self, CostCurve curve, Proposal proposal) noexcept:
        cdef int entry
        if curve.reach < curve.limit:
            return False
        for entry in range(self.width):
            proposal.bound[entry] = self.victim_set.cost[entry] + cost_at(curve, curve.limit)[entry]
        return True

    cdef int _read_room(self, CostCurve curve) except -1:
        cdef Proposal room = self.room
        cdef int position, item, host, items = self.choice_log.list_items(curve.traces[curve.limit])
        room.count, room.underestimated, room.makes_room = 0, NONE, True
        for position in range(items):
            item = self.choice_log.items[position]
            if item < self.candidates.count and self.candidates.rows[item].state == UNDECIDED:
                self.candidates.rows[item].state = TAKEN
                room.members[room.count] = item
                room.count += 1
                if self.relaxation.is_split(item):
                    room.underestimated = self._costlier(room.underestimated, item)
        for position in range(items):
            item = self.choice_log.items[position] - self.candidates.count
            host = self.sites.host_without_room(&self.sites.rows[item], False) if item >= 0 else NONE
            if host != NONE:
                room.underestimated, room.makes_room = self._costliest_on(host), False
        for position in range(room.count):
            self.candidates.rows[room.members[position]].state = UNDECIDED
        return 0

    cdef Proposal _with_other_parts(self, Proposal first):
        """Return `first` with what the other parts of the request need, or None if one cannot have it."""
        cdef Proposal total = self.total
        cdef int part, entry
        memcpy(&total.bound[0], &first.bound[0], self.width * sizeof(int64_t))
        memcpy(&total.members[0], &first.members[0], first.count * sizeof(int32_t))
        total.count, total.makes_room = first.count, first.makes_room
        total.underestimated = first.underestimated
        for part in range(1, self.parts.count):
            if not self._propose_quota(part):
                return None
            for entry in range(self.width):
                total.bound[entry] += self.quota.bound[entry] - self.victim_set.cost[entry]
            memcpy(&total.members[total.count], &self.quota.members[0], self.quota.count * sizeof(int32_t))
            total.count += self.quota.count
        return total

    cdef bint _propose_quota(self, int part) except -1:
        """Set `quota` from the part's shortfall that costs most to make up. Return False if any cannot be."""
        cdef int shortfall, position
        memcpy(&self.quota.bound[0], &self.victim_set.cost[0], self.width * sizeof(int64_t))
        self.quota.count = 0
        for shortfall in range(self.shortfalls):
            if not self.parts.has(part, self.victim_set.shortfalls[shortfall].entry):
                continue
            self.choice_log.used = 0
            self.knapsack.cover(self.victim_set.shortfalls[shortfall], self.of_quota)
            if not self._add_up(self.of_quota, self.scratch):
                return False
            if compare(&self.scratch.bound[0], &self.quota.bound[0], self.width) > 0:
                self.quota, self.scratch = self.scratch, self.quota
                self.quota.count = self.choice_log.list_items(self.of_quota.traces[self.of_quota.limit])
                self.quota.underestimated = NONE
                for position in range(self.quota.count):
                    self.quota.members[position] = self.choice_log.items[position]
        return True

    cdef int _evaluate(self, Proposal proposal) except -1:
        """Keep the proposal if it is the best answer yet. If not, note its shortfalls and a `violator`."""
        cdef VictimSet victim_set = self.victim_set
        cdef int position, taken = victim_set.count
        self.choice_log.spend((taken + proposal.count) * VICTIM_STEPS)
        for position in range(proposal.count):
            victim_set.take(proposal.members[position])
        self.violators, self.shortfalls = victim_set.find_violators(), victim_set.find_shortfalls()
        if (
            not self.violators
            and not self.shortfalls
            and proposal.makes_room
            and self._could_win(&victim_set.cost[0])
        ):
            self.found, self.has_best, self.best.count = True, True, victim_set.count
            memcpy(&self.best.bound[0], &victim_set.cost[0], self.width * sizeof(int64_t))
            memcpy(&self.best.members[0], &victim_set.taken[0], victim_set.count * sizeof(int32_t))
        victim_set.undo_to(taken)
        self.violator = self._costliest(&victim_set.violators[0], self.violators)
        return 0

    cdef inline int _costlier(self, int left, int right) noexcept:
        if left == NONE or compare(&self.candidates.rows[left], &self.candidates.rows[right], 3) < 0:
            return right
        return left

    cdef int _costliest(self, const int32_t* members, int count) noexcept:
        """Return the costliest undecided member, or -1."""
        cdef int position, costliest = NONE
        for position in range(count):
            if self.candidates.rows[members[position]].state == UNDECIDED:
                costliest = self._costlier(costliest, members[position])
        return costliest

    cdef int _costliest_on(self, int host) noexcept:
        cdef int candidate, costliest = NONE, allocation = self.sites.hosts.rows[host].first_allocation
        while allocation != NONE:
            candidate = candidate_at(self.sites, allocation)
            if candidate != NONE and self.candidates.rows[candidate].state == UNDECIDED:
                costliest = self._costlier(costliest, candidate)
            allocation = self.sites.hosts.allocations[allocation].next_on_host
        return costliest
