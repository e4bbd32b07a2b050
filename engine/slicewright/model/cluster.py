"""The state of a cluster, as plain dictionaries of frozen entities."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from msgspec import Struct

from slicewright.model.decision import Hold
from slicewright.model.disruption import DisruptionBudget
from slicewright.model.hardware import Node, Occupant, Slice
from slicewright.model.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    Namespace,
    Topology,
)
from slicewright.model.resource_quotas import ResourceQuota
from slicewright.model.workload import Workload

Entity: TypeAlias = (
    Node
    | Occupant
    | Slice
    | Workload
    | Hold
    | ClusterQueue
    | Cohort
    | LocalQueue
    | Flavor
    | Topology
    | AdmissionCheck
    | Namespace
    | DisruptionBudget
    | ResourceQuota
)
"""Anything that a Cluster stores. An entity is identified by its type and its name."""


class Drop(Struct, frozen=True):
    """A change that removes the entity of this kind and name, if there is one."""

    kind: type[Entity]
    name: str


Change: TypeAlias = Entity | Drop
"""A change to a cluster. An entity as a change adds itself, or replaces the one of its kind and name."""


def kind_of(change: Change) -> type[Entity]:
    return change.kind if isinstance(change, Drop) else type(change)


class Cluster:
    """All the entities of a cluster, in one dictionary for each kind, keyed by name.

    Change a cluster that belongs to a Scheduler only through that Scheduler.
    """

    def __init__(self, entities: Iterable[Entity] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        self.occupants: dict[str, Occupant] = {}
        self.slices: dict[str, Slice] = {}
        self.workloads: dict[str, Workload] = {}
        self.holds: dict[str, Hold] = {}
        self.cluster_queues: dict[str, ClusterQueue] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.local_queues: dict[str, LocalQueue] = {}
        self.flavors: dict[str, Flavor] = {}
        self.topologies: dict[str, Topology] = {}
        self.admission_checks: dict[str, AdmissionCheck] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.resource_quotas: dict[str, ResourceQuota] = {}
        self.disruption_budgets: dict[str, DisruptionBudget] = {}
        self._by_kind: dict[type, dict[str, Any]] = {
            Node: self.nodes,
            Occupant: self.occupants,
            Slice: self.slices,
            Workload: self.workloads,
            Hold: self.holds,
            ClusterQueue: self.cluster_queues,
            Cohort: self.cohorts,
            LocalQueue: self.local_queues,
            Flavor: self.flavors,
            Topology: self.topologies,
            AdmissionCheck: self.admission_checks,
            Namespace: self.namespaces,
            DisruptionBudget: self.disruption_budgets,
            ResourceQuota: self.resource_quotas,
        }
        for entity in entities:
            self.apply(entity)

    def __iter__(self) -> Iterator[Entity]:
        for entities in self._by_kind.values():
            yield from entities.values()

    def local_queue_of(self, workload: Workload) -> LocalQueue | None:
        """Return the LocalQueue that the workload names, if there is one."""
        return self.local_queues.get(f"{workload.namespace}/{workload.queue}") if workload.queue else None

    def queue_of(self, workload: Workload) -> ClusterQueue | None:
        """Return the ClusterQueue that the workload's LocalQueue leads to, whether or not it is active."""
        local = self.local_queue_of(workload)
        return self.cluster_queues.get(local.cluster_queue) if local else None

    def apply(self, change: Change) -> Change:
        """Make one change, and return the change that undoes it."""
        before: Entity | None
        if isinstance(change, Drop):
            before = self._by_kind[change.kind].pop(change.name, None)
            return change if before is None else before
        entities = self._by_kind[type(change)]
        before = entities.get(change.name)
        entities[change.name] = change
        return Drop(type(change), change.name) if before is None else before
