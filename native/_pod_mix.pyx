"""The dynamic programme for unlike pods that compete for the same hosts.

A state is a number of pods of each kind, written as one number with a digit for each kind. The curve holds
the least cost of room for at least each state. Hosts are added one at a time, each with its options: the
combinations of pods that it could take, and what each would cost.
"""

cimport cython
from libc.string cimport memcpy, memset

from slicewright.kernels._base cimport compare, grown, int_array
from slicewright.kernels._cost_curve cimport EMPTY, entry_steps, sum_is_less, write_sum
from slicewright.kernels._hosts cimport MAX_RESOURCES, HostTable

import numpy as np

from slicewright.kernels._base import OutOfSteps

MAX_MIX_STATES = 1 << MAX_KINDS

cdef enum:
    OPTION_FIELDS = MAX_KINDS + 1
    OPTION_STEPS = 4
    MAX_COST_ENTRIES = 1 << 20


@cython.final
cdef class PodMix:
    """Several kinds of pods that must all lie in one domain.

    `requests` has the (column, amount) pairs of each kind. `hosts` lists host rows by domain, and a domain is
    the range between two of `domain_starts`. Bit k of a host's entry in `accepted` lets it take kind k.
    """

    def __init__(self, requests, counts, hosts, accepted, domain_starts):
        cdef int kind
        columns = sorted({column for entries in requests for column, _ in entries})
        self.resources = ResourceVector([(column, 1) for column in columns])
        # The spare column gives a row even to pods that ask for nothing.
        rows = [[dict(entries).get(column, 0) for column in columns] + [0] for entries in requests]
        self.amounts = np.array(rows, dtype=np.int64)
        self.kinds, self.states, self.pods = len(counts), 1, sum(counts)
        for kind, count in enumerate(counts):
            if count < 1 or self.states * (count + 1) > MAX_MIX_STATES:
                raise ValueError(f"a mix needs a pod of each kind, and at most {MAX_MIX_STATES} states")
            self.counts[kind], self.strides[kind] = count, self.states
            self.states *= count + 1
        self.hosts, self.accepted, self.domain_starts = hosts, accepted, domain_starts

    cdef int next_option(self, int32_t* pods, int accepted, int128* left) noexcept:
        """Step to the next pods that fit, and return their state. After the last, return 0.

        `left` is what the host has free beside `pods`, in the order of `resources`.
        """
        cdef int kind, entry, state = 0
        cdef int64_t* asked
        for kind in range(self.kinds):
            asked = &self.amounts[kind, 0]
            if accepted >> kind & 1 and pods[kind] < self.counts[kind]:
                for entry in range(self.resources.length):
                    if asked[entry] and left[entry] < asked[entry]:
                        break
                else:
                    for entry in range(self.resources.length):
                        left[entry] -= asked[entry]
                    pods[kind] += 1
                    break
            for entry in range(self.resources.length if pods[kind] else 0):
                left[entry] += <int128> pods[kind] * asked[entry]
            pods[kind] = 0
        for kind in range(self.kinds):
            state += pods[kind] * self.strides[kind]
        return state


