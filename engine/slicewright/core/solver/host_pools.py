"""Pools of interchangeable hosts, so that the model counts hosts instead of choosing each one."""

from collections import defaultdict
from collections.abc import Set
from itertools import product
from math import lcm, prod
from typing import NamedTuple, TypeAlias

from slicewright.core.solver.deadline import Deadline
from slicewright.core.solver.problem import Host, NodeGangSpec, Pods, Problem
from slicewright.core.solver.shortfalls import Shortfalls, load_of, most_pods, shortfalls_of

Cell: TypeAlias = tuple[int, ...]
"""A host's domain at each of its gang's `GangLevels.shared`, and then its `Host.domains`.

Hosts in one cell differ only in room.
"""

# Listing the mixes is worthwhile only if there are few of them for each host in the pool.
_MIXES_PER_HOST = 4
_MOST_MIXES = 512


class GangLevels(NamedTuple):
    """The topology levels that constrain a gang or count towards its cost."""

    shared: tuple[int, ...]
    """The levels at which some hosts share a domain."""
    per_host: tuple[int, ...]
    """The levels at which each host is a domain of its own."""


class Member(NamedTuple):
    """One set of identical pods of a node gang."""

    gang: int
    pods: Pods
    step: int
    """A host takes a multiple of this many pods."""


class Mix(NamedTuple):
    """A combination of pods that one host could hold, with the shortfalls that victims must cover for it."""

    pods: tuple[int, ...]
    """The number of pods of each of the pool's members."""
    shortfalls: Shortfalls


class HostPool(NamedTuple):
    """Hosts with the same free resources, the same candidates and the same cells."""

    hosts: list[int]
    members: tuple[tuple[int, Cell], ...]
    """The members that may use these hosts, and the cell that the hosts are in for each."""
    most: tuple[int, ...]
    """For each member, the most pods that one host could hold if it held no others."""
    mixes: list[Mix] | None
    """The mixes that a host could hold. None for a single host, whose resources the model adds up instead."""


def levels_of(gang: NodeGangSpec, *, has_placement_cost: bool) -> GangLevels:
    levels = {level for pods in gang.members for level, _ in pods.layers}
    levels.update(
        range(gang.counted_levels if has_placement_cost else 0),
        () if gang.required is None else [gang.required],
    )
    paths = gang.paths.values()
    per_host = {level for level in levels if len({path[level] for path in paths}) == len(paths)}
    return GangLevels(tuple(sorted(levels - per_host)), tuple(sorted(per_host)))


def members_of(problem: Problem, levels: dict[int, GangLevels]) -> list[Member]:
    return [
        Member(index, pods, lcm(*(size for level, size in pods.layers if level in levels[index].per_host)))
        for index, gang in enumerate(problem.gangs)
        if isinstance(gang, NodeGangSpec)
        for pods in gang.members
    ]


def host_pools(
    problem: Problem,
    levels: dict[int, GangLevels],
    members: list[Member],
    slice_hosts: Set[int],
    deadline: Deadline,
) -> list[HostPool]:
    """Group the hosts that the members may use into pools.

    `slice_hosts` are the hosts that a slice could take too. Each of them is a pool by itself.
    """
    users = _users_by_host(problem, levels, members, deadline)
    alike: dict[object, list[int]] = defaultdict(list)
    for index, cells in users.items():
        deadline.seconds_left()
        host = problem.hosts[index]
        alike[index if index in slice_hosts else (host.free, host.freed_by, *cells)].append(index)

    pools = []
    for hosts in alike.values():
        deadline.seconds_left()
        host, theirs = problem.hosts[hosts[0]], tuple(users[hosts[0]])
        here = [members[index] for index, _ in theirs]
        most = tuple(
            most_pods(host, each.pods.requests, each.pods.count) // each.step * each.step for each in here
        )
        if not any(most):
            continue
        choices = [range(0, limit + 1, member.step) for member, limit in zip(here, most, strict=True)]
        affordable = min(_MIXES_PER_HOST * len(hosts), _MOST_MIXES)
        if hosts[0] in slice_hosts or prod(map(len, choices)) > affordable:
            pools += [HostPool([each], theirs, most, None) for each in hosts]
        else:
            pools.append(HostPool(hosts, theirs, most, _fullest_mixes(host, here, choices)))
    return pools


def _users_by_host(
    problem: Problem, levels: dict[int, GangLevels], members: list[Member], deadline: Deadline
) -> dict[int, list[tuple[int, Cell]]]:
    users = defaultdict(list)
    for index, member in enumerate(members):
        gang, shared = problem.gangs[member.gang], levels[member.gang].shared
        assert isinstance(gang, NodeGangSpec)
        deadline.seconds_left()
        for host in member.pods.hosts if member.pods.count else ():
            users[host].append(
                (index, (*[gang.paths[host][level] for level in shared], *problem.hosts[host].domains))
            )
    return users


def _fullest_mixes(host: Host, members: list[Member], choices: list[range]) -> list[Mix]:
    """Return the mixes that fit, except those that could take another pod at no further cost."""
    fitting = {}
    for counts in product(*choices):
        load = load_of((count, member.pods.requests) for count, member in zip(counts, members, strict=True))
        if any(counts) and (shortfalls := shortfalls_of(host, load)) is not None:
            fitting[counts] = shortfalls

    def can_grow(counts: tuple[int, ...]) -> bool:
        present = {member.gang for count, member in zip(counts, members, strict=True) if count}
        return any(
            fitting.get((*counts[:at], counts[at] + member.step, *counts[at + 1 :])) == fitting[counts]
            for at, member in enumerate(members)
            if member.gang in present
        )

    return [Mix(counts, shortfalls) for counts, shortfalls in fitting.items() if not can_grow(counts)]
