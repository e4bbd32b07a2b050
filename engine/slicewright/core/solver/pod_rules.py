"""The constraints between pods: anti-affinity and ports, exclusive runs, affinity and spread.

Affinity and spread judge each pod as it arrives. For one such rule, the final counts say whether there is an
order that works. For several they only rule some answers out, so a small problem also models each arrival.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from slicewright.core.solver.linear import ONE, ZERO, Linear, total, weighted
from slicewright.core.solver.problem import PodRule, Problem
from slicewright.core.solver.program import Program
from slicewright.core.solver.variables import Variables

_MAX_ARRIVAL_FLAGS = 1500
_MAX_ARRIVALS = 32


class _Place(NamedTuple):
    """A class of pods, and the domains of some hosts."""

    pod_class: int
    domains: tuple[int, ...]


_Pods = dict[_Place, Linear]


def obey_pod_rules(program: Program, problem: Problem, variables: Variables) -> None:
    if not problem.pod_rules:
        return
    pods = _pods_by_place(problem, variables)
    goes_first: dict[int, Linear] = {}
    for position, rule in enumerate(problem.pod_rules):
        running = _running(rule, variables)
        match rule.kind:
            case "apart":
                _keep_apart(program, rule, pods, running[0])
            case "runs":
                for count in _by_domain(pods, rule.subjects, rule.keys[0]).values():
                    program.require_equal(count, program.flag() * rule.limit)
            case "near":
                goes_first[position] = _keep_near(program, rule, pods, running)
            case "spread":
                _spread(program, rule, pods, running[0])
    in_turn = {at: rule for at, rule in enumerate(problem.pod_rules) if rule.kind in ("near", "spread")}
    in_turn = {at: rule for at, rule in in_turn.items() if rule.counted}
    if len(in_turn) > 1 or any(
        each.kind == "spread" and each.subjects != each.counted for each in in_turn.values()
    ):
        involved = set[int]().union(*(each.subjects | each.counted for each in in_turn.values()))
        arriving = {place: count for place, count in pods.items() if place.pod_class in involved}
        steps = sum(pods for each, pods in _class_sizes(variables) if each in involved)
        if steps <= _MAX_ARRIVALS and steps * len(arriving) <= _MAX_ARRIVAL_FLAGS:
            _arrive_in_turn(program, variables, in_turn, goes_first, arriving, steps)


def _keep_apart(program: Program, rule: PodRule, pods: _Pods, running: dict[int, Linear]) -> None:
    key = rule.keys[0]
    counted = _by_domain(pods, rule.counted, key)
    for own, classes in ((0, rule.subjects - rule.counted), (1, rule.subjects & rule.counted)):
        for domain, count in _by_domain(pods, classes, key).items():
            others = running.get(domain, ZERO) + counted.get(domain, ZERO)
            if program.extent(others)[1] > own:
                program.require(own - others, program.indicator(count))


def _keep_near(program: Program, rule: PodRule, pods: _Pods, running: list[dict[int, Linear]]) -> Linear:
    """Return a flag that is set if one of the subjects goes first."""
    goes_first = ZERO if rule.subjects.isdisjoint(rule.counted) else program.flag()
    program.require(0 - total(count for by_domain in running for count in by_domain.values()), goes_first)
    for key, by_domain in zip(rule.keys, running, strict=True):
        followed, used = _by_domain(pods, rule.counted - rule.subjects, key), []
        for domain, count in _by_domain(pods, rule.subjects, key).items():
            used.append(program.indicator(count))
            program.require(by_domain.get(domain, ZERO) + followed.get(domain, ZERO) + goes_first - used[-1])
        program.require(1 - total(used), goes_first)
    return goes_first


def _spread(program: Program, rule: PodRule, pods: _Pods, running: dict[int, Linear]) -> None:
    key = rule.keys[0]
    least = _minimum(program, running, _by_domain(pods, rule.counted, key))
    for domain, count in _by_domain(pods, rule.subjects & rule.counted, key).items():
        program.require(least + rule.limit - running[domain] - count, program.indicator(count))
    for domain, count in _by_domain(pods, rule.subjects - rule.counted, key).items():
        program.require(least + rule.limit - running[domain], program.indicator(count))


def _minimum(program: Program, running: dict[int, Linear], own: dict[int, Linear]) -> Linear:
    """Return an expression that is at most the count of the emptiest domain."""
    counts = [count + own.get(domain, ZERO) for domain, count in running.items()]
    least = program.integer(min(program.extent(count)[1] for count in counts))
    for count in counts:
        program.require(count - least)
    return least


def _arrive_in_turn(
    program: Program,
    variables: Variables,
    rules: dict[int, PodRule],
    goes_first: dict[int, Linear],
    pods: _Pods,
    steps: int,
) -> None:
    arrived = dict.fromkeys(pods, ZERO)
    running = {position: _running(rule, variables) for position, rule in rules.items()}
    for _ in range(steps):
        arrives = {place: program.flag() for place in pods}
        program.require_equal(total(arrives.values()), ONE)
        for position, rule in rules.items():
            first = goes_first.get(position, ZERO)
            for slack, place in _conditions(program, rule, running[position], arrived, first):
                program.require(slack, arrives[place])
        arrived = {place: count + arrives[place] for place, count in arrived.items()}
    for place, count in pods.items():
        program.require_equal(arrived[place], count)


def _conditions(
    program: Program, rule: PodRule, running: list[dict[int, Linear]], arrived: _Pods, goes_first: Linear
) -> Iterator[tuple[Linear, _Place]]:
    """Yield the slacks that the next pod needs in each place."""
    own = [_by_domain(arrived, rule.counted, key) for key in rule.keys]
    if rule.kind == "spread":
        least = _minimum(program, running[0], own[0])
    else:
        is_first = program.flag()
        program.require(goes_first - is_first)
        program.require(0 - total(count for by_domain in own for count in by_domain.values()), is_first)
    for place in (each for each in arrived if each.pod_class in rule.subjects):
        itself = int(place.pod_class in rule.counted)
        for key, others, earlier in zip(rule.keys, running, own, strict=True):
            count = others.get(place.domains[key], ZERO) + earlier.get(place.domains[key], ZERO)
            if rule.kind == "spread":
                yield least + (rule.limit - itself) - count, place
            else:
                yield count + is_first * itself - 1, place


def _running(rule: PodRule, variables: Variables) -> list[dict[int, Linear]]:
    """Return, for each key, the running pods that are left in each domain."""
    return [
        {
            domain: count.pods - weighted((pods, variables.evicted[each]) for each, pods in count.evictable)
            for domain, count in by_domain.items()
        }
        for by_domain in rule.running
    ]


def _by_domain(pods: _Pods, classes: Set[int], key: int) -> dict[int, Linear]:
    parts = defaultdict(list)
    for place, count in pods.items():
        if place.pod_class in classes and place.domains[key] >= 0:
            parts[place.domains[key]].append(count)
    return {domain: total(counts) for domain, counts in parts.items()}


def _pods_by_place(problem: Problem, variables: Variables) -> _Pods:
    parts = defaultdict(list)
    for place, count in (*_on_nodes(variables), *_on_slices(problem, variables)):
        parts[place].append(count)
    return {place: total(counts) for place, counts in parts.items()}


def _class_sizes(variables: Variables) -> Iterator[tuple[int, int]]:
    yield from ((member.pods.pod_class, member.pods.count) for member in variables.members)
    for gang in variables.slice_gangs.values():
        hosts = gang.slices * gang.size * len(gang.partitions[0].hosts) if gang.partitions else 0
        yield gang.pod_class, hosts * gang.workers_per_host
        if gang.leader:
            yield from ((gang.leader.pod_class, 1), (gang.pod_class, -gang.leader.replaces_worker))


def _on_nodes(variables: Variables) -> Iterable[tuple[_Place, Linear]]:
    for member, by_cell in zip(variables.members, variables.pods, strict=True):
        levels = len(variables.levels[member.gang].shared)
        yield from ((_Place(member.pods.pod_class, cell[levels:]), count) for cell, count in by_cell.items())


def _on_slices(problem: Problem, variables: Variables) -> Iterable[tuple[_Place, Linear]]:
    for pool, counts in variables.sites:
        for use, count in zip(pool.uses, counts, strict=True):
            gang = variables.slice_gangs[use.gang]
            for at, host in enumerate(gang.partitions[pool.sites[0][use.gang]].hosts):
                domains, workers = problem.hosts[host].domains, gang.workers_per_host
                if gang.leader and at == use.leader_at:
                    workers -= gang.leader.replaces_worker
                    yield _Place(gang.leader.pod_class, domains), count
                yield _Place(gang.pod_class, domains), count * workers
