"""The translation of the solver's values, which are counts, into named partitions, hosts and victims."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from slicewright.core.solver.problem import NodeAnswer, Problem, SliceAnswer
from slicewright.core.solver.variables import TakenHosts, Variables


def read_gangs(
    problem: Problem, variables: Variables, values: Sequence[int]
) -> tuple[NodeAnswer | SliceAnswer, ...]:
    slices, nodes = _slice_answers(problem, variables, values), _node_answers(problem, variables, values)
    return tuple(slices[index] if index in slices else nodes[index] for index in range(len(problem.gangs)))


def read_victims(problem: Problem, variables: Variables, values: Sequence[int]) -> tuple[str, ...]:
    chosen = zip(problem.candidates, variables.evicted, strict=True)
    return tuple(candidate.name for candidate, evicted in chosen if evicted.value(values))


def _slice_answers(problem: Problem, variables: Variables, values: Sequence[int]) -> dict[int, SliceAnswer]:
    taken: dict[int, list[int]] = defaultdict(list)
    leaders: dict[int, str] = {}
    for pool, counts in variables.sites:
        sites = iter(pool.sites)
        for use, count in zip(pool.uses, counts, strict=True):
            for site in islice(sites, count.value(values)):
                taken[use.gang].append(site[use.gang])
                if use.leader_at is not None:
                    partition = variables.slice_gangs[use.gang].partitions[site[use.gang]]
                    leaders[use.gang] = problem.hosts[partition.hosts[use.leader_at]].name

    answers = {}
    for index, gang in variables.slice_gangs.items():
        reused = (
            at for (owner, at), flag in variables.reused.items() if owner == index and flag.value(values)
        )
        slices = [gang.reusable[at][1] for at in reused]
        rest = set(taken[index]).difference(*slices)
        # Each reservation of a block supplies a multiple of the slice size, so no slice spans two of them.
        places = sorted((gang.partitions[at].block, gang.partitions[at].reservation, at) for at in rest)
        ordered = [at for *_, at in places]
        slices += [tuple(ordered[start : start + gang.size]) for start in range(0, len(ordered), gang.size)]
        ids = tuple(tuple(gang.partitions[at].id for at in partitions) for partitions in slices)
        answers[index] = SliceAnswer(ids, leaders.get(index, ""))
    return answers


def _node_answers(problem: Problem, variables: Variables, values: Sequence[int]) -> dict[int, NodeAnswer]:
    unplaced = [{cell: pods.value(values) for cell, pods in by_cell.items()} for by_cell in variables.pods]
    placed: list[dict[int, int]] = [{} for _ in variables.members]
    for taken in variables.hosts:
        for host, room in _room_by_host(taken, values):
            for (member, cell), capacity in zip(taken.pool.members, room, strict=True):
                if pods := min(capacity, unplaced[member][cell]):
                    placed[member][host] = pods
                    unplaced[member][cell] -= pods

    members = defaultdict(list)
    for each, hosts in zip(variables.members, placed, strict=True):
        members[each.gang].append(tuple((problem.hosts[host].name, hosts[host]) for host in sorted(hosts)))
    return {index: NodeAnswer(tuple(members[index])) for index in variables.node_gangs}


def _room_by_host(taken: TakenHosts, values: Sequence[int]) -> Iterator[tuple[int, Sequence[int]]]:
    """Yield each host taken from a pool, with its room for each of the pool's members."""
    if taken.pool.mixes is None:
        yield taken.pool.hosts[0], [room.value(values) for room in taken.room]
        return
    hosts = iter(taken.pool.hosts)
    for mix, count in zip(taken.pool.mixes, taken.counts, strict=True):
        for host in islice(hosts, count.value(values)):
            yield host, mix.pods
