"""A reference solver, which states the rules of a Problem plainly and tries every answer."""

from collections import Counter
from itertools import combinations, permutations, product

from slicewright.core.solver.problem import NodeAnswer, NodeGangSpec, SliceAnswer


def best_cost(problem):
    """Return the least cost of any answer, or None if there is no answer."""
    placements = list(product(*(_ways(problem, gang) for gang in problem.gangs)))
    if not problem.candidates:
        if not permitted(problem, ()):
            return None
        costs = (placement_cost(problem, each) for each in placements if fits(problem, each, ()))
        return min(costs, default=None)
    everyone = range(len(problem.candidates))
    sets = [chosen for size in range(len(everyone) + 1) for chosen in combinations(everyone, size)]
    for chosen in sorted(sets, key=lambda chosen: victim_cost(problem, chosen)):
        if permitted(problem, chosen) and any(fits(problem, each, chosen) for each in placements):
            return victim_cost(problem, chosen)
    return None


def checked_cost(problem, solution):
    """Assert that a solution obeys every rule, and return its cost."""
    chosen = [at for at, each in enumerate(problem.candidates) if each.name in solution.victims]
    assert len(chosen) == len(solution.victims)
    assert all(map(_well_formed, [problem] * len(problem.gangs), problem.gangs, solution.gangs))
    assert fits(problem, solution.gangs, chosen)
    assert permitted(problem, chosen)
    return victim_cost(problem, chosen) if problem.candidates else placement_cost(problem, solution.gangs)


# Placement


def _ways(problem, gang):
    if isinstance(gang, NodeGangSpec):
        spreads = [list(_spreads(problem, member.hosts, member.count)) for member in gang.members]
        answers = [NodeAnswer(members) for members in product(*spreads)]
    else:
        ids = [partition.id for partition in gang.partitions]
        leaders = [problem.hosts[host].name for host in gang.leader.hosts] if gang.leader else [""]
        answers = [
            SliceAnswer(slices, leader)
            for slices in combinations(combinations(ids, gang.size), gang.slices)
            for leader in leaders
        ]
    return [answer for answer in answers if _well_formed(problem, gang, answer)]


def _spreads(problem, hosts, count):
    if not count:
        yield ()
    elif hosts:
        yield from _spreads(problem, hosts[1:], count)
        for here in range(1, count + 1):
            for rest in _spreads(problem, hosts[1:], count - here):
                yield ((problem.hosts[hosts[0]].name, here), *rest)


def _host(problem, name):
    return [host.name for host in problem.hosts].index(name)


def _partitions(gang, ids):
    return [partition for partition in gang.partitions if partition.id in ids]


def _taken(gang, answer):
    return _partitions(gang, [each for ids in answer.slices for each in ids])


def _domains(problem, gang, node_choice, level):
    pods = Counter()
    for name, count in node_choice:
        pods[gang.paths[_host(problem, name)][level]] += count
    return pods


def _well_formed(problem, gang, answer):
    if isinstance(gang, NodeGangSpec):
        for member, node_choice in zip(gang.members, answer.members, strict=True):
            if sum(pods for _, pods in node_choice) != member.count:
                return False
            if any(_host(problem, name) not in member.hosts or pods < 1 for name, pods in node_choice):
                return False
            for level, size in member.layers:
                if any(pods % size for pods in _domains(problem, gang, node_choice, level).values()):
                    return False
        node_choice = [entry for member in answer.members for entry in member]
        return gang.required is None or len(_domains(problem, gang, node_choice, gang.required)) <= 1
    taken = _taken(gang, answer)
    hosts = {host for partition in taken for host in partition.hosts}
    return (
        [len(ids) for ids in answer.slices] == [gang.size] * gang.slices
        and len(taken) == gang.slices * gang.size
        and all(len({each.block for each in _partitions(gang, ids)}) == 1 for ids in answer.slices)
        and len({each.scope for each in taken}) == 1
        and (not gang.leader or _host(problem, answer.leader_host) in hosts & set(gang.leader.hosts))
    )


