"""The decision variables of the solver's program."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from slicewright.core.solver.host_pools import Cell, HostPool, host_pools, levels_of, members_of
from slicewright.core.solver.linear import ONE, Linear, total, weighted
from slicewright.core.solver.problem import NodeGangSpec, Problem, SliceGangSpec
from slicewright.core.solver.program import Program
from slicewright.core.solver.slice_pools import SlicePool, SliceUse, slice_pools


class TakenSites(NamedTuple):
    """The variables of one pool of sites."""

    pool: SlicePool
    counts: list[Linear]
    """How many sites are put to each of the pool's uses."""


class TakenHosts(NamedTuple):
    """The variables of one pool of hosts."""

    pool: HostPool
    counts: list[Linear]
    """How many hosts hold each of the pool's mixes."""
    room: list[Linear]
    """For each of the pool's members, how many pods room is set aside for. Some of it may go unused."""


class Variables:
    """The variables that say which candidates are evicted, and where the slices and the pods go.

    Gangs, members, candidates and hosts are referred to by their positions.
    """

    def __init__(self, program: Program, problem: Problem) -> None:
        self._program = program
        self.slice_gangs = {
            at: gang for at, gang in enumerate(problem.gangs) if isinstance(gang, SliceGangSpec)
        }
        self.node_gangs = {
            at: gang for at, gang in enumerate(problem.gangs) if isinstance(gang, NodeGangSpec)
        }
        has_placement_cost = not problem.candidates
        self.levels = {
            at: levels_of(gang, has_placement_cost=has_placement_cost) for at, gang in self.node_gangs.items()
        }
        self.members = members_of(problem, self.levels)
        self.evicted = [ONE if each.is_forced else program.flag() for each in problem.candidates]

        node_hosts = {host for member in self.members for host in member.pods.hosts}
        if problem.pod_rules:
            node_hosts = set(range(len(problem.hosts)))  # The rules count a slice's pods host by host.
        self.sites = [self._take_sites(pool) for pool in slice_pools(problem, node_hosts, program.deadline)]
        self.slices = self._count_slices()
        """The number of slices in each (gang, scope, block, reservation)."""
        self.reused = self._reuse_flags() if has_placement_cost else {}
        """For each (gang, position in its `reusable`), a flag that is set if that Slice is reused."""

        slice_hosts = {host for taken in self.sites for host in taken.pool.shared_hosts}
        pools = host_pools(problem, self.levels, self.members, slice_hosts, program.deadline)
        self.hosts = [self._take_hosts(pool) for pool in pools]
        self.room = self._room_by_cell()
        self.pods = [self._count_pods(member) for member in range(len(self.members))]
        """The number of pods, by member and then by cell."""

    def uses(self) -> Iterator[tuple[SliceUse, Linear]]:
        for pool, counts in self.sites:
            yield from zip(pool.uses, counts, strict=True)

    def pods_by_domain(self, member: int, level: int) -> dict[int, Linear]:
        """Return the member's number of pods in each domain of `level`, one of its gang's shared levels."""
        position = self.levels[self.members[member].gang].shared.index(level)
        parts = defaultdict(list)
        for cell, pods in self.pods[member].items():
            parts[cell[position]].append(pods)
        return {domain: total(pods) for domain, pods in parts.items()}

    def domains_spanned(self, gang: int, level: int) -> Linear:
        """Return an expression that is at least the number of the level's domains that the gang uses.

        Each call adds new flags to the program.
        """
        if level in self.levels[gang].per_host:
            return total(count for taken in self.hosts for count in self._hosts_with(gang, taken))
        spanned: dict[int, Linear] = defaultdict(self._program.flag)
        for index, member in enumerate(self.members):
            for domain, pods in self.pods_by_domain(index, level).items() if member.gang == gang else ():
                most = min(member.pods.count, self._program.extent(pods)[1])
                self._program.require(spanned[domain] * most - pods)
        return total(spanned.values())

    def _hosts_with(self, gang: int, taken: TakenHosts) -> list[Linear]:
        ours = [at for at, (member, _) in enumerate(taken.pool.members) if self.members[member].gang == gang]
        if taken.pool.mixes is None:
            return [self._program.indicator(total(taken.room[at] for at in ours))]
        counted = zip(taken.pool.mixes, taken.counts, strict=True)
        return [count for mix, count in counted if any(mix.pods[at] for at in ours)]

    def _take_sites(self, pool: SlicePool) -> TakenSites:
        counts = []
        for use in pool.uses:
            gang = self.slice_gangs[use.gang]
            wanted = gang.slices * gang.size if use.leader_at is None else 1
            counts.append(self._program.integer(min(len(pool.sites), wanted)))
        return TakenSites(pool, counts)

    def _count_slices(self) -> dict[tuple[int, int, int, int], Linear]:
        offered: dict[tuple[int, int, int, int], int] = defaultdict(int)
        for pool, _ in self.sites:
            for place in dict.fromkeys(
                (use.gang, use.scope, use.block, use.reservation) for use in pool.uses
            ):
                offered[place] += len(pool.sites)
        gangs = self.slice_gangs
        return {
            place: self._program.integer(min(gangs[place[0]].slices, sites // gangs[place[0]].size))
            for place, sites in offered.items()
        }

    def _reuse_flags(self) -> dict[tuple[int, int], Linear]:
        return {
            (index, position): self._program.flag()
            for index, gang in self.slice_gangs.items()
            for position, (_, partitions) in enumerate(gang.reusable)
            if len(partitions) == gang.size
            and len({(gang.partitions[at].block, gang.partitions[at].reservation) for at in partitions}) == 1
        }

    def _take_hosts(self, pool: HostPool) -> TakenHosts:
        self._program.deadline.seconds_left()
        members = [self.members[member] for member, _ in pool.members]
        if pool.mixes is None:
            limits = zip(members, pool.most, strict=True)
            return TakenHosts(
                pool, [], [self._program.integer(most // each.step) * each.step for each, most in limits]
            )
        wanted = sum(member.pods.count for member in members)
        counts = [self._program.integer(min(len(pool.hosts), wanted)) for _ in pool.mixes]
        room = [
            weighted((mix.pods[at], count) for mix, count in zip(pool.mixes, counts, strict=True))
            for at in range(len(members))
        ]
        return TakenHosts(pool, counts, room)

    def _room_by_cell(self) -> list[dict[Cell, list[tuple[int, Linear]]]]:
        """Return each pool's (most pods it could hold, room set aside), by member and then by cell."""
        parts: list[dict[Cell, list[tuple[int, Linear]]]] = [defaultdict(list) for _ in self.members]
        for pool, _, rooms in self.hosts:
            for (member, cell), most, room in zip(pool.members, pool.most, rooms, strict=True):
                parts[member][cell].append((most * len(pool.hosts), room))
        return parts

    def _count_pods(self, index: int) -> dict[Cell, Linear]:
        member = self.members[index]
        limits = {cell: sum(most for most, _ in pools) for cell, pools in self.room[index].items()}
        return {
            cell: self._program.integer(min(member.pods.count, limit) // member.step) * member.step
            for cell, limit in limits.items()
        }
