"""TPU partitions, as the nodes' labels describe them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from slicewright.audit.lookup import Lookup
from slicewright.model import Cluster, Node, Slice, SlicePlan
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


def _nodes_by(label: str) -> Lookup[str, Node]:
    return Lookup(lambda cluster: cluster.nodes, lambda node: filter(None, [node.labels.get(label)]))


_HOSTS_AT_LEVEL = [_nodes_by(label) for label in PARTITION_ID_LABELS]


def partitions_of(tpu_slice: Slice | SlicePlan) -> list[Partition]:
    return [(tpu_slice.shape.level, each) for each in tpu_slice.partition_ids]


def partitions_holding(node: Node) -> list[Partition]:
    return [(level, node.labels[key]) for level, key in enumerate(PARTITION_ID_LABELS) if key in node.labels]


def block_of(node: Node) -> str:
    return node.labels.get(BLOCK_LABEL, "")


class Partitions:
    """The TPU partitions of a cluster. The cluster must not change while this is in use."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._levels: dict[int, Mapping[str, Sequence[Node]]] = {}
        self._cube_defects: dict[str, str | None] = {}

    def hosts(self, partition: Partition) -> Sequence[Node]:
        level, name = partition
        if level not in self._levels:
            self._levels[level] = _HOSTS_AT_LEVEL[level](self._cluster)
        return self._levels[level].get(name, ())

    def defect(self, partition: Partition, *, accept_degraded: bool) -> str | None:
        """Return why no slice can be formed on the partition even when it is empty, or None."""
        level, hosts = partition[0], self.hosts(partition)
        if len(hosts) != 1 << level:
            return f"has {len(hosts)} hosts, not {1 << level}"
        for key in (PARTITION_STATE_LABELS[level], RESERVATION_LABEL, *PARTITION_ID_LABELS[level + 1 :]):
            if len({host.labels.get(key) for host in hosts}) > 1:
                return f"has hosts that disagree on {key}"
        state = hosts[0].labels.get(PARTITION_STATE_LABELS[level], "without a state")
        if state != HEALTHY and not (state == DEGRADED and accept_degraded):
            return f"is {state}"
        cube = hosts[0].labels.get(PARTITION_ID_LABELS[CUBE_LEVEL], "")
        if cube not in self._cube_defects:
            self._cube_defects[cube] = _cube_defect(self.hosts((CUBE_LEVEL, cube)))
        return self._cube_defects[cube]


def _cube_defect(hosts: Sequence[Node]) -> str | None:
    """Return how the hosts' labels contradict each other, or None. If they do, no partition is trusted."""
    if len(hosts) > HOSTS_PER_CUBE:
        return f"is in a cube of {len(hosts)} hosts"
    if len(set(map(block_of, hosts))) > 1:
        return "is in a cube that lies in two blocks"
    for inner, outer in pairwise(PARTITION_ID_LABELS[:CUBE_LEVEL]):
        pairs = {(host.labels.get(inner), host.labels.get(outer)) for host in hosts}
        nested = [child for child, parent in pairs if child and parent]
        if len(set(nested)) < len(nested):
            return "is in a cube whose partitions do not nest"
    return None
