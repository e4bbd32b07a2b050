"""Computes a lower bound on the cost of making room for unlike pods together, and the victims behind it.

Each host offers every combination of the pods that it could take, at the cost of the cheapest victims on it
that make room for them. As in the main relaxation, a candidate on several hosts is split among them.
"""

cimport cython
from libc.string cimport memcpy, memset

from slicewright.kernels._base cimport compare, grown, int_array
from slicewright.kernels._cost_curve cimport EMPTY
from slicewright.kernels._pod_mix cimport MAX_KINDS, UNREACHED
from slicewright.kernels._relaxation cimport HostCandidate
from slicewright.kernels._sites cimport add_freed

cdef enum:
    HOST_STEPS = 20
    OPTION_STEPS = 8


@cython.final
cdef class MixRelaxation:
    """The twin of Relaxation for sites that hold PodMixes. It keeps its count of splits in `relaxation`."""

    def __init__(self, Relaxation relaxation):
        self.relaxation, self.sites, self.victim_set = relaxation, relaxation.sites, relaxation.victim_set
        self.choice_log = relaxation.choice_log
        self.curve, self.result = MixCurve(self.choice_log), CostCurve(self.choice_log)
        self.total, self.cost, self.best = int_array(8), int_array(8), int_array(8)

    cdef CostCurve solve(self, int domain):
        """Return a curve whose one unit is room for all the pods. See `Relaxation.solve`."""
        cdef Relaxation relaxation = self.relaxation
        cdef PodMix mix
        cdef int position, entry, trace = EMPTY, spared = self.victim_set.limit_tier
        if self.victim_set.width > self.total.shape[0]:
            self.total = grown(self.total.base, self.victim_set.width)
            self.cost = grown(self.cost.base, self.total.shape[0])
            self.best = grown(self.best.base, self.total.shape[0])
        # The curve leaves out the tiers that a better answer spares.
        self.width = self.victim_set.width - spared
        memset(&self.total[0], 0, self.victim_set.width * sizeof(int64_t))
        memset(&self.cost[0], 0, self.width * sizeof(int64_t))
        self.result.reset(1, self.victim_set.width)
        relaxation.begin_count()
        relaxation.most_items = 0
        for mix in self.sites.mixes:
            relaxation.most_items += mix.pods
            for position in range(mix.domain_starts[domain], mix.domain_starts[domain + 1]):
                relaxation.count_on_host(mix.hosts[position])
        for mix in self.sites.mixes:
            self.sites.demand = mix.resources
            self.curve.reset(mix, self.width)
            for position in range(mix.domain_starts[domain], mix.domain_starts[domain + 1]):
                self._add_host(mix, position)
            if not self.curve.cheapest():
                return self.result
            for entry in range(self.width):
                self.total[spared + entry] += self.curve.cheapest()[entry]
            trace = self.choice_log.link(EMPTY, trace, self.curve.traces[mix.states - 1])
        self.result.add_alternative(1, &self.total[0], trace)
        return self.result

    cdef int _add_host(self, PodMix mix, int position) except -1:
        cdef Sites sites = self.sites
        cdef int128 at_most[MAX_RESOURCES]
        cdef int128 left[MAX_RESOURCES]
        cdef int32_t pods[MAX_KINDS]
        cdef int entry, state, count = self.relaxation.list_on_host(mix.hosts[position])
        cdef const int64_t* to_beat
        self.choice_log.spend(HOST_STEPS)
        sites.load_host(mix.hosts[position], False)
        memcpy(at_most, sites.available, mix.resources.length * sizeof(int128))
        for entry in range(count):
            add_freed(sites, at_most, self.relaxation.on_host[entry].allocation, 1)
        memcpy(left, at_most, mix.resources.length * sizeof(int128))
        memset(pods, 0, sizeof(pods))
        state = mix.next_option(pods, mix.accepted[position], left)
        if state:
            self.relaxation.sort_on_host(count)
        while state:
            for entry in range(mix.resources.length):
                # An overcommitted resource that these pods do not ask for is no obstacle.
                self.lacking[entry] = at_most[entry] - left[entry]
                if self.lacking[entry]:
                    self.lacking[entry] -= sites.available[entry]
                self.surplus[entry] = left[entry]
            to_beat = self.curve.to_beat(state)
            self.has_best, self.best_trace = to_beat != NULL, UNREACHED
            if to_beat:
                memcpy(&self.best[0], to_beat, self.width * sizeof(int64_t))
            self._cover(count, EMPTY)
            if self.best_trace != UNREACHED:
                self.curve.offer(state, pods, &self.best[0], self.best_trace)
            state = mix.next_option(pods, mix.accepted[position], left)
        return self.curve.add_host()

    cdef int _cover(self, int left, int trace) except -1:
        """Find the cheapest of the first `left` candidates in `on_host` that free what is `lacking`.

        `surplus` is what would be free beside the pods if they all went. The costliest is spared first.
        """
        cdef Sites sites = self.sites
        cdef int entry, tier
        cdef bint is_short = False, helps = False, may_stay = True
        cdef int64_t freed, cost
        cdef HostCandidate each
        self.choice_log.spend(OPTION_STEPS)
        if self.has_best and compare(&self.cost[0], &self.best[0], self.width) >= 0:
            return 0
        for entry in range(sites.demand.length):
            if self.lacking[entry] > 0:
                each = self.relaxation.on_host[left - 1]
                freed = sites.hosts.taken[each.allocation, sites.demand.columns[entry]]
                is_short, helps = True, helps or freed > 0
                may_stay = may_stay and self.surplus[entry] >= freed
        if not is_short:
            memcpy(&self.best[0], &self.cost[0], self.width * sizeof(int64_t))
            self.has_best, self.best_trace = True, trace
            return 0
        if may_stay:
            add_freed(sites, self.surplus, each.allocation, -1)
            self._cover(left - 1, trace)
            add_freed(sites, self.surplus, each.allocation, 1)
        if helps:
            tier = self.victim_set.candidates.rows[each.candidate].tier - self.victim_set.limit_tier
            cost = self.relaxation.cost_per_item(each.candidate)
            add_freed(sites, self.lacking, each.allocation, -1)
            self.cost[tier] += cost
            self._cover(left - 1, self.choice_log.link(each.candidate, trace, EMPTY))
            self.cost[tier] -= cost
            add_freed(sites, self.lacking, each.allocation, 1)
        return 0
