"""Synthetic TPU7x fleets."""

from itertools import cycle
from random import Random

from msgspec.structs import replace

from slicewright.model import Entity, Flavor, Node, Slice, Workload
from slicewright.model.names import (
    BLOCK_LABEL,
    HEALTHY,
    HOSTNAME_LABEL,
    PARTITION_ID_LABELS,
    SLICE_NAME_LABEL,
    SLICE_SHAPE_LABEL,
    TPU,
)
from slicewright.model.shape import CHIPS_PER_CUBE, HOSTS_PER_CUBE, MAX_SLICE_CHIPS
from slicewright.synthetic.cubes import FAULTS, Cube
from slicewright.synthetic.labels import TPU_SELECTOR, opaque_id
from slicewright.synthetic.mix import NOW, SHAPE_MIX, draw
from slicewright.synthetic.options import MAX_NODES, check_cluster, check_range
from slicewright.synthetic.packing import TpuJob, pack_tpu_block, pick_running
from slicewright.synthetic.teams import Teams
from slicewright.synthetic.workloads import tpu_workload

_MOST_CUBES = MAX_SLICE_CHIPS // CHIPS_PER_CUBE
_FLAVOR = Flavor("tpu7x", (TPU_SELECTOR,), topology="tpu7x")
_LEVELS = (BLOCK_LABEL, *reversed(PARTITION_ID_LABELS), HOSTNAME_LABEL)


def tpu_fleet(
    *,
    blocks: int = 2,
    cubes: int = 48,
    faults: float = 0.05,
    fill: float = 0.5,
    queues: int = 0,
    pending: int = 0,
    slices: bool = False,
    seed: int = 0,
    now: int = NOW,
) -> list[Entity]:
    """Generate a TPU7x fleet of `blocks` blocks, each of `cubes` cubes.

    `faults` is the share of cubes that are not HEALTHY; they take the other four states in turn. At least the
    share `fill` of all nodes runs workloads, as far as faults allow. `queues` is the number of teams, and
    `pending` the number of waiting workloads. With `slices`, each running workload has its Slice.

    The same arguments always give the same entities. The nodes' names and health depend only on the seed, the
    size and `faults`.
    """
    check_range("blocks", blocks, 1, MAX_NODES)
    check_range("cubes", cubes, 1, _MOST_CUBES)
    check_range("faults", faults, 0, 1)
    check_cluster(blocks * cubes * HOSTS_PER_CUBE, fill, queues, pending)
    rng = Random(seed)
    hardware = _blocks(blocks, cubes, faults, rng)
    nodes = {node.name: node for block in hardware for cube in block for node in cube.nodes()}
    packed = [job for block in hardware for job in pack_tpu_block(block, rng)] if fill else []
    jobs = [
        packed[index] for index in pick_running([job.shape.hosts for job in packed], fill * len(nodes), rng)
    ]

    teams = Teams(queues, _FLAVOR, rng, now)
    started = [teams.start(tpu_workload(f"run-{n}", job.shape), _hosts(job)) for n, job in enumerate(jobs)]
    shapes = {shape: weight for shape, weight in SHAPE_MIX.items() if shape.partitions <= cubes}
    waiting = [teams.submit(tpu_workload(f"new-{n}", draw(rng, shapes))) for n in range(pending)]
    formed = [_form_slice(*pair, nodes) for pair in zip(started, jobs, strict=True)] if slices else []
    hosts = list(nodes.values())
    return [*hosts, *teams.queues(hosts, (TPU,), _LEVELS), *formed, *started, *waiting]


def _blocks(blocks: int, cubes: int, faults: float, rng: Random) -> list[list[Cube]]:
    faulty = rng.sample(range(blocks * cubes), round(faults * blocks * cubes))
    states = dict(zip(faulty, cycle(FAULTS)))
    return [
        [
            Cube(f"tpu-b{block}-c{cube}", block_id, states.get(block * cubes + cube, HEALTHY), rng)
            for cube in range(cubes)
        ]
        for block, block_id in enumerate([opaque_id(rng) for _ in range(blocks)])
    ]


def _hosts(job: TpuJob) -> list[str]:
    return [host for partition in job.partitions for host in partition.hosts]


def _form_slice(owner: Workload, job: TpuJob, nodes: dict[str, Node]) -> Slice:
    """Label the job's nodes, as GKE does once a Slice is active, and return that Slice."""
    name = owner.name.replace("/", "-")
    labels = {SLICE_NAME_LABEL: name, SLICE_SHAPE_LABEL: str(job.shape)}
    for host in _hosts(job):
        nodes[host] = replace(nodes[host], labels=nodes[host].labels | labels)
    return Slice(name, job.shape, tuple(partition.id for partition in job.partitions), owner=owner.name)
