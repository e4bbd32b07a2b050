"""Small crowded clusters, and a brute-force search for moves that shares no logic with the engine."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.model import Entity, Node, Workload
from slicewright.model.names import BLOCK_LABEL, PARTITION_ID_LABELS, PARTITION_STATE_LABELS, TPU
from tests.builders import GPU, RACK, cube, flatten, job, pods, rack, running, slice_on, tpu_job


class PackingCase(NamedTuple):
    """A cluster with running workloads, and an incoming workload that needs room."""

    nodes: list[Node]
    started: list[Workload]
    incoming: Workload
    slices: list[Entity]

    @property
    def entities(self) -> list[Entity]:
        return flatten(self.nodes, self.started, self.slices)


def gpu_case(rng: Random) -> PackingCase:
    nodes = flatten(rack("a", rng.randint(1, 2)), rack("b", 2), rack("c", rng.randint(0, 1)))
    nodes = [replace(each, cordoned=rng.random() < 0.05) for each in nodes]

    def draw(name: str, sizes: Sequence[int]) -> Workload:
        required = rng.choice(["", RACK])
        return job(name, pods(rng.choice([1, 1, 2]), gpus=rng.choice(sizes), required=required))

    incoming = draw("new", [4, 5, 6, 8])
    return _random_case(rng, nodes, incoming, [draw(f"w{at}", [1, 2, 2, 3, 4, 5]) for at in range(7)])


def tpu_case(rng: Random) -> PackingCase:
    blocks = rng.choice([("x", "x"), ("x", "x", "x"), ("x", "x", "y")])
    faults = [[rng.randrange(16)] if rng.random() < 0.25 else [] for _ in blocks]
    nodes = flatten(cube(f"c{at}", block=block, broken=faults[at]) for at, block in enumerate(blocks))
    incoming = tpu_job("new", rng.choice(["2x4x4", "4x4x4", "4x4x4", "4x4x8"]))
    shapes = ["2x2x2", "2x2x4", "2x2x4", "2x4x4", "2x4x4", "4x4x4"]
    case = _random_case(rng, nodes, incoming, [tpu_job(f"w{at}", rng.choice(shapes)) for at in range(6)])
    if rng.random() < 0.5:
        for each in case.started:
            shape, name = str(each.pod_sets[0].slice.shape), each.name.replace("/", "-")
            case.slices.append(slice_on(name, shape, nodes_in_use(each), owner=each.name))
    return case


def _random_case(rng: Random, nodes: list[Node], incoming: Workload, wanted: list[Workload]) -> PackingCase:
    """Start workloads on random nodes, while the total free room stays enough for the incoming one."""
    free, started = _capacity(nodes), []
    for workload in wanted:
        usable = [replace(each, cordoned=False) for each in nodes]
        choices = [each for each in options(workload, usable) if _fits(workload, each, free)]
        if choices and free.total() - workload.size >= incoming.size:
            chosen = rng.choice(choices)
            free.subtract(_load(workload, chosen))
            started.append(running(replace(workload, protected=rng.random() < 0.1), chosen))
    return PackingCase(nodes, started, incoming, [])


def nodes_in_use(workload: Workload) -> list[str]:
    return [node for each in workload.admission.assignments for node in each.nodes]


def options(workload: Workload, nodes: Sequence[Node]) -> Iterator[tuple[str, ...]]:
    """Yield every placement on an empty cluster, ignoring the capacity of nodes."""
    (pod_set,), usable = workload.pod_sets, [each for each in nodes if each.ready and not each.cordoned]
    if pod_set.slice is None:
        for chosen in combinations_with_replacement(usable, pod_set.count):
            if not pod_set.topology.required or len({each.labels[RACK] for each in chosen}) == 1:
                yield tuple(each.name for each in chosen)
        return
    shape, partitions = pod_set.slice.shape, {}
    for each in usable:
        if each.labels[PARTITION_STATE_LABELS[shape.level]] == "HEALTHY":
            partitions.setdefault(each.labels[PARTITION_ID_LABELS[shape.level]], []).append(each)
    for chosen in combinations(partitions.values(), shape.partitions):
        hosts = flatten(chosen)
        if len(hosts) == shape.hosts and len({each.labels[BLOCK_LABEL] for each in hosts}) == 1:
            yield tuple(each.name for each in hosts)


def cheapest_moves(case: PackingCase) -> tuple[int, int] | None:
    """Return the least (number, total size) of workloads whose moving makes room."""
    movable = [each for each in case.started if not each.protected]
    subsets = (each for count in range(len(movable) + 1) for each in combinations(movable, count))
    choices = {each.name: list(options(each, case.nodes)) for each in (case.incoming, *movable)}
    for moved in sorted(subsets, key=lambda each: (len(each), sum(one.size for one in each))):
        free = _capacity(case.nodes)
        for each in case.started:
            if each not in moved:
                free.subtract(_load(each, nodes_in_use(each)))
        if _packs(sorted([case.incoming, *moved], key=lambda each: -each.size), choices, free, set()):
            return len(moved), sum(each.size for each in moved)
    return None


def _packs(workloads: Sequence[Workload], choices, free: Counter[str], seen: set) -> bool:
    if not workloads:
        return True
    if (state := (len(workloads), tuple(free.values()))) in seen:
        return False
    seen.add(state)
    for chosen in choices[workloads[0].name]:
        if _fits(workloads[0], chosen, free):
            rest = free.copy()
            rest.subtract(_load(workloads[0], chosen))
            if _packs(workloads[1:], choices, rest, seen):
                return True
    return False


def _capacity(nodes: Sequence[Node]) -> Counter[str]:
    return Counter({each.name: each.allocatable.get(GPU, 0) + each.allocatable.get(TPU, 0) for each in nodes})


def _load(workload: Workload, nodes: Sequence[str]) -> dict[str, int]:
    return {node: count * workload.size // len(nodes) for node, count in Counter(nodes).items()}


def _fits(workload: Workload, nodes: Sequence[str], free: Counter[str]) -> bool:
    return all(amount <= free[node] for node, amount in _load(workload, nodes).items())
