"""The placement constraints, one function each. They can be added to the program in any order."""

from collections import defaultdict
from collections.abc import Iterable

from slicewright.core.solver.linear import ONE, Linear, total, weighted
from slicewright.core.solver.pod_rules import obey_pod_rules
from slicewright.core.solver.problem import Problem, Vector
from slicewright.core.solver.program import Program
from slicewright.core.solver.shortfalls import Shortfalls
from slicewright.core.solver.slice_pools import host_load
from slicewright.core.solver.variables import Variables


def place_every_slice(program: Program, problem: Problem, variables: Variables) -> None:
    for index, gang in variables.slice_gangs.items():
        placed = total(count for (owner, *_), count in variables.slices.items() if owner == index)
        program.require_equal(placed, ONE * gang.slices)


def fill_slices_within_reservations(program: Program, problem: Problem, variables: Variables) -> None:
    """Take from each reservation of a block exactly the partitions of the gang's slices that lie in it."""
    taken = defaultdict(list)
    for use, count in variables.uses():
        taken[use.gang, use.scope, use.block, use.reservation].append(count)
    for place, slices in variables.slices.items():
        program.require_equal(total(taken[place]), slices * variables.slice_gangs[place[0]].size)


def keep_slices_in_one_scope(program: Program, problem: Problem, variables: Variables) -> None:
    """Keep all of a gang's slices in one domain of its required topology."""
    for index, gang in variables.slice_gangs.items():
        by_scope = defaultdict(list)
        for (owner, scope, *_), count in variables.slices.items():
            if owner == index:
                by_scope[scope].append(count)
        for counts in by_scope.values() if len(by_scope) > 1 and gang.slices > 1 else ():
            program.require_equal(total(counts), program.flag() * gang.slices)


def place_leaders(program: Program, problem: Problem, variables: Variables) -> None:
    for index, gang in variables.slice_gangs.items():
        if gang.leader:
            leaders = (
                count for use, count in variables.uses() if use.gang == index and use.leader_at is not None
            )
            program.require_equal(total(leaders), ONE)


def reuse_whole_slices(program: Program, problem: Problem, variables: Variables) -> None:
    """Reuse an idle Slice only by taking all its partitions. A partition serves one slice."""
    reusers = defaultdict(list)
    for (gang, position), flag in variables.reused.items():
        for partition in variables.slice_gangs[gang].reusable[position][1]:
            reusers[gang, partition].append(flag)
    taken = defaultdict(list)
    for pool, counts in variables.sites if reusers else ():
        for use, count in zip(pool.uses, counts, strict=True):
            taken[use.gang, pool.sites[0][use.gang]].append(count)
    for key, flags in reusers.items():
        program.require(total(taken[key]) - total(flags))


def keep_slices_apart(program: Program, problem: Problem, variables: Variables) -> None:
    """Give each host to at most one slice, since partitions of different shapes overlap."""
    takers = defaultdict(list)
    for index, (pool, _) in enumerate(variables.sites):
        for host in pool.shared_hosts:
            takers[host].append(index)
    for pools in dict.fromkeys(tuple(pools) for pools in takers.values() if len(pools) > 1):
        program.require(1 - total(count for index in pools for count in variables.sites[index].counts))


def free_taken_sites(program: Program, problem: Problem, variables: Variables) -> None:
    """Evict the victims that the chosen partitions need."""
    for pool, counts in variables.sites:
        _require_victims(
            program,
            variables,
            len(pool.sites),
            zip((use.shortfalls for use in pool.uses), counts, strict=True),
        )


def free_taken_hosts(program: Program, problem: Problem, variables: Variables) -> None:
    """Evict the victims that the chosen mixes of pods need."""
    for pool, counts, _ in variables.hosts:
        if pool.mixes is not None:
            _require_victims(
                program,
                variables,
                len(pool.hosts),
                zip((mix.shortfalls for mix in pool.mixes), counts, strict=True),
            )


def respect_disruption_budgets(program: Program, problem: Problem, variables: Variables) -> None:
    for budget in problem.budgets:
        program.require(budget.left - weighted((pods, variables.evicted[each]) for each, pods in budget.pods))


