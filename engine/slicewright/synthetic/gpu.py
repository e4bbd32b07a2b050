"""Synthetic GPU clusters: blocks of racks of nodes with eight GPUs."""

from random import Random

from slicewright.model import Entity, Flavor, Node, Workload
from slicewright.model.names import BLOCK_LABEL, CPU, HOSTNAME_LABEL, MEMORY, PODS
from slicewright.synthetic.labels import (
    GIB,
    GPU,
    GPU_LEVELS,
    GPU_SELECTOR,
    GPU_TAINT,
    HOST_LABEL,
    POOL_LABEL,
    SUBBLOCK_LABEL,
    machine_labels,
    opaque_id,
)
from slicewright.synthetic.mix import GPU_MIX, NOW, draw
from slicewright.synthetic.options import MAX_NODES, check_cluster, check_range
from slicewright.synthetic.packing import pack_gpu_block, pick_running
from slicewright.synthetic.teams import Teams
from slicewright.synthetic.workloads import GPUS_PER_NODE, gpu_workload

_ALLOCATABLE = {CPU: 207_000, MEMORY: 1800 * GIB, PODS: 110, GPU: GPUS_PER_NODE}
_LABELS = machine_labels("a3-highgpu-8g") | {GPU_SELECTOR[0]: GPU_SELECTOR[1]}
_FLAVOR = Flavor("h100", (GPU_SELECTOR,), topology="gpu")


def gpu_cluster(
    *,
    nodes: int = 1024,
    nodes_per_rack: int = 32,
    racks_per_block: int = 16,
    faults: float = 0.0,
    fill: float = 0.5,
    queues: int = 0,
    pending: int = 0,
    seed: int = 0,
    now: int = NOW,
) -> list[Entity]:
    """Generate a GPU cluster with the topology levels GPU_LEVELS.

    `faults` is the share of nodes that are not Ready. At least the share `fill` of all GPUs is in use, as far
    as faults allow. `queues` is the number of teams, and `pending` the number of waiting workloads.

    Jobs of fewer than eight GPUs share nodes, and gangs require one block. The same arguments always give the
    same entities.
    """
    check_range("nodes", nodes, 1, MAX_NODES)
    check_range("nodes_per_rack", nodes_per_rack, 1, MAX_NODES)
    check_range("racks_per_block", racks_per_block, 1, MAX_NODES)
    check_range("faults", faults, 0, 1)
    check_cluster(nodes, fill, queues, pending)
    rng = Random(seed)
    per_block = nodes_per_rack * racks_per_block
    failed = set(rng.sample(range(nodes), round(faults * nodes)))
    hosts = [_node(n, n // per_block, n // nodes_per_rack, n not in failed, rng) for n in range(nodes)]
    ready = [
        [node.name for node in hosts[at : at + per_block] if node.ready] for at in range(0, nodes, per_block)
    ]
    packed = [job for block in ready for job in pack_gpu_block(block, rng)] if fill else []
    wanted = fill * nodes * GPUS_PER_NODE
    jobs = [packed[index] for index in pick_running([job.gpus for job in packed], wanted, rng)]

    teams = Teams(queues, _FLAVOR, rng, now)
    started = [teams.start(_workload(f"run-{n}", job.gpus), job.nodes) for n, job in enumerate(jobs)]
    sizes = {
        gpus: weight for gpus, weight in GPU_MIX.items() if gpus <= min(nodes, per_block) * GPUS_PER_NODE
    }
    waiting = [teams.submit(_workload(f"new-{n}", draw(rng, sizes))) for n in range(pending)]
    return [*hosts, *teams.queues(hosts, (CPU, MEMORY, GPU), GPU_LEVELS), *started, *waiting]


def _node(number: int, block: int, rack: int, ready: bool, rng: Random) -> Node:
    name = f"gke-gpu-b{block}-r{rack}-{number:05}"
    labels = _LABELS | {
        POOL_LABEL: f"gpu-b{block}",
        BLOCK_LABEL: f"block-{block}",
        SUBBLOCK_LABEL: f"rack-{rack}",
        HOST_LABEL: opaque_id(rng),
        HOSTNAME_LABEL: name,
    }
    return Node(name, labels, _ALLOCATABLE, (GPU_TAINT,), ready)


def _workload(name: str, gpus: int) -> Workload:
    if gpus <= GPUS_PER_NODE:
        return gpu_workload(name, 1, gpus)
    return gpu_workload(name, gpus // GPUS_PER_NODE, required=BLOCK_LABEL)
