"""Small seeded Problems of every kind. `huge` ones have numbers that share no factor and overflow 64 bits."""

from random import Random

from msgspec.structs import replace

from slicewright.core.solver.problem import (
    AccountSpec,
    Candidate,
    Host,
    Leader,
    NodeGangSpec,
    Partition,
    Pods,
    Problem,
    QuotaRules,
    ShareLimit,
    SliceGangSpec,
)

BUDGET_MS = 60_000
TREES = (
    [None, 0, 0],
    [None, 0, 0, 0],
    [None, 0, 0, 1, 1, 2, 2],
    [None, 0, 0, 1, 1],
    [None, 0, 1, 1, 0, 4, 5],
)
COLUMNS = 3


class Draw(Random):
    """A seeded random generator with helpers for the parts of a Problem."""

    def __init__(self, seed, *, huge):
        super().__init__(seed)
        self.huge = huge

    def chance(self, probability):
        return self.random() < probability

    def some(self, items, probability):
        return tuple(item for item in items if self.chance(probability))

    def amount(self, low, high):
        """Return a random amount. A huge one is within 1 of a multiple of the unit, to expose rounding."""
        small = self.randint(low, high)
        return small * (2**61 + 1) + self.randint(-1, 1) if self.huge and small else small

    def candidates(self, count):
        costs = [self.amount(0, 5) for _ in range(count)]
        return tuple(Candidate(f"w{at}", self.randrange(3), cost, 0) for at, cost in enumerate(costs))


def node_problem(draw, *, victims):
    count = draw.randint(2, 5) if victims else 0
    kinds = [_plain_host(draw, count) for _ in range(draw.randint(1, 5))]
    hosts = tuple(replace(draw.choice(kinds), name=f"h{at}") for at in range(draw.randint(3, 6)))
    gangs = [_node_gang(draw, len(hosts), draw.randint(1, 2), 4)]
    if len(gangs[0].members) == 1 and draw.chance(0.4):
        gangs.append(_node_gang(draw, len(hosts), 1, 2))
    return Problem("nodes", BUDGET_MS, hosts, tuple(gangs), draw.candidates(count), 3 if victims else 0)


def _plain_host(draw, candidates):
    free = (draw.amount(-1, 3 if candidates else 6), draw.amount(-1, 8))
    return Host(
        "",
        free,
        tuple((at, (draw.amount(0, 3), draw.amount(0, 4))) for at in draw.some(range(candidates), 0.4)),
    )


