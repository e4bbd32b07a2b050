"""The node pools of a mixed cluster, and the pods that fit them."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from slicewright.model import Amounts, Node, NodeFilter, Occupant, PodSet, TopologyRequest, amounts
from slicewright.model.names import BLOCK_LABEL, CPU, HOSTNAME_LABEL, MEMORY, PODS
from slicewright.synthetic import GPU, SUBBLOCK_LABEL
from slicewright.synthetic.labels import GIB, POOL_LABEL

RESOURCES = (GPU, CPU, MEMORY)
ANYWHERE = TopologyRequest()

_NODES_PER_RACK = 32
_NODES_PER_BLOCK = 16 * _NODES_PER_RACK
_NOT_READY = 0.01
_DAEMON_SETS = {
    "cni": amounts({CPU: 500, MEMORY: GIB // 2}),
    "csi": amounts({CPU: 250, MEMORY: GIB // 4}),
    "monitoring": amounts({CPU: 1_250, MEMORY: 2 * GIB}),
}


class Pool(NamedTuple):
    """Nodes of one machine type. Each pool is a flavor."""

    name: str
    share: float
    """Its share of the cluster's nodes."""
    gpus: int
    cores: int
    gib: int

    @property
    def selector(self) -> tuple[tuple[str, str], ...]:
        return ((POOL_LABEL, self.name),)

    def gpu_pods(
        self, name: str, count: int, gpus: int, rng: Random, topology: TopologyRequest = ANYWHERE
    ) -> PodSet:
        """Pods that ask for an uneven part of the cores and memory beside their GPUs, as people's do."""
        cores, gib = (
            int(each * gpus / self.gpus * rng.uniform(0.4, 0.97)) for each in (self.cores, self.gib)
        )
        requests = amounts({GPU: gpus, CPU: cores * 1_000, MEMORY: gib * GIB})
        return PodSet(name, count, requests, NodeFilter(self.selector), topology)

    def cpu_pod(self, name: str, cores: int, topology: TopologyRequest = ANYWHERE) -> PodSet:
        return PodSet(name, 1, cpu_requests(cores), NodeFilter(self.selector), topology)


TRAINING = Pool("h200", 9 / 16, gpus=8, cores=224, gib=2_900)
OLDER = Pool("a100", 4 / 16, gpus=8, cores=96, gib=1_300)
INFERENCE = Pool("l4", 2 / 16, gpus=4, cores=48, gib=180)
GENERAL = Pool("general", 1 / 16, gpus=0, cores=80, gib=320)
POOLS = (TRAINING, OLDER, INFERENCE, GENERAL)


def cpu_requests(cores: int) -> Amounts:
    return amounts({CPU: cores * 1_000, MEMORY: cores * 4 * GIB})


def nodes_of(pool: Pool, cluster_size: int, rng: Random) -> list[Node]:
    offered = dict(amounts({GPU: pool.gpus, CPU: pool.cores * 1_000, MEMORY: pool.gib * GIB, PODS: 110}))
    before = sum(each.share for each in POOLS[: POOLS.index(pool)])
    # Rounding the pool's two ends makes the pools add up to the cluster.
    count = round(cluster_size * (before + pool.share)) - round(cluster_size * before)

    def node(number: int) -> Node:
        name = f"{pool.name}-{number:05}"
        labels = {
            POOL_LABEL: pool.name,
            BLOCK_LABEL: f"{pool.name}-block-{number // _NODES_PER_BLOCK}",
            SUBBLOCK_LABEL: f"{pool.name}-rack-{number // _NODES_PER_RACK}",
            HOSTNAME_LABEL: name,
        }
        return Node(name, labels, offered, ready=rng.random() > _NOT_READY)

    return list(map(node, range(count)))


def daemon_pods(node: Node) -> Iterator[Occupant]:
    for name, requests in _DAEMON_SETS.items():
        yield Occupant(f"kube-system/{name}-{node.name}", node.name, requests)
