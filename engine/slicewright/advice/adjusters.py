"""The changes that `explain` can try for a waiting workload, such as more quota or a higher priority."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from slicewright.advice.results import Adjustment, Lever
from slicewright.core.whatif.pod_sets import with_node_affinity
from slicewright.model import (
    ClusterQueue,
    Entity,
    Node,
    PodSet,
    Quota,
    Requirement,
    ResourceQuota,
    Toleration,
    Workload,
)
from slicewright.model.names import CPU, DEGRADED, HEALTHY, MEMORY, PARTITION_STATE_LABELS

CONDITION_TAINTS = frozenset(
    f"node.kubernetes.io/{condition}" for condition in ("not-ready", "unreachable", "unschedulable")
)
"""The taints that follow a node's condition. They call for a repair, not for a toleration."""


@dataclass
class AdjustedInput:
    """The workload with a trial's changes applied, and the cluster objects that the trial replaces."""

    workload: Workload
    entities: dict[tuple[type, str], Entity] = field(default_factory=dict)

    def put(self, entity: Entity) -> None:
        self.entities[type(entity), entity.name] = entity

    def set_pod_sets(self, pod_sets: Sequence[PodSet]) -> None:
        self.workload = replace(self.workload, pod_sets=tuple(pod_sets))


class Adjuster(ABC):
    """One change that an operator could make, at a level from 1 to `max_level`.

    A higher level is a larger change. A change that is either made or not has only level 1.
    """

    max_level = 1

    @abstractmethod
    def apply(self, level: int, adjusted: AdjustedInput) -> None:
        """Make the change in `adjusted`."""

    @abstractmethod
    def adjustment(self, level: int) -> Adjustment:
        """Describe the change for the user."""


class QuotaAdjuster(Adjuster):
    """Raises one nominal quota of a ClusterQueue. The level is the amount added."""

    def __init__(self, queue: ClusterQueue, quota: Quota, enough: int) -> None:
        self._queue, self._quota = queue, quota
        self.flavor, self.resource, self.max_level = quota.flavor, quota.resource, enough - quota.nominal

    def apply(self, level: int, adjusted: AdjustedInput) -> None:
        queue = adjusted.entities.get((ClusterQueue, self._queue.name), self._queue)
        assert isinstance(queue, ClusterQueue)
        others = (each for each in queue.quotas if each != self._quota)
        raised = replace(self._quota, nominal=self._quota.nominal + level)
        adjusted.put(replace(queue, quotas=(*others, raised)))

    def adjustment(self, level: int) -> Adjustment:
        name, current, needed = self._queue.name, self._quota.nominal, self._quota.nominal + level
        message = (
            f"raise the nominal quota of queue {name} for {self.resource} in flavor {self.flavor} "
            f"from {_quantity(self.resource, current)} to {_quantity(self.resource, needed)}"
        )
        return Adjustment(Lever.QUOTA, message, name, self.flavor, self.resource, current, needed)


class ResourceQuotaAdjuster(Adjuster):
    """Raises one limit of a ResourceQuota. The level is the amount added."""

    def __init__(self, quota: ResourceQuota, resource: str, enough: int) -> None:
        self._quota, self._resource, self._current = quota, resource, dict(quota.hard)[resource]
        self.max_level = enough - self._current

    def apply(self, level: int, adjusted: AdjustedInput) -> None:
        quota = adjusted.entities.get((ResourceQuota, self._quota.name), self._quota)
        assert isinstance(quota, ResourceQuota)
        hard = dict(quota.hard) | {self._resource: self._current + level}
        adjusted.put(replace(quota, hard=tuple(hard.items())))

    def adjustment(self, level: int) -> Adjustment:
        name, resource, current = self._quota.name, self._resource, self._current
        before, after = (_quantity(resource.rpartition(".")[2], each) for each in (current, current + level))
        message = f"raise {resource} in ResourceQuota {name} from {before} to {after}"
        return Adjustment(Lever.QUOTA, message, name, "", resource, current, current + level)


class PriorityAdjuster(Adjuster):
    """Raises the workload's priority. Level n is the nth of `steps`, which are sorted lowest first."""

    def __init__(self, current: int, steps: Sequence[int]) -> None:
        self._current, self._steps, self.max_level = current, steps, len(steps)

    def apply(self, level: int, adjusted: AdjustedInput) -> None:
        adjusted.workload = replace(adjusted.workload, priority=self._steps[level - 1])

    def adjustment(self, level: int) -> Adjustment:
        needed = self._steps[level - 1]
        message = f"raise its priority from {self._current} to {needed}"
        return Adjustment(Lever.PRIORITY, message, current=self._current, needed=needed)


