"""A synthetic TPU7x cube: sixteen hosts under a binary tree of partitions, with at most one fault."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from slicewright.model import Node
from slicewright.model.names import (
    BLOCK_LABEL,
    CPU,
    CUBE_LEVEL,
    DEGRADED,
    HEALTHY,
    HOSTNAME_LABEL,
    MEMORY,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    PODS,
    TPU,
)
from slicewright.model.shape import CHIPS_PER_HOST, HOSTS_PER_CUBE
from slicewright.synthetic.labels import (
    GIB,
    HOST_LABEL,
    POOL_LABEL,
    SUBBLOCK_LABEL,
    TPU_SELECTOR,
    TPU_TAINT,
    machine_labels,
    opaque_id,
)

UNHEALTHY, INCOMPLETE, UNSET = "UNHEALTHY", "INCOMPLETE", "UNSET"
FAULTS = (DEGRADED, UNHEALTHY, INCOMPLETE, UNSET)

_ALLOCATABLE = {CPU: 223_000, MEMORY: 920 * GIB, PODS: 110, TPU: CHIPS_PER_HOST}
_LABELS = machine_labels("tpu7x-standard-4t") | {
    TPU_SELECTOR[0]: TPU_SELECTOR[1],
    "cloud.google.com/gke-accelerator-count": str(CHIPS_PER_HOST),
    "cloud.google.com/gke-accelerator-topology-mode": "PROVISION_ONLY",
}


class Partition(NamedTuple):
    """A group of 2**level hosts of one cube that can form a slice."""

    cube: Cube
    level: int
    position: int
    """The index among the cube's partitions of this level."""

    @property
    def id(self) -> str:
        return self.cube.ids[self.level][self.position]

    @property
    def hosts(self) -> list[str]:
        return self.cube.hosts[self.position << self.level : (self.position + 1) << self.level]

    def halves(self) -> list[Partition]:
        return [Partition(self.cube, self.level - 1, 2 * self.position + half) for half in (0, 1)]


class Cube:
    """The hosts, partition ids and health of one cube.

    `state` is HEALTHY or one of these faults:

    - DEGRADED marks the whole-cube partition only.
    - UNSET marks every partition.
    - UNHEALTHY makes one host not Ready, and marks the partitions that contain it.
    - INCOMPLETE leaves one host out, and marks the partitions that contain it.
    """

    def __init__(self, pool: str, block_id: str, state: str, rng: Random) -> None:
        self._state = state
        self._faulty_host = rng.randrange(HOSTS_PER_CUBE) if state in (UNHEALTHY, INCOMPLETE) else None
        self._labels = _LABELS | {POOL_LABEL: pool, BLOCK_LABEL: block_id, SUBBLOCK_LABEL: opaque_id(rng)}
        self._host_ids = [opaque_id(rng) for _ in range(HOSTS_PER_CUBE)]
        self.ids = [
            [opaque_id(rng) for _ in range(HOSTS_PER_CUBE >> level)] for level in range(CUBE_LEVEL + 1)
        ]
        # As on GKE, a node's name says nothing about which hosts are paired.
        self.hosts = [f"gke-{pool}-{suffix:04x}" for suffix in rng.sample(range(2**16), HOSTS_PER_CUBE)]

    def state(self, level: int, position: int) -> str:
        if self._faulty_host is not None:
            return self._state if self._faulty_host >> level == position else HEALTHY
        return HEALTHY if self._state == DEGRADED and level < CUBE_LEVEL else self._state

    def usable_partitions(self) -> Iterator[Partition]:
        """Yield the largest partitions that can form a slice."""
        unseen = [Partition(self, CUBE_LEVEL, 0)]
        while unseen:
            partition = unseen.pop()
            if self.state(partition.level, partition.position) in (HEALTHY, DEGRADED):
                yield partition
            elif partition.level:
                unseen += partition.halves()

    def nodes(self) -> Iterator[Node]:
        for host, name in enumerate(self.hosts):
            faulty = host == self._faulty_host
            if faulty and self._state == INCOMPLETE:
                continue
            labels = self._labels | {HOSTNAME_LABEL: name, HOST_LABEL: self._host_ids[host]}
            for level, ids in enumerate(self.ids):
                labels[PARTITION_ID_LABELS[level]] = ids[host >> level]
                labels[PARTITION_STATE_LABELS[level]] = self.state(level, host >> level)
            yield Node(name, labels, _ALLOCATABLE, (TPU_TAINT,), ready=not faulty)
