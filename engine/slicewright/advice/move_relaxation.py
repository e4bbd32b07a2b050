"""Builds the CP-SAT relaxation of `core.solver.moves` from a MoveSandbox."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from slicewright.advice.move_sandbox import MoveSandbox
from slicewright.core.solver.deadline import Deadline
from slicewright.core.solver.moves import EquivalenceClass, Location, MoveRelaxation, NodeResource
from slicewright.core.whatif.node_usage import all_pods, load_of, pods_of
from slicewright.core.whatif.pod_sets import may_start_on
from slicewright.model import Node, NodeFilter, PodSet, Workload
from slicewright.model.names import (
    BLOCK_LABEL,
    CUBE_LEVEL,
    DEGRADED,
    HEALTHY,
    HOSTNAME_LABEL,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    PODS,
    RESERVATION_LABEL,
    TPU,
)
from slicewright.model.shape import CHIPS_PER_HOST
from slicewright.model.workload import gangs_of


class _Unit(NamedTuple):
    """The smallest thing that the relaxation places: a pod, or a partition of a slice."""

    pods: tuple[PodSet, ...]
    """Unnamed pod sets of one pod each. Every host of a partition must suit one of them."""
    level: int | None
    """The level of the partition, or None for a pod."""
    labels: tuple[str, ...]
    """The node labels whose values all units of a batch must share."""
    batch: int
    """The number of units in a batch."""


def build_relaxation(sandbox: MoveSandbox, deadline: Deadline) -> MoveRelaxation:
    """Build the relaxation. It numbers workloads in the order of `sandbox.movable`."""
    wanted = Counter(dict(_units(sandbox, sandbox.incoming)))
    wanted_by: dict[_Unit, dict[int, int]] = {unit: {} for unit in wanted}
    for number, movable in enumerate(sandbox.movable.values()):
        for unit, batches in _units(sandbox, movable.stand_in):
            wanted_by.setdefault(unit, {})[number] = batches
    room, classes = _Capacity(sandbox, wanted_by), []
    for unit, by_workload in wanted_by.items():
        deadline.seconds_left()
        locations = [
            location._replace(copies=copies) for location, copies in Counter(room.locations(unit)).items()
        ]
        classes.append(EquivalenceClass(locations, unit.batch, wanted[unit], by_workload))
    relaxation = MoveRelaxation(list(sandbox.costs.values()), room.node_resources, classes, deadline)
    numbers = {name: number for number, name in enumerate(sandbox.movable)}
    for budget in sandbox.cluster.disruption_budgets.values():
        relaxation.limit(
            {numbers[name]: pods for name, pods in budget.pods if name in numbers}, budget.allowed
        )
    return relaxation


def _units(sandbox: MoveSandbox, workload: Workload) -> Iterator[tuple[_Unit, int]]:
    """Yield the workload's units, each with the number of batches that it needs."""
    batches = Counter[_Unit]()
    for gang in gangs_of(tuple(each for each in workload.pod_sets if each.count)):
        pods = tuple(PodSet("", 1, each.requests, each.node_filter) for each in gang)
        if request := gang[-1].slice:
            shape, required = request.shape, gang[-1].topology.required
            slices = sum(each.count * each.chips_per_pod for each in gang) // shape.chips
            if slices > 1 and required in (BLOCK_LABEL, *PARTITION_ID_LABELS):
                batches[_Unit(pods, shape.level, (required,), slices * shape.partitions)] += 1
            else:
                domain = (BLOCK_LABEL, RESERVATION_LABEL)
                batches[_Unit(pods, shape.level, domain, shape.partitions)] += slices
            continue
        for pod, member in zip(pods, gang, strict=True):
            asked, levels = member.topology, sandbox.policy.topology_levels
            whole = [(asked.required, member.count)] if asked.required else []
            level, size = next(iter([*whole, *((each.level, each.size) for each in asked.layers)]), ("", 1))
            path = (
                levels[: levels.index(level) + 1] if level and set(asked.levels) <= set(levels) else (level,)
            )
            batches[_Unit((pod,), None, path if size > 1 else (), size)] += member.count // size
    return iter(batches.items())