class DegradedAdjuster(Adjuster):
    """Lets the workload's pods use DEGRADED partitions."""

    def apply(self, level: int, adjusted: AdjustedInput) -> None:
        adjusted.set_pod_sets([_accepting_degraded(each) for each in adjusted.workload.pod_sets])

    def adjustment(self, level: int) -> Adjustment:
        return Adjustment(Lever.ACCEPT_DEGRADED, "let its pods select DEGRADED partitions as well as HEALTHY")


class TolerationAdjuster(Adjuster):
    """Lets the workload's pods tolerate the taints with one key."""

    def __init__(self, key: str) -> None:
        self._toleration = Toleration(key, "Exists")

    def apply(self, level: int, adjusted: AdjustedInput) -> None:
        pod_sets = []
        for pod_set in adjusted.workload.pod_sets:
            tolerations = (*pod_set.node_filter.tolerations, self._toleration)
            node_filter = replace(pod_set.node_filter, tolerations=tolerations)
            pod_sets.append(replace(pod_set, node_filter=node_filter))
        adjusted.set_pod_sets(pod_sets)

    def adjustment(self, level: int) -> Adjustment:
        key = self._toleration.key
        return Adjustment(Lever.TOLERATE, f"let its pods tolerate the taint {key}", key)


class RepairAdjuster(Adjuster):
    """Repairs one cube, or one node that is in no cube.

    For a cube, `nodes` are the hosts that are down or that lie in a partition that is not HEALTHY.
    """

    def __init__(self, cube: str, nodes: Sequence[Node]) -> None:
        self._cube, self.nodes = cube, nodes
        self._repaired = [_repaired(node) for node in nodes]

    def apply(self, level: int, adjusted: AdjustedInput) -> None:
        for node in self._repaired:
            adjusted.put(node)

    def adjustment(self, level: int) -> Adjustment:
        depths = {node.name: fault_level(node) for node in self.nodes}
        deepest = min(depth for depth in depths.values() if depth is not None)
        faulty_nodes = tuple(sorted(name for name, depth in depths.items() if depth == deepest))
        if self._cube:
            return Adjustment(Lever.REPAIR, f"repair cube {self._cube}", self._cube, nodes=faulty_nodes)
        verb = "uncordon" if self.nodes[0].ready and self.nodes[0].cordoned else "repair"
        return Adjustment(Lever.REPAIR, f"{verb} node {faulty_nodes[0]}", faulty_nodes[0], nodes=faulty_nodes)


def fault_level(node: Node) -> int | None:
    """Return the level of the node's smallest partition that is not HEALTHY, or None if all are.

    A node that is itself down or cordoned has level 0.
    """
    if not node.ready or node.cordoned or any(taint.key in CONDITION_TAINTS for taint in node.taints):
        return 0
    states = (node.labels.get(label, HEALTHY) for label in PARTITION_STATE_LABELS)
    return next((level for level, state in enumerate(states) if state != HEALTHY), None)


def _repaired(node: Node) -> Node:
    labels = node.labels | {label: HEALTHY for label in PARTITION_STATE_LABELS if label in node.labels}
    taints = tuple(taint for taint in node.taints if taint.key not in CONDITION_TAINTS)
    return replace(node, labels=labels, taints=taints, ready=True, cordoned=False)


def _accepting_degraded(pod_set: PodSet) -> PodSet:
    """Return the pod set, changed to select DEGRADED partitions as well as HEALTHY ones.

    Pods that select on health overrule the policy. So this works whether the pods or the policy refused.
    """
    node_filter = pod_set.node_filter
    health_labels = [
        key for key, value in node_filter.selector if key in PARTITION_STATE_LABELS and value == HEALTHY
    ]
    selector = tuple(pair for pair in node_filter.selector if pair[0] not in health_labels)
    affinity = node_filter.affinity and tuple(tuple(map(_widened, term)) for term in node_filter.affinity)
    if pod_set.slice:
        health_labels.append(PARTITION_STATE_LABELS[pod_set.slice.shape.level])
    either = tuple(Requirement(key, "In", (HEALTHY, DEGRADED)) for key in dict.fromkeys(health_labels))
    node_filter = replace(node_filter, selector=selector, affinity=affinity)
    return with_node_affinity(replace(pod_set, node_filter=node_filter), either)


def _widened(requirement: Requirement) -> Requirement:
    """Return the requirement, changed to accept DEGRADED if it accepts HEALTHY."""
    if requirement.key not in PARTITION_STATE_LABELS or not requirement.accepts(HEALTHY):
        return requirement
    others = tuple(value for value in requirement.values if value != DEGRADED)
    return replace(requirement, values=(*others, DEGRADED) if requirement.operator == "In" else others)


def _quantity(resource: str, amount: int) -> str:
    """Format an amount exactly, as it would be written in a ClusterQueue."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (resource in (MEMORY, "ephemeral-storage", "storage") or resource.startswith("hugepages-")):
        for suffix, power in (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)):
            if amount % 2**power == 0:
                return f"{amount >> power}{suffix}"
    return str(amount)