def fits(problem, answers, victims):
    pods = []
    for gang, answer in zip(problem.gangs, answers, strict=True):
        if isinstance(gang, NodeGangSpec):
            for member, node_choice in zip(gang.members, answer.members, strict=True):
                pods += [(_host(problem, name), count, member.requests) for name, count in node_choice]
            continue
        for partition in _taken(gang, answer):
            pods += [(host, gang.workers_per_host, gang.requests) for host in partition.hosts]
        if gang.leader:
            host = _host(problem, answer.leader_host)
            pods += [(host, 1, gang.leader.requests), (host, -gang.leader.replaces_worker, gang.requests)]
    asked = Counter()
    for host, count, requests in pods:
        for resource, amount in enumerate(requests):
            asked[host, resource] += count * amount
    for (index, resource), amount in asked.items():
        host = problem.hosts[index]
        freed = sum(amounts[resource] for candidate, amounts in host.freed_by if candidate in victims)
        if amount and amount > host.free[resource] + freed:
            return False
    return True


def placement_cost(problem, answers):
    taken, reused, slices, spanned = [], [], 0, Counter()
    for gang, answer in zip(problem.gangs, answers, strict=True):
        if isinstance(gang, NodeGangSpec):
            node_choice = [entry for member in answer.members for entry in member]
            for level in range(gang.counted_levels):
                spanned[level] += len(_domains(problem, gang, node_choice, level))
            continue
        taken += _taken(gang, answer)
        slices += gang.slices
        for idle, positions in gang.reusable:
            if {gang.partitions[at].id for at in positions} in map(set, answer.slices):
                reused.append(idle)
    return (
        sum(each.degraded for each in taken),
        slices - len(reused),
        len({idle for each in taken for idle in each.idle_slices} - set(reused)),
        len({each.breaks_cube for each in taken} - {None}),
        len({each.block for each in taken}),
        *(spanned[level] for level in sorted(spanned)),
    )


def victim_cost(problem, victims):
    chosen = [problem.candidates[at] for at in victims]
    return tuple(sum(each.cost for each in chosen if each.tier == tier) for tier in range(problem.tiers))


# Quota


def permitted(problem, victims):
    rules = problem.quota
    if rules is None:
        return True
    chosen = [problem.candidates[at] for at in victims]
    for column, request in enumerate(rules.request):
        if request > 0 and request > _available(rules, rules.queue, column, chosen):
            return False
        within = (
            _usage(rules, rules.queue, column, chosen) + request <= rules.accounts[rules.queue].quota[column]
        )
        if request > 0 and not within and any(each.forbids_borrowing for each in chosen):
            return False
    others = [each for each in chosen if each.account != rules.queue]
    return any(_is_legal_order(rules, order, chosen) for order in permutations(others))


def _ancestry(rules, account):
    return [] if account is None else [account, *_ancestry(rules, rules.accounts[account].parent)]


def _usage(rules, account, column, gone):
    children = [at for at, each in enumerate(rules.accounts) if each.parent == account]
    if children:
        usages = {at: _usage(rules, at, column, gone) for at in children}
        return sum(max(0, used - rules.accounts[at].kept[column]) for at, used in usages.items())
    left = sum(each.usage[column] for each in gone if each.account == account)
    return rules.accounts[account].usage[column] - left


def _available(rules, index, column, gone):
    account, used = rules.accounts[index], _usage(rules, index, column, gone)
    quota, kept, limit = account.quota[column], account.kept[column], account.borrowing_limit[column]
    if account.parent is None:
        return quota - used
    above = _available(rules, account.parent, column, gone)
    if limit is not None:
        above = min(above, quota - kept - max(0, used - kept) + limit)
    return max(0, kept - used) + above


def _is_legal_order(rules, order, everyone):
    preemptor_ancestry = _ancestry(rules, rules.queue)
    last_under = {}
    for step, victim in enumerate(order):
        path = [account for account in _ancestry(rules, victim.account) if account not in preemptor_ancestry]
        last_under[path[-1]] = step
        for account in path:
            quota = rules.accounts[account].quota
            if not any(_usage(rules, account, each, order[:step]) > quota[each] for each in rules.contested):
                return False
    return all(
        _borrows_any(rules, limit.account, limit.after_last, everyone)
        or _borrows_any(rules, limit.account, limit.before_last, order[: last_under[limit.account]])
        for limit in rules.share_limits
        if limit.account in last_under
    )


def _borrows_any(rules, index, amounts, gone):
    quota = rules.accounts[index].quota
    return any(
        sum(max(0, _usage(rules, index, at, gone) - quota[at]) for at in columns) >= amount
        for columns, amount in amounts
    )
