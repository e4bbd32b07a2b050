"""Compares the gang placer with trying every way to distribute the pods."""

from collections import Counter
from random import Random
from typing import NamedTuple

import numpy as np

from slicewright.kernels import NONE, DomainArrays, GangDemand, GangPlacer, HostTable, ResourceVector
from tests.properties.families import seeds

DEPTH = 3
AMPLE_STEPS = 10**9


class Case(NamedTuple):
    """One placement problem, which both the kernel and brute force can solve."""

    paths: list[tuple[int, ...]]
    """Each host's spine, rack and own number."""
    rooms: list[int]
    refused: list[bool]
    pods: int
    required: int
    counted: int
    multiples: list[int]
    caps: dict[int, int]

    def place(self, steps=AMPLE_STEPS):
        hosts, boundary_levels = HostTable(1), [0]
        for host, room in enumerate(self.rooms):
            hosts.set_capacity(host, ResourceVector([(0, 2 * room + host % 2)]))
        for before, path in zip(self.paths, self.paths[1:], strict=False):
            boundary_levels.append(
                next(level for level in range(1, DEPTH + 1) if before[:level] != path[:level])
            )
        demand = GangDemand(
            ResourceVector([(0, 2)]), self.pods, self.required, self.counted, self.multiples, self.caps
        )
        domains = DomainArrays(range(len(self.paths)), boundary_levels, DEPTH)
        return GangPlacer(hosts).place(domains, demand, np.array(self.refused, dtype=np.uint8), steps)

    def spans(self, shares):
        """Return how many domains the (host, pods) pairs span at each level, or None if they are invalid."""
        by_level = [Counter() for _ in range(DEPTH + 1)]
        for host, pods in shares:
            if self.refused[host] or not 0 < pods <= self.rooms[host]:
                return None
            for level, domains in enumerate(by_level):
                domains[self.paths[host][:level]] += pods
        in_multiples = (
            pods % self.multiples[at] == 0 and pods <= self.caps.get(at, pods)
            for at, each in enumerate(by_level)
            for pods in each.values()
        )
        if by_level[0][()] != self.pods or len(by_level[self.required]) > 1 or not all(in_multiples):
            return None
        return [len(domains) for domains in by_level[: self.counted + 1]]

    def fewest(self):
        return min(filter(None, map(self.spans, self._every_sharing(0, self.pods))), default=None)

    def _every_sharing(self, host, pods):
        if not pods:
            yield []
        elif pods <= sum(self.rooms[host:]):
            for own in range(1 if self.refused[host] else min(pods, self.rooms[host]) + 1):
                for rest in self._every_sharing(host + 1, pods - own):
                    yield [(host, own), *rest] if own else rest


def random_case(rng):
    paths = sorted((rng.randrange(3), rng.randrange(2), host) for host in range(rng.randint(1, 7)))
    rooms, multiples = [rng.choice([0, 1, 1, 2, 3, 4]) for _ in paths], [rng.choice([1, 1, 1, 2])]
    for _ in range(DEPTH - 1):
        multiples.insert(0, multiples[0] * rng.choice([1, 1, 1, 2, 3]))
    pods, required = (
        multiples[0] * rng.randint(1, max(1, sum(rooms) // multiples[0])),
        rng.choice([0, 0, 0, 1, 2, 3]),
    )
    refused = [rng.random() < 0.1 for _ in paths]
    return Case(
        paths,
        rooms,
        refused,
        pods,
        required,
        rng.randint(max(1, required), DEPTH),
        [multiples[0], *multiples],
        {level: rng.randint(1, 4) for level in range(1, DEPTH + 1) if rng.random() < 0.15},
    )


def test_the_placer_spans_the_fewest_domains_widest_level_first():
    placed = 0
    for seed in seeds(1000):
        case = random_case(Random(seed))
        found, fewest = case.place(), case.fewest()
        assert (found is None) == (fewest is None), seed
        if found:
            shares, proved = found
            assert (case.spans(shares), proved, shares) == (fewest, True, sorted(shares)), seed
            placed += 1
    assert placed > 150


def test_out_of_steps_it_still_places_but_reports_no_proof():
    # Best fit takes the roomiest spine, whose room is in four racks; two other spines need one rack each.
    paths = [*((0, rack, rack) for rack in range(4)), (1, 0, 4), (2, 0, 5)]
    case = Case(paths, [1, 1, 1, 1, 3, 3], [False] * 6, 6, 0, 2, [1] * 4, {})
    (hurried, hurried_proved), (best, best_proved) = case.place(steps=0), case.place()
    assert (case.spans(hurried), hurried_proved) == ([1, 2, 5], False)
    assert (case.spans(best), best_proved) == (case.fewest(), True) == ([1, 2, 2], True)


def test_unconstrained_pods_go_one_at_a_time_to_the_tightest_host():
    for seed in seeds(200):
        case = random_case(Random(seed))._replace(required=0, counted=NONE, multiples=[1] * 4, caps={})
        left = {host: room for host, room in enumerate(case.rooms) if room and not case.refused[host]}
        if sum(left.values()) < case.pods:
            assert case.place() is None, seed
            continue
        shares = Counter()
        for _ in range(case.pods):
            host = min(filter(left.get, left), key=left.get)
            left[host] -= 1
            shares[host] += 1
        assert case.place() == (sorted(shares.items()), True), seed
