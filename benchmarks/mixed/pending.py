"""The pending workloads of a mixed cluster. Each is named FAMILY-N."""

from collections.abc import Callable, Iterator
from random import Random

from benchmarks.mixed.history import draw_gpu_pods
from benchmarks.mixed.pools import OLDER, POOLS, TRAINING, cpu_requests
from benchmarks.mixed.teams import PRIORITIES, Teams
from slicewright.model import PodSet, TopologyRequest, Workload
from slicewright.model.names import BLOCK_LABEL
from slicewright.synthetic import SUBBLOCK_LABEL, draw

_ONE_RACK = TopologyRequest(required=SUBBLOCK_LABEL)
_SAME_RACK = TopologyRequest(required=SUBBLOCK_LABEL, group="together")
_FEW_BLOCKS = TopologyRequest(preferred=BLOCK_LABEL)
_GPU_POOLS = {pool: pool.share for pool in POOLS if pool.gpus}
_URGENT_PRIORITIES = PRIORITIES[-6:]
_LARGEST_BATCH = 10

FAMILIES: dict[str, Callable[[Random], list[PodSet]]] = {
    "node": lambda rng: [TRAINING.gpu_pods("main", 1, 8, rng)],
    "finetune": lambda rng: [TRAINING.gpu_pods("main", rng.choice((8, 12, 16)), 8, rng, _ONE_RACK)],
    "pretrain": lambda rng: [TRAINING.gpu_pods("main", rng.choice((192, 256, 288)), 8, rng, _FEW_BLOCKS)],
    "sweep": lambda rng: [TRAINING.gpu_pods("main", rng.choice((48, 64, 96)), 2, rng)],
    "mpi": lambda rng: [
        TRAINING.cpu_pod("launcher", 4, _SAME_RACK),
        TRAINING.gpu_pods("workers", rng.choice((8, 10)), 8, rng, _SAME_RACK),
    ],
    "rl": lambda rng: [
        PodSet("driver", 1, cpu_requests(12)),
        TRAINING.gpu_pods("learners", 6, 8, rng),
        TRAINING.gpu_pods("actors", 24, 2, rng),
        OLDER.gpu_pods("judges", 12, 1, rng),
    ],
    "serving": lambda rng: [
        TRAINING.gpu_pods("prefill", 6, 4, rng, _SAME_RACK),
        TRAINING.gpu_pods("decode", 5, 8, rng, _SAME_RACK),
    ],
}
"""The pod sets of each kind of urgent workload."""


def family_of(workload: Workload) -> str:
    return workload.name.partition("/")[2].rpartition("-")[0]


def urgent(teams: Teams, each: int, rng: Random) -> Iterator[Workload]:
    """Workloads of high priority that need more room in one piece than a busy cluster has."""
    for _ in range(each):
        for family, pod_sets in FAMILIES.items():
            yield teams.submit(family, teams.draw_by_quota(), rng.choice(_URGENT_PRIORITIES), *pod_sets(rng))


def ordinary(teams: Teams, count: int, rng: Random) -> Iterator[Workload]:
    for _ in range(count):
        pods = draw_gpu_pods(draw(rng, _GPU_POOLS), rng)
        yield teams.submit("ordinary", teams.draw_by_demand(), teams.draw_priority(pods), pods)


def backlog(teams: Teams, count: int, rng: Random) -> Iterator[Workload]:
    """Workloads that outrank nobody, from teams that have nothing to reclaim. They come in batches."""
    borrowers = {pool: teams.borrowers(pool) for pool in _GPU_POOLS}
    while count > 0:
        pool, batch = draw(rng, _GPU_POOLS), min(count, rng.randint(1, _LARGEST_BATCH))
        team, pods = draw(rng, borrowers[pool]), draw_gpu_pods(pool, rng)
        yield from (teams.submit("backlog", team, PRIORITIES[0], pods) for _ in range(batch))
        count -= batch
