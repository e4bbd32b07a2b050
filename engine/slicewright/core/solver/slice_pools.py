"""Pools of interchangeable partitions, so that the model counts partitions instead of choosing each one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from typing import NamedTuple

from slicewright.core.solver.deadline import Deadline
from slicewright.core.solver.problem import Partition, Problem, SliceGangSpec, Vector
from slicewright.core.solver.shortfalls import Shortfalls, load_of, shortfalls_of


class SliceUse(NamedTuple):
    """One way for a gang to take a partition, with everything that the constraints and the cost depend on."""

    gang: int
    shortfalls: Shortfalls
    leader_at: int | None
    """The position of the leader's host among the partition's hosts, or None if the leader is elsewhere."""
    scope: int
    block: int
    reservation: int
    degraded: bool = False
    breaks_cube: int | None = None
    idle_slices: tuple[int, ...] = ()


class SlicePool(NamedTuple):
    """Sites that all have the same possible uses. A site is the set of hosts of one partition."""

    uses: tuple[SliceUse, ...]
    sites: list[dict[int, int]]
    """For each site, a map from each gang to the site's position in that gang's `partitions`."""
    shared_hosts: tuple[int, ...]
    """The hosts that other sites or other pods could take too. A pool that has any has only one site."""


def slice_pools(problem: Problem, node_hosts: Set[int], deadline: Deadline) -> list[SlicePool]:
    """Group the partitions of all slice gangs into pools. `node_hosts` are the hosts of node gangs."""
    gangs = {index: gang for index, gang in enumerate(problem.gangs) if isinstance(gang, SliceGangSpec)}
    sites: dict[frozenset[int], dict[int, int]] = defaultdict(dict)
    for index, gang in gangs.items():
        for position, partition in enumerate(gang.partitions):
            sites[frozenset(partition.hosts)][index] = position
    takers = Counter(host for hosts in sites for host in hosts)
    shared = {host for host, count in takers.items() if count > 1} | node_hosts
    finders = {index: _UseFinder(problem, index, gang) for index, gang in gangs.items()}

    pools: dict[object, SlicePool] = {}
    for hosts, site in sites.items():
        deadline.seconds_left()
        shared_hosts = tuple(sorted(hosts & shared))
        uses = tuple(use for gang, at in site.items() for use in finders[gang].of(at, node_hosts))
        apart = shared_hosts or any(at in finders[gang].reusable for gang, at in site.items())
        if uses:
            pools.setdefault(hosts if apart else uses, SlicePool(uses, [], shared_hosts)).sites.append(site)
    return list(pools.values())


def host_load(gang: SliceGangSpec, *, with_leader: bool) -> Vector:
    """Return the total requests that the gang puts on one host of a slice."""
    if with_leader and (leader := gang.leader):
        workers = gang.workers_per_host - leader.replaces_worker
        return load_of([(workers, gang.requests), (1, leader.requests)])
    return load_of([(gang.workers_per_host, gang.requests)])


class _UseFinder:
    """The source of the uses that one gang has for each of its partitions."""

    def __init__(self, problem: Problem, index: int, gang: SliceGangSpec) -> None:
        self._hosts, self._index, self._gang = problem.hosts, index, gang
        self._has_placement_cost = not problem.candidates
        self._loads = (host_load(gang, with_leader=False), host_load(gang, with_leader=True))
        self._leader_hosts = frozenset(gang.leader.hosts if gang.leader else ())
        self._known: dict[object, Shortfalls | None] = {}
        self.reusable = {
            at for _, partitions in gang.reusable for at in partitions if self._has_placement_cost
        }

    def of(self, position: int, node_hosts: Set[int]) -> Iterator[SliceUse]:
        partition = self._gang.partitions[position]
        plain = [self._shortfalls(host, with_leader=False) for host in partition.hosts]
        if (shortfalls := _all_of(plain)) is not None:
            yield self._use(partition, shortfalls, None)
        seen = set()
        for place, host in enumerate(partition.hosts if self._leader_hosts else ()):
            if host not in self._leader_hosts:
                continue
            shortfalls = _all_of(
                [*plain[:place], self._shortfalls(host, with_leader=True), *plain[place + 1 :]]
            )
            # Hosts that need the same victims are as good as each other, unless other pods want their room.
            if shortfalls is not None and (
                shortfalls not in seen or not node_hosts.isdisjoint(partition.hosts)
            ):
                seen.add(shortfalls)
                yield self._use(partition, shortfalls, place)

    def _shortfalls(self, index: int, *, with_leader: bool) -> Shortfalls | None:
        host = self._hosts[index]
        key = (host.free, host.freed_by, with_leader)
        try:
            return self._known[key]
        except KeyError:
            return self._known.setdefault(key, shortfalls_of(host, self._loads[with_leader]))

    def _use(self, partition: Partition, shortfalls: Shortfalls, leader_at: int | None) -> SliceUse:
        block = partition.block if self._has_placement_cost or self._gang.size > 1 else 0
        reservation = partition.reservation if self._gang.size > 1 else 0
        use = SliceUse(self._index, shortfalls, leader_at, partition.scope, block, reservation)
        if self._has_placement_cost:
            return use._replace(
                degraded=partition.degraded,
                breaks_cube=partition.breaks_cube,
                idle_slices=partition.idle_slices,
            )
        return use


def _all_of(parts: list[Shortfalls | None]) -> Shortfalls | None:
    """Return the union of the hosts' shortfalls, or None if the load cannot fit on one of them."""
    together: Shortfalls = frozenset()
    for part in set(parts):
        if part is None:
            return None
        together |= part
    return together