def _node_gang(draw, hosts, members, most_pods, first_request=(0, 2)):
    width = draw.randint(1, 3)
    paths = {host: (host // (2 * width), host // width, host) for host in range(hosts)}
    pod_sets = []
    for _ in range(members):
        count = draw.randint(0 if pod_sets else 1, most_pods)
        layers = ()
        if count in (2, 4) and draw.chance(0.4):
            layers = draw.choice([((1, 2),), ((2, 2),), ((0, count), (1, 2)), ((1, count), (2, 1))])
        requests = (draw.amount(*first_request), draw.amount(0, 3))
        pod_sets.append(Pods(count, requests, draw.some(range(hosts), 0.9), layers))
    return NodeGangSpec(tuple(pod_sets), paths, draw.choice([None, None, 0, 1, 2]), draw.randint(0, 3))


def slice_problem(draw, *, victims):
    """Return a problem on cubes of two hosts, where a partition is one host or both."""
    count, cubes = draw.randint(2, 5) if victims else 0, draw.randint(3, 5)
    hosts = []
    for _ in range(cubes):
        holders = draw.some(range(count), 0.4)[:2]
        for _ in range(2):
            holders = holders if draw.chance(0.7) else draw.some(range(count), 0.3)[:2]
            freed = tuple((at, (4 // len(holders), draw.amount(0, 2))) for at in holders)
            chips = 0 if holders or draw.chance(0.08) else 4
            hosts.append(Host(f"h{len(hosts)}", (chips, draw.amount(2, 5)), freed))
    blocks = sorted(draw.randrange(2) for _ in range(cubes))
    idle, rest = [], list(range(len(hosts)))
    while rest:
        width = draw.choice([1, 2, 2, 4]) if rest[0] % 2 == 0 else 1
        run, rest = rest[:width], rest[width:]
        if draw.chance(0.4) and len({blocks[host // 2] for host in run}) == 1:
            idle.append(set(run))
    gangs = [_slice_gang(draw, blocks, idle, 2)]
    if draw.chance(0.3):
        gangs.append(_slice_gang(draw, blocks, idle, 1))
    elif draw.chance(0.3):
        gangs.append(_node_gang(draw, len(hosts), 1, 2, (0, 0 if draw.huge else 4)))
    return Problem(
        "slices", BUDGET_MS, tuple(hosts), tuple(gangs), draw.candidates(count), 3 if victims else 0
    )


def _slice_gang(draw, blocks, idle, most_slices):
    width, scoped, slices = draw.randint(1, 2), draw.chance(0.3), draw.randint(1, most_slices)
    size, partitions = draw.randint(1, width), []
    for first in draw.some(range(0, 2 * len(blocks), width), 0.9):
        hosts, block = tuple(range(first, first + width)), blocks[first // 2]
        idle_slices = tuple(at for at, covered in enumerate(idle) if covered & set(hosts))
        degraded, breaks_cube = (
            width == 2 and draw.chance(0.2),
            first // 2 if width == 1 and first % 6 < 4 else None,
        )
        partitions.append(
            Partition(f"p{width}-{first}", hosts, block, block * scoped, degraded, breaks_cube, idle_slices)
        )
    reusable = []
    for index, covered in enumerate(idle):
        inside = tuple(at for at, each in enumerate(partitions) if set(each.hosts) <= covered)
        if len(inside) == size and size * width == len(covered):
            reusable.append((index, inside))
    workers, leader = draw.choice([1, 2]), None
    if slices == 1 and draw.chance(0.4):
        works = draw.chance(0.5)
        leader = Leader(
            (4 // workers * works, draw.amount(0, 3)), draw.some(range(2 * len(blocks)), 0.7), works
        )
    requests = (4 // workers, draw.amount(0, 1))
    return SliceGangSpec(slices, size, tuple(partitions), workers, requests, leader, tuple(reusable))


def quota_problem(draw, *, fair):
    """Return a problem in which each candidate fills a host, in a tree of cohorts with limits."""
    parents = draw.choice(TREES)
    queues = [at for at in range(len(parents)) if at not in parents]
    rows = [tuple(draw.amount(0, 3) for _ in range(COLUMNS)) for _ in range(draw.randint(1, 5))]
    candidates = tuple(
        replace(
            each,
            account=draw.choice(queues),
            usage=draw.choice(rows),
            forbids_borrowing=not fair and draw.chance(0.2),
        )
        for each in draw.candidates(draw.randint(3, 5))
    )
    accounts = {}
    for index in reversed(range(len(parents))):
        children = [each for each in accounts.values() if each.parent == index]
        held = [each.usage for each in candidates if each.account == index]
        accounts[index] = _account(draw, parents[index], children, held)
    queue, limits = draw.choice(queues), []
    side = queue
    while fair and parents[side] is not None:
        tops = [index for index, parent in enumerate(parents) if parent == parents[side] and index != side]
        limits += [
            ShareLimit(top, _share_amounts(draw), _share_amounts(draw)) for top in draw.some(tops, 0.8)
        ]
        side = parents[side]
    rules = QuotaRules(
        tuple(accounts[index] for index in range(len(parents))),
        queue,
        (draw.amount(1, 3), draw.amount(0, 1), draw.amount(0, 2)),
        tuple(range(COLUMNS)) if fair else (0, *draw.some([1, 2], 0.5)),
        tuple(limits),
    )
    hosts = tuple(Host(f"h{at}", (0,), ((at, (1,)),)) for at in range(len(candidates)))
    everywhere = tuple(range(len(hosts)))
    gang = NodeGangSpec((Pods(draw.randint(0, 2), (1,), everywhere),), dict.fromkeys(everywhere, ()))
    return Problem("quota", BUDGET_MS, hosts, (gang,), candidates, 3, rules)


def _account(draw, parent, children, held):
    quota, kept, limits, usage = [], [], [], []
    for at in range(COLUMNS):
        own = draw.amount(0, 6 if parent is None else 0 if children else 3)
        quota.append(own + sum(child.quota[at] - child.kept[at] for child in children))
        kept.append(max(0, quota[at] - draw.amount(0, 2)) if parent is not None and draw.chance(0.3) else 0)
        limits.append(draw.amount(0, 4) if parent is not None and draw.chance(0.2) else None)
        lent = sum(max(0, child.usage[at] - child.kept[at]) for child in children)
        usage.append(lent if children else sum(row[at] for row in held) + draw.amount(0, 1))
    return AccountSpec(parent, tuple(quota), tuple(kept), tuple(limits), tuple(usage))


def _share_amounts(draw):
    return tuple((columns, draw.amount(1, 4)) for columns in draw.some([(0, 1), (2,)], 0.7))


FAMILIES = {
    "nodes": lambda draw: node_problem(draw, victims=False),
    "nodes with victims": lambda draw: node_problem(draw, victims=True),
    "slices": lambda draw: slice_problem(draw, victims=False),
    "slices with victims": lambda draw: slice_problem(draw, victims=True),
    "classical quota": lambda draw: quota_problem(draw, fair=False),
    "fair sharing": lambda draw: quota_problem(draw, fair=True),
}
