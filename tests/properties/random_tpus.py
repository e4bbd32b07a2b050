"""Random TPU fleets of a few cubes: small enough for brute force, and crowded enough to need it."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from slicewright.model import (
    Entity,
    Flavor,
    Node,
    NodeFilter,
    Occupant,
    PodSet,
    Requirement,
    ResourceGroup,
    Shape,
    Slice,
    SlicePlan,
    Toleration,
    Workload,
)
from slicewright.model.names import (
    BLOCK_LABEL,
    CPU,
    CUBE_LEVEL,
    DEGRADED,
    HEALTHY,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    TPU,
)
from slicewright.model.shape import HOSTS_PER_CUBE
from tests.builders import FLAVOR, cube, job, node, pods, slice_on, tpu_pods
from tests.properties.random_queues import (
    as_pending,
    chance,
    queue_names,
    random_hold,
    random_policy,
    random_queues,
    random_start,
)
from tests.properties.scenario import Scenario

_SHAPES = ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x4x12")
_MOST_WORKLOADS = 9
_TOLERATES_ALL = (Toleration(operator="Exists"),)


def tpu_scenario(rng: Random, *, fair: bool = False, several: bool = False) -> Scenario:
    """Return a random TPU scenario. With `several`, the pending workload has more than one pod set."""
    nodes = _random_fleet(rng)
    entities = _filled(rng, nodes, fair=fair)
    idle = [each for each in entities if isinstance(each, Slice) and not each.owner]
    pod_sets = _several_pod_sets(rng) if several else [_one_pod_set(rng, idle)]
    policy = random_policy(rng, fair=fair)
    return Scenario(entities, policy, as_pending(rng, job("new", *pod_sets), queue_names(entities)))


def small_tpu_scenario(rng: Random) -> Scenario:
    """Return a scenario with parts of two cubes and at most four pods, so that every order can be tried."""
    nodes = [
        host
        for index, block in enumerate(["b0", rng.choice(["b0", "b1"])])
        for host in sorted(cube(f"{block}c{index}", block=block), key=lambda host: host.name)[:4]
    ]
    entities = _filled(rng, nodes, fair=False)
    pair = tpu_pods("2x2x2", name="workers", group="g")
    leader = replace(
        pods(name="leader", gpus=0, cpu=1000, group="g", tolerations=_TOLERATES_ALL), slice=pair.slice
    )
    pod_sets = rng.choice(
        [
            [tpu_pods("2x2x1", slices=rng.randint(1, 3))],
            [tpu_pods("2x2x1", chips=2, slices=rng.randint(1, 2))],
            [tpu_pods("2x2x2")],
            [tpu_pods("2x2x2", slices=2)],
            [replace(tpu_pods("2x2x2", slices=2), min_count=2)],
            [tpu_pods("2x2x4")],
            [pods(name="head", gpus=0, cpu=1000, tolerations=_TOLERATES_ALL), tpu_pods("2x2x2")],
            [leader, pair],
            [replace(leader, requests=pair.requests), replace(pair, count=1)],
        ]
    )
    policy = random_policy(rng, fair=False)
    return Scenario(entities, policy, as_pending(rng, job("new", *pod_sets), queue_names(entities)))


def _filled(rng: Random, nodes: Sequence[Node], *, fair: bool) -> list[Entity]:
    """Return the nodes with queues, and with what runs on them."""
    entities: list[Entity] = [*nodes, node("cpu1", gpus=0, cpu=8000)]
    if fair or chance(rng, 0.8):
        capacity, step = {TPU: 4 * len(nodes), CPU: 200_000 * len(nodes)}, {TPU: 16, CPU: 1000}
        entities += [
            Flavor(FLAVOR),
            *random_queues(rng, [ResourceGroup((TPU, CPU), (FLAVOR,))], capacity, step),
        ]
    return [*entities, *_FleetFiller(rng, nodes, queue_names(entities)).fill()]


def _random_fleet(rng: Random) -> list[Node]:
    nodes = []
    for block, cubes in enumerate(rng.choice([(2,), (3,), (4,), (2, 2), (3, 2), (3, 1), (2, 1, 2)])):
        for index in range(cubes):
            state = rng.choices([HEALTHY, DEGRADED, "UNSET"], [16, 5, 1])[0]
            broken = [rng.randrange(16)] if chance(rng, 0.06) else []
            hosts = cube(f"b{block}c{index}", block=f"b{block}", state=state, broken=broken)
            if chance(rng, 0.1):
                lost = hosts.pop(rng.randrange(16))
                hosts += rng.choice([[], [replace(lost, ready=False)], [replace(lost, cordoned=True)]])
            nodes += sorted(hosts, key=lambda host: host.name)
    return nodes


class _FleetFiller:
    """A generator of the running workloads, holds and Slices on a fleet."""

    def __init__(self, rng: Random, nodes: Sequence[Node], queues: Sequence[str]) -> None:
        self._rng, self._nodes, self._queues = rng, nodes, queues
        self._free = {each.name for each in nodes}
        self._is_small = len(nodes) < HOSTS_PER_CUBE

    def fill(self) -> list[Entity]:
        rng, entities = self._rng, list[Entity]()
        for index in range(rng.choice([0, 0, 1, 2, 4])):
            entities += self._unused_slice(f"spare{index}")
        target, workloads = len(self._nodes) * rng.choice([0.6, 0.3, 0.1, 0, 0]), 0
        for index in range(40):
            if len(self._free) > target and workloads < _MOST_WORKLOADS:
                added = self._workload(f"w{index}")
                workloads += bool(added)
                entities += added
        if chance(rng, 0.2):
            sidecar = job(
                "cpu", pods(gpus=0, cpu=rng.choice([8000, 200_000])), queue=rng.choice(self._queues)
            )
            wide = sidecar.pod_sets[0].requests[0][1] > 8000
            entities.append(random_start(rng, sidecar, [rng.choice(self._nodes).name if wide else "cpu1"]))
        if self._free and chance(rng, 0.1):
            entities.append(Occupant("default/stranger", rng.choice(sorted(self._free)), ((TPU, 4),)))
        return entities

    def _workload(self, name: str) -> list[Entity]:
        rng = self._rng
        shape = rng.choice(_SHAPES[:2]) if self._is_small else rng.choices(_SHAPES, [1, 2, 4, 6, 5, 2, 1])[0]
        taken = [hosts for _ in range(rng.choice([1, 1, 1, 2, 3])) if (hosts := self._take(shape))]
        if not taken:
            return []
        pod_set = tpu_pods(shape, slices=len(taken), cpu=rng.choice([0, 0, 20_000]))
        pending = job(name, pod_set, queue=rng.choice(self._queues), deletes_slices=chance(rng, 0.15))
        workload = random_start(rng, pending, [host for hosts in taken for host in hosts])
        slices = [slice_on(f"{name}-{index}", shape, hosts, owner=name) for index, hosts in enumerate(taken)]
        if chance(rng, 0.06):
            plans = tuple(SlicePlan(each.name, each.shape, each.partition_ids) for each in slices)
            return random_hold(rng, workload, plans)
        return self._with_slices(workload, slices)

    def _with_slices(self, workload: Workload, slices: list[Slice]) -> list[Entity]:
        """Return the workload and its Slices, in one of the forms that occur in real clusters."""
        form = self._rng.choices(["ours", "foreign", "unlabelled", "none", "lost a pod"], [8, 3, 2, 4, 1])[0]
        if form == "lost a pod" and workload.admission:
            (assignment,) = workload.admission.assignments
            short = replace(assignment, nodes=("", *assignment.nodes[1:]))
            workload = replace(workload, admission=replace(workload.admission, assignments=(short,)))
        owner = "" if form == "unlabelled" else workload.name
        return [
            workload,
            *(replace(each, ours=form != "foreign", owner=owner) for each in slices if form != "none"),
        ]

    def _unused_slice(self, name: str) -> list[Entity]:
        shape = self._rng.choices(_SHAPES[:-1], [1, 1, 0, 0, 0, 0] if self._is_small else [1, 2, 3, 3, 3, 1])[
            0
        ]
        forms = [{}, {"ours": False}, {"ready": False}, {"owner": "absent"}, {"owner": "new"}]
        hosts = self._take(shape)
        return (
            [slice_on(name, shape, hosts, **self._rng.choices(forms, [12, 3, 1, 1, 1])[0])] if hosts else []
        )

    def _take(self, text: str) -> list[str]:
        """Take the hosts of a random free slice, healthy or not, as hosts also fail after placement."""
        shape = Shape.parse(text)
        blocks: dict[str, dict[str, list[str]]] = {}
        for each in self._nodes:
            if each.name in self._free:
                partition = each.labels[PARTITION_ID_LABELS[shape.level]]
                blocks.setdefault(each.labels[BLOCK_LABEL], {}).setdefault(partition, []).append(each.name)
        whole = [
            [hosts for hosts in each.values() if len(hosts) == 1 << shape.level] for each in blocks.values()
        ]
        roomy = [each for each in whole if len(each) >= shape.partitions]
        if not roomy:
            return []
        taken = [
            host for hosts in self._rng.sample(self._rng.choice(roomy), shape.partitions) for host in hosts
        ]
        self._free -= set(taken)
        return taken


def _one_pod_set(rng: Random, idle: Sequence[Slice]) -> PodSet:
    shape, name = rng.choices(_SHAPES, [1, 2, 3, 4, 5, 4, 1])[0], ""
    if idle and chance(rng, 0.5):
        old = rng.choice(idle)
        shape = str(old.shape) if chance(rng, 0.85) else shape
        name = old.name if chance(rng, 0.15 if old.ours else 0.7) else ""
    level = Shape.parse(shape).level
    slices = (
        1
        if name or shape in ("2x2x1", "4x4x12")
        else rng.choice([1, 1, 2, 3 if shape in _SHAPES[3:5] else 1])
    )
    required = rng.choices(["", BLOCK_LABEL, PARTITION_ID_LABELS[CUBE_LEVEL]], [6, 3, level < CUBE_LEVEL])[0]
    chips = rng.choice([4, 4, 4, 2, 1])
    cpu = rng.choice([0, 0, 20_000 * chips])
    pod_set = tpu_pods(shape, slices=slices, chips=chips, slice_name=name, required=required, cpu=cpu)
    if chance(rng, 0.15):
        health = Requirement(
            PARTITION_STATE_LABELS[level], "In", rng.choice([(HEALTHY,), (HEALTHY, DEGRADED)])
        )
        pod_set = replace(pod_set, node_filter=NodeFilter(affinity=((health,),)))
    return pod_set


def _several_pod_sets(rng: Random) -> list[PodSet]:
    first, second = (rng.choices(_SHAPES[1:6], [1, 2, 4, 4, 1])[0] for _ in range(2))
    match rng.choice(["two shapes", "two shapes", "head", "leader"]):
        case "two shapes":
            return [tpu_pods(first, name="first"), tpu_pods(second, name="second")]
        case "head":
            return [pods(name="head", gpus=0, cpu=4000), tpu_pods(first, name="workers")]
    workers, chips = tpu_pods(first, name="workers", group="g"), rng.choice([0, 4])
    leader = pods(
        name="leader", gpus=0, cpu=30_000, extra={TPU: chips}, group="g", tolerations=_TOLERATES_ALL
    )
    return [replace(leader, slice=workers.slice), replace(workers, count=workers.count - bool(chips))]