class _Capacity:
    """The free resources of the sandbox's nodes, and what moving each workload would add to them."""

    def __init__(self, sandbox: MoveSandbox, units: Collection[_Unit]) -> None:
        self._sandbox, self._nodes = sandbox, sandbox.cluster.nodes
        self._load = load_of(all_pods(sandbox.cluster, sandbox.now))
        self._freed: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for number, name in enumerate(sandbox.movable):
            for node, taken in load_of(pods_of(sandbox.cluster.workloads[name])).items():
                for resource, amount in taken.items():
                    self._freed[node, resource].append((number, amount))
        self._numbers: dict[tuple[str, str], int] = {}
        self._suitable: dict[tuple[NodeFilter, tuple[str, ...]], set[str]] = {}
        self.node_resources: list[NodeResource] = []
        self._identical = self._group_identical_nodes(units)

    def locations(self, unit: _Unit) -> Iterator[Location]:
        """Yield each node or partition that the unit may use."""
        suitable = set[str]().union(*map(self._suitable_for, unit.pods))
        nodes = [node for name, node in self._nodes.items() if name in suitable]
        if unit.level is None:
            for node in nodes:
                asked = (*unit.pods[0].requests, *([(PODS, 1)] if PODS in node.allocatable else []))
                takes = tuple(
                    (self._node_resource(node, resource), amount) for resource, amount in asked if amount
                )
                yield Location(takes, _domain(node, unit.labels))
            return
        state = PARTITION_STATE_LABELS[unit.level]
        tolerant = self._sandbox.policy.accept_degraded or state in unit.pods[-1].node_filter.label_keys
        partitions = defaultdict(list)
        for node in nodes:
            if node.labels.get(state) in ((HEALTHY, DEGRADED) if tolerant else (HEALTHY,)):
                partitions[node.labels.get(PARTITION_ID_LABELS[unit.level])].append(node)
        for partition, hosts in partitions.items():
            if partition and len(hosts) == 1 << unit.level:
                takes = tuple((self._node_resource(host, TPU), CHIPS_PER_HOST) for host in hosts)
                yield Location(takes, _domain(hosts[0], unit.labels))

    def _group_identical_nodes(self, units: Collection[_Unit]) -> dict[str, list[str]]:
        """Map each node to the nodes that are interchangeable with it, itself included.

        A cube's hosts are grouped only if all hosts of that cube are alike.
        """
        labels = tuple({label for unit in units for label in unit.labels})
        resources = {PODS, *(resource for unit in units for pod in unit.pods for resource, _ in pod.requests)}
        if all(unit.level is not None for unit in units):
            resources = {TPU}
        filters = {id(each): each for unit in units for each in map(self._suitable_for, unit.pods)}.values()
        cubes: dict[Hashable, list[tuple[Hashable, str]]] = defaultdict(list)
        for name, node in self._nodes.items():
            room = tuple(self._measure(node, resource) for resource in resources)
            health = tuple(map(node.labels.get, PARTITION_STATE_LABELS))
            traits = (room, health, _domain(node, labels), tuple(name in each for each in filters))
            cubes[node.labels.get(PARTITION_ID_LABELS[CUBE_LEVEL], (name,))].append((traits, name))
        pools: dict[Hashable, list[str]] = defaultdict(list)
        for hosts in cubes.values():
            is_uniform = all(traits == hosts[0][0] for traits, _ in hosts)
            for each, name in hosts:
                pools[each if is_uniform else name].append(name)
        return {name: pool for pool in pools.values() for name in pool}

    def _measure(self, node: Node, resource: str) -> NodeResource:
        free = node.allocatable.get(resource, 0) - self._load[node.name][resource]
        return NodeResource(max(0, free), tuple(self._freed.get((node.name, resource), ())))

    def _suitable_for(self, pod: PodSet) -> set[str]:
        key = (pod.node_filter, tuple(resource for resource, _ in pod.requests))
        if key not in self._suitable:
            self._suitable[key] = {name for name, node in self._nodes.items() if may_start_on(pod, node)}
        return self._suitable[key]

    def _node_resource(self, node: Node, resource: str) -> int:
        """Return the index of this resource in `node_resources`. Identical nodes share one entry."""
        identical = self._identical[node.name]
        if (key := (identical[0], resource)) not in self._numbers:
            self._numbers[key] = len(self.node_resources)
            self.node_resources.append(self._measure(node, resource)._replace(copies=len(identical)))
        return self._numbers[key]


def _domain(node: Node, labels: tuple[str, ...]) -> Hashable:
    return tuple(node.name if label == HOSTNAME_LABEL else node.labels.get(label, "") for label in labels)
