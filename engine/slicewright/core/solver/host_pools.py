"""Hosts that are interchangeable, and the mixes of pods that each of them could hold."""

from collections import defaultdict
from collections.abc import Set
from itertools import product
from math import lcm, prod
from typing import NamedTuple, TypeAlias

from slicewright.core.solver.deadline import Deadline
from slicewright.core.solver.problem import Host, NodeGangSpec, Pods, Problem
from slicewright.core.solver.shortfalls import Shortfalls, load_of, most_pods, shortfalls_of

Cell: TypeAlias = tuple[int, ...]
"""A host's domains at its gang's `Levels.shared`. Within a cell, only room tells hosts apart."""

# Listing mixes pays while there are few for each host that they stand for.
_MIXES_PER_HOST = 4
_MOST_MIXES = 512


class GangLevels(NamedTuple):
    """The levels that matter to a gang."""

    shared: tuple[int, ...]
    per_host: tuple[int, ...]
    """Those at which each host is a domain of its own."""


class Member(NamedTuple):
    gang: int
    pods: Pods
    step: int
    """A host takes a multiple of this many."""


class Mix(NamedTuple):
    pods: tuple[int, ...]
    """Room for this many of each of the pool's members."""
    shortfalls: Shortfalls


class HostPool(NamedTuple):
    hosts: list[int]
    members: tuple[tuple[int, Cell], ...]
    """The members that may use these hosts, and the cell that the hosts are in for each."""
    most: tuple[int, ...]
    """Of each member alone, on one host."""
    mixes: list[Mix] | None
    """None for a single host whose resources are added up in the model instead."""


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
    """`slice_hosts` are those that a slice could take too."""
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
            users[host].append((index, tuple([gang.paths[host][level] for level in shared])))
    return users


def _fullest_mixes(host: Host, members: list[Member], choices: list[range]) -> list[Mix]:
    """The mixes that fit, less those to which one more pod could be added with no further consequence."""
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
