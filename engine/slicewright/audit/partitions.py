"""TPU partitions, as the nodes' labels describe them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Protocol

from slicewright.audit.lookup import Groups, Lookup
from slicewright.model import Node, Shape, Slice, SlicePlan
from slicewright.model.names import (
    BLOCK_LABEL,
    CUBE_LEVEL,
    DEGRADED,
    HEALTHY,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    RESERVATION_LABEL,
)
from slicewright.model.shape import HOSTS_PER_CUBE

Partition = tuple[int, str]
"""A partition's level and id."""


class _Grouping(Protocol):
    def groups(self, lookup: Lookup[str, Node]) -> Groups[str, Node]: ...


def _nodes_by(label: str) -> Lookup[str, Node]:
    return Lookup((Node,), lambda node: (value,) if (value := node.labels.get(label)) else ())


_HOSTS_AT_LEVEL = [_nodes_by(label) for label in PARTITION_ID_LABELS]


@lru_cache(maxsize=256)
def layout_of(shape: Shape) -> tuple[int, int]:
    """Return the level of the shape's partitions, and how many it has."""
    return shape.level, shape.partitions


def partitions_of(tpu_slice: Slice | SlicePlan) -> list[Partition]:
    level = layout_of(tpu_slice.shape)[0]
    return [(level, each) for each in tpu_slice.partition_ids]


def partitions_holding(node: Node) -> list[Partition]:
    return [(level, node.labels[key]) for level, key in enumerate(PARTITION_ID_LABELS) if key in node.labels]


def block_of(node: Node) -> str:
    return node.labels.get(BLOCK_LABEL, "")


def values_of(nodes: Iterable[Node], label: str, missing: str | None = None) -> list[str | None]:
    """Return each node's value of the label."""
    return [node.labels.get(label, missing) for node in nodes]


class Hosts:
    """The hosts of one partition, and what their labels say of it."""

    def __init__(self, level: int, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.names = frozenset([node.name for node in nodes])
        blocks, reservations = values_of(nodes, BLOCK_LABEL, ""), values_of(nodes, RESERVATION_LABEL, "")
        self.places = set(zip(blocks, reservations, strict=True))
        """The blocks and the reservations that they are in."""
        self.defect = _own_defect(level, nodes)
        self.cube_defect = _cube_defect(nodes) if level == CUBE_LEVEL else None
        labels = nodes[0].labels if nodes else {}
        self.state = labels.get(PARTITION_STATE_LABELS[level], "without a state")
        self.cube = CUBE_LEVEL, labels.get(PARTITION_ID_LABELS[CUBE_LEVEL], "")


class Partitions:
    """The TPU partitions of a cluster. Each is read when first asked for, and again if a host changes."""

    def __init__(self, totals: _Grouping) -> None:
        self._totals = totals
        self._read: dict[Partition, Hosts] = {}

    def node_changed(self, node: Node) -> None:
        for partition in partitions_holding(node) if self._read else ():
            self._read.pop(partition, None)

    def read(self, partition: Partition) -> Hosts:
        hosts = self._read.get(partition)
        if hosts is None:
            level, name = partition
            hosts = Hosts(level, list(self._totals.groups(_HOSTS_AT_LEVEL[level]).get(name, {}).values()))
            if hosts.nodes:
                self._read[partition] = hosts
        return hosts

    def hosts(self, partition: Partition) -> Sequence[Node]:
        return self.read(partition).nodes

    def defect(self, partition: Partition, *, accept_degraded: bool) -> str | None:
        """Return why no slice can be formed on the partition even when it is empty, or None."""
        return self.defect_of(self.read(partition), accept_degraded)

    def defect_of(self, hosts: Hosts, accept_degraded: bool) -> str | None:
        if hosts.defect:
            return hosts.defect
        if hosts.state != HEALTHY and not (hosts.state == DEGRADED and accept_degraded):
            return f"is {hosts.state}"
        return self.read(hosts.cube).cube_defect


def _own_defect(level: int, hosts: Sequence[Node]) -> str | None:
    if len(hosts) != 1 << level:
        return f"has {len(hosts)} hosts, not {1 << level}"
    for key in (PARTITION_STATE_LABELS[level], RESERVATION_LABEL, *PARTITION_ID_LABELS[level + 1 :]):
        if len(set(values_of(hosts, key))) > 1:
            return f"has hosts that disagree on {key}"
    return None


def _cube_defect(hosts: Sequence[Node]) -> str | None:
    """Return how the hosts' labels contradict each other, or None. If they do, no partition is trusted."""
    if len(hosts) > HOSTS_PER_CUBE:
        return f"is in a cube of {len(hosts)} hosts"
    if len(set(values_of(hosts, BLOCK_LABEL, ""))) > 1:
        return "is in a cube that lies in two blocks"
    for inner, outer in pairwise([values_of(hosts, label) for label in PARTITION_ID_LABELS[:CUBE_LEVEL]]):
        parent_of: dict[str, str] = {}
        for at, child in enumerate(inner):
            if child and (parent := outer[at]) and parent_of.setdefault(child, parent) != parent:
                return "is in a cube whose partitions do not nest"
    return None