def place_every_pod(program: Program, problem: Problem, variables: Variables) -> None:
    for member, by_cell in zip(variables.members, variables.pods, strict=True):
        program.require_equal(total(by_cell.values()), ONE * member.pods.count)


def give_pods_room(program: Program, problem: Problem, variables: Variables) -> None:
    """Put no more pods in a cell than its hosts set room aside for."""
    for pods, room in zip(variables.pods, variables.room, strict=True):
        for cell, pools in room.items():
            program.require(total(set_aside for _, set_aside in pools) - pods[cell])


def keep_layers_whole(program: Program, problem: Problem, variables: Variables) -> None:
    """Give each domain a multiple of the layer's size.

    A layer at the level of single hosts needs no constraint, because the member's step covers it.
    """
    for index, member in enumerate(variables.members):
        for level, size in member.pods.layers:
            if level in variables.levels[member.gang].shared:
                for pods in variables.pods_by_domain(index, level).values():
                    most = min(member.pods.count, program.extent(pods)[1])
                    program.require_equal(pods, program.integer(most // size) * size)


def keep_gangs_in_one_domain(program: Program, problem: Problem, variables: Variables) -> None:
    for index, gang in variables.node_gangs.items():
        if gang.required is not None:
            program.require(1 - variables.domains_spanned(index, gang.required))


def respect_host_capacity(program: Program, problem: Problem, variables: Variables) -> None:
    """Keep the load within capacity on each host that has no list of mixes.

    A host may be overcommitted in a resource that none of the pods placed on it asks for.
    """
    slice_loads = _slice_loads(variables)
    for pool, _, room in variables.hosts:
        if pool.mixes is not None:
            continue
        host = problem.hosts[pool.hosts[0]]
        loads = [
            (variables.members[index].pods.requests, room[at]) for at, (index, _) in enumerate(pool.members)
        ]
        loads += slice_loads.get(pool.hosts[0], ())
        for resource, free in enumerate(host.free):
            asked = weighted((requests[resource], count) for requests, count in loads)
            freed = weighted((amounts[resource], variables.evicted[each]) for each, amounts in host.freed_by)
            if free >= 0:
                program.require(freed + free - asked)
            else:
                askers = total(count for requests, count in loads if requests[resource])
                program.require(freed + program.indicator(askers) * free - asked)


PLACEMENT_RULES = (
    place_every_slice,
    fill_slices_within_reservations,
    keep_slices_in_one_scope,
    place_leaders,
    reuse_whole_slices,
    keep_slices_apart,
    free_taken_sites,
    free_taken_hosts,
    respect_disruption_budgets,
    place_every_pod,
    give_pods_room,
    keep_layers_whole,
    keep_gangs_in_one_domain,
    obey_pod_rules,
    respect_host_capacity,
)


def _require_victims(
    program: Program, variables: Variables, size: int, uses: Iterable[tuple[Shortfalls, Linear]]
) -> None:
    """Take at most `size` from a pool, and allow a use only if the victims cover its shortfalls."""
    counts, by_shortfall = [], defaultdict(list)
    for shortfalls, count in uses:
        counts.append(count)
        for shortfall in sorted(shortfalls):
            by_shortfall[shortfall].append(count)
    if len(counts) > 1:
        program.require(size - total(counts))
    for shortfall, dependent in by_shortfall.items():
        taken = total(dependent)
        freed = weighted((amount, variables.evicted[candidate]) for candidate, amount in shortfall.sources)
        most = min(size, program.extent(taken)[1])
        if most == 1 or len(shortfall.sources) == 1:
            program.require(freed * most - taken * shortfall.amount)
        else:
            program.require(freed - program.indicator(taken) * shortfall.amount)


def _slice_loads(variables: Variables) -> dict[int, list[tuple[Vector, Linear]]]:
    """Return, for each shared host, the load that each use of a partition would put on it."""
    loads = defaultdict(list)
    for pool, counts in variables.sites:
        for use, count in zip(pool.uses, counts, strict=True) if pool.shared_hosts else ():
            gang = variables.slice_gangs[use.gang]
            plain = host_load(gang, with_leader=False)
            for place, host in enumerate(gang.partitions[pool.sites[0][use.gang]].hosts):
                loads[host].append(
                    (host_load(gang, with_leader=True) if place == use.leader_at else plain, count)
                )
    return loads
