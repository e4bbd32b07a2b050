"""What the searches need of pods that are placed as one, whether on TPU slices or node by node."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Generic, TypeAlias, TypeVar

from msgspec import Struct

from slicewright.core.index.node_table import Entries
from slicewright.core.placement.context import DecisionContext
from slicewright.core.solver import problem
from slicewright.model import PodSetPlacement

NodeChoiceT = TypeVar("NodeChoiceT")

Relaxation: TypeAlias = Callable[[DecisionContext], None]
"""Lays out, for the search for victims, a demand that any placement of the gang meets."""

Answer: TypeAlias = problem.NodeAnswer | problem.SliceAnswer


class PlacementCost(Struct):
    """Placement rules 1 to 4. What two gangs can share is kept as sets."""

    degraded_cubes: int = 0
    new_slices: int = 0
    deleted_slices: set[str] = set()
    broken_cubes: set[int] = set()
    blocks: set[str] = set()
    spans: tuple[int, ...] = ()


def total_cost(costs: Sequence[PlacementCost]) -> tuple[int, ...]:
    return (
        sum(cost.degraded_cubes for cost in costs),
        sum(cost.new_slices for cost in costs),
        len(set[str]().union(*(cost.deleted_slices for cost in costs))),
        len(set[int]().union(*(cost.broken_cubes for cost in costs))),
        len(set[str]().union(*(cost.blocks for cost in costs))),
        *map(sum, zip_longest(*(cost.spans for cost in costs), fillvalue=0)),
    )


class PlacementDraft:
    """A placement as it is written down, gang by gang."""

    __slots__ = ("deleted", "pod_sets", "slice_names")

    def __init__(self) -> None:
        self.pod_sets: dict[str, PodSetPlacement] = {}
        self.deleted: set[str] = set()
        self.slice_names: set[str] = set()


class Gang(ABC, Generic[NodeChoiceT]):
    """Holds nothing about the state of the cluster, so it serves every workload with the same pod sets."""

    pods: int
    partition_level = 0
    """The level of the partitions whose hosts it takes all alike."""
    pod_requests: list[Entries]
    """What each kind of pod in it asks for."""
    relaxations: Sequence[Relaxation]
    passes: int = 1
    """About how often placing it goes over the nodes."""

    @abstractmethod
    def place(self, context: DecisionContext) -> tuple[NodeChoiceT | None, bool]:
        """Its seats by the kernels alone, and whether no better ones (or none at all) exist."""

    @abstractmethod
    def lower_bound(self, context: DecisionContext) -> PlacementCost | None:
        """A lower bound on its cost; None if it is proved not to fit."""

    @abstractmethod
    def cost(self, context: DecisionContext, node_choice: NodeChoiceT) -> PlacementCost: ...

    @abstractmethod
    def occupy(self, holder: int, node_choice: NodeChoiceT) -> None: ...

    @abstractmethod
    def rows(self, node_choice: NodeChoiceT) -> list[int]: ...

    @abstractmethod
    def add_to_draft(
        self, context: DecisionContext, node_choice: NodeChoiceT, draft: PlacementDraft
    ) -> None: ...

    @abstractmethod
    def to_spec(
        self,
        context: DecisionContext,
        number_hosts: Callable[[Iterable[int]], tuple[int, ...]],
        columns: Sequence[int],
        partition_level: int,
    ) -> problem.NodeGangSpec | problem.SliceGangSpec:
        """For the solver, on the hosts that have room now. `number` turns rows into the problem's hosts.

        No gang tells apart the hosts of a partition of level `grain`, so one stands for all that are alike.
        """

    @abstractmethod
    def read_answer(self, context: DecisionContext, answer: Answer) -> NodeChoiceT | None:
        """The seats that an answer names, if the gang may take them now."""

    @abstractmethod
    def answer_from(self, pod_sets: Mapping[str, PodSetPlacement]) -> Answer: ...

    @abstractmethod
    def matches_rank_order(self, pod_sets: Mapping[str, PodSetPlacement], node_choice: NodeChoiceT) -> bool:
        """Whether the placement that these seats were read from lists their nodes, and in rank order."""


def vector(entries: Entries, columns: Sequence[int]) -> problem.Vector:
    amounts = dict(entries)
    return tuple([amounts.get(column, 0) for column in columns])


def common_requests(asked: Sequence[Entries]) -> Entries:
    """The most that every one of them asks for."""
    amounts = [dict(entries) for entries in asked]
    least = ((column, min(each.get(column, 0) for each in amounts)) for column in amounts[0])
    return tuple([(column, amount) for column, amount in least if amount])