@cython.final
cdef class MixCurve:
    """The least cost of each state of a PodMix, on the hosts added so far."""

    def __init__(self, ChoiceLog choice_log):
        self.choice_log = choice_log
        self.costs, self.bars, self.dearest, self.option_costs = [int_array(8) for _ in range(4)]
        self.traces, self.offers, self.option_rows = int_array(4), int_array(4), int_array(4)

    cdef int reset(self, PodMix mix, int width) except -1:
        cdef int state
        if <int64_t> mix.states * width > MAX_COST_ENTRIES:
            raise OutOfSteps
        if mix.states * width > self.costs.shape[0]:
            self.costs = grown(self.costs.base, mix.states * width)
            self.bars, self.dearest, self.option_costs = [np.zeros_like(self.costs) for _ in range(3)]
        if mix.states > self.traces.shape[0]:
            self.traces = grown(self.traces.base, mix.states)
            self.offers = np.zeros_like(self.traces)
            self.option_rows = grown(self.option_rows.base, self.traces.shape[0] * OPTION_FIELDS)
        self.mix, self.width, self.option_count = mix, width, 0
        for state in range(mix.states):
            self.traces[state], self.offers[state] = UNREACHED, 0
        memset(&self.costs[0], 0, width * sizeof(int64_t))
        self.traces[0] = EMPTY
        return self.choice_log.spend(mix.states)

    cdef const int64_t* cheapest(self) noexcept:
        """Return the least cost of room for all the pods, or NULL if there is too little."""
        cdef int last = self.mix.states - 1
        return NULL if self.traces[last] == UNREACHED else &self.costs[last * self.width]

    cdef const int64_t* to_beat(self, int state) noexcept:
        """Return what an option must cost less than to be of any use, or NULL if any may be.

        Once as many hosts as there are pods have offered a state, one of them is always left to take it.
        """
        cdef const int64_t* bar = &self.bars[state * self.width]
        cdef const int64_t* whole = self.cheapest()
        if self.offers[state] < self.mix.pods or (whole and compare(whole, bar, self.width) < 0):
            return whole
        return bar

    cdef int offer(self, int state, const int32_t* pods, const int64_t* cost, int trace) except -1:
        """Add an option to the next host, in place of those that hold no more and cost no less.

        Options must come in the order of `next_option`, in which none holds less than an earlier one.
        """
        cdef int position, kind, size = self.width * sizeof(int64_t)
        cdef int64_t* dearest = &self.dearest[state * self.width]
        if self.offers[state] % self.mix.pods == 0 or compare(cost, dearest, self.width) > 0:
            memcpy(dearest, cost, size)
        self.offers[state] += 1
        if self.offers[state] % self.mix.pods == 0:
            memcpy(&self.bars[state * self.width], dearest, size)
        self.choice_log.spend((self.option_count + 2) * OPTION_STEPS)
        for position in range(self.option_count - 1, -1, -1):
            for kind in range(self.mix.kinds):
                if self._option(position).pods[kind] > pods[kind]:
                    break
            else:
                if compare(cost, &self.option_costs[position * self.width], self.width) <= 0:
                    self.option_count -= 1
                    if position < self.option_count:
                        self._option(position)[0] = self._option(self.option_count)[0]
                        memcpy(
                            &self.option_costs[position * self.width],
                            &self.option_costs[self.option_count * self.width],
                            size,
                        )
        self._option(self.option_count).trace = trace
        memcpy(self._option(self.option_count).pods, pods, self.mix.kinds * sizeof(int32_t))
        memcpy(&self.option_costs[self.option_count * self.width], cost, size)
        self.option_count += 1
        return 0

    cdef Option* _option(self, int position) noexcept:
        return <Option*> &self.option_rows[position * OPTION_FIELDS]

    cdef int add_host(self) except -1:
        """Let each state use any one of the options offered since the last host."""
        cdef PodMix mix = self.mix
        cdef int32_t pods[MAX_KINDS]
        cdef int state, position, kind, before, best, best_before = 0, width = self.width
        cdef int64_t* costs = &self.costs[0]
        cdef int64_t* cost
        cdef Option* option
        if not self.option_count:
            return 0
        self.choice_log.spend((1 + entry_steps(width)) * mix.states * self.option_count)
        memcpy(pods, mix.counts, sizeof(pods))
        for state in range(mix.states - 1, 0, -1):
            best = UNREACHED
            for position in range(self.option_count):
                option, before, cost = self._option(position), state, &self.option_costs[position * width]
                for kind in range(mix.kinds):
                    before -= min(pods[kind], option.pods[kind]) * mix.strides[kind]
                if before != state and self.traces[before] != UNREACHED and (
                    self.traces[state] == UNREACHED == best
                    or sum_is_less(costs + before * width, cost, costs + state * width, width)
                ):
                    write_sum(costs + before * width, cost, costs + state * width, width)
                    best, best_before = position, before
            if best != UNREACHED:
                self.traces[state] = self.choice_log.link(
                    EMPTY, self.traces[best_before], self._option(best).trace
                )
            for kind in range(mix.kinds):
                if pods[kind]:
                    pods[kind] -= 1
                    break
                pods[kind] = mix.counts[kind]
        self.option_count = 0
        return 0


@cython.final
cdef class MixPlacer:
    """Finds out whether unlike pods fit together in the nodes' free room."""

    cdef HostTable hosts
    cdef ChoiceLog choice_log
    cdef MixCurve curve

    def __init__(self, HostTable hosts, int64_t steps):
        self.hosts, self.choice_log = hosts, ChoiceLog()
        self.curve, self.choice_log.steps_left = MixCurve(self.choice_log), steps

    @property
    def steps_left(self):
        return self.choice_log.steps_left

    def place(self, PodMix mix, int domain):
        """Return the fewest hosts of the domain that hold the pods, or None if it lacks room.

        Each comes with how many pods of each kind it could take, which may add up to more than there are.
        """
        cdef int128 left[MAX_RESOURCES]
        cdef int32_t pods[MAX_KINDS]
        cdef int position, entry, state, host
        cdef int64_t one_host = 1
        cdef const int64_t* to_beat
        cdef list options = []
        self.choice_log.used = 0
        self.curve.reset(mix, 1)
        memset(pods, 0, sizeof(pods))
        for position in range(mix.domain_starts[domain], mix.domain_starts[domain + 1]):
            host = mix.hosts[position]
            for entry in range(mix.resources.length):
                left[entry] = self.hosts.free[host, mix.resources.columns[entry]]
            while True:
                self.choice_log.spend(OPTION_STEPS)
                state = mix.next_option(pods, mix.accepted[position], left)
                if not state:
                    break
                to_beat = self.curve.to_beat(state)
                if not to_beat or one_host < to_beat[0]:
                    self.curve.offer(state, pods, &one_host, self.choice_log.link(len(options), EMPTY, EMPTY))
                    options.append((host, [pods[entry] for entry in range(mix.kinds)]))
            self.curve.add_host()
        if not self.curve.cheapest():
            return None
        count = self.choice_log.list_items(self.curve.traces[mix.states - 1])
        return [options[item] for item in sorted([self.choice_log.items[entry] for entry in range(count)])]
