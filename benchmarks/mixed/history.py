"""Some hours in the life of a node pool. Jobs that start where others ended leave it fragmented."""

from collections import deque
from collections.abc import Sequence
from heapq import heappop, heappush
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.mixed.pools import ANYWHERE, RESOURCES, Pool, daemon_pods
from slicewright.model import Amounts, Node, PodSet, TopologyRequest
from slicewright.synthetic import GPU, NOW, SUBBLOCK_LABEL, draw, draw_run_seconds

_HISTORY_SECONDS = 5 * 3600
_GANG_LIFETIMES = 4
"""A gang of whole nodes runs this many times as long as a small job."""
_SCATTERED = 0.5
"""The share of jobs that take any node with room. The others take the fullest."""
_TRIES = 8
"""After this many jobs in a row find no room, none arrives until one ends."""
_CPU_JOBS_PER_GPU_NODE, _CPU_JOBS_PER_CPU_NODE = 1, 11

_GPUS_PER_POD = {1: 69, 2: 16, 4: 9, 8: 6}
_SMALL_PODS = {1: 93, 2: 2, 3: 2, 6: 3}
_WHOLE_NODES = {1: 120, 2: 40, 4: 22, 8: 10, 16: 4, 48: 1}
_LARGEST_IN_ONE_RACK = 8
_CORES = {1: 3, 2: 4, 4: 4, 6: 2, 12: 2, 24: 1}

Rows = NDArray[np.intp]


class Job(NamedTuple):
    pool: Pool
    pods: PodSet
    nodes: list[str]
    start: int
    end: int


def draw_gpu_pods(pool: Pool, rng: Random) -> PodSet:
    """Most jobs are one small pod, but gangs of whole nodes take a large part of the GPUs."""
    gpus = min(draw(rng, _GPUS_PER_POD), pool.gpus)
    if gpus < pool.gpus:
        return pool.gpu_pods("main", draw(rng, _SMALL_PODS), gpus, rng)
    count, topology = draw(rng, _WHOLE_NODES), ANYWHERE
    if count > _LARGEST_IN_ONE_RACK:
        topology = TopologyRequest(preferred=SUBBLOCK_LABEL)
    elif count > 1:
        topology = TopologyRequest(required=SUBBLOCK_LABEL)
    return pool.gpu_pods("main", count, gpus, rng, topology)


def surviving_jobs(pool: Pool, nodes: Sequence[Node], fill: float, rng: Random) -> list[Job]:
    """The jobs that still run at NOW."""
    ready = [node for node in nodes if node.ready]
    if not ready:
        return []
    room = _Room(ready, rng)
    jobs = _gpu_jobs(pool, room, fill, rng) if pool.gpus else []
    for _ in range(len(ready) * (_CPU_JOBS_PER_GPU_NODE if pool.gpus else _CPU_JOBS_PER_CPU_NODE)):
        pod = pool.cpu_pod("main", draw(rng, _CORES))
        if (rows := room.take(pod, scattered=True)) is not None:
            start, end = NOW - draw_run_seconds(rng), NOW + draw_run_seconds(rng)
            jobs.append(Job(pool, pod, room.names(rows), start, end))
    return jobs


def _gpu_jobs(pool: Pool, room: "_Room", fill: float, rng: Random) -> list[Job]:
    spare = (1 - fill) * room.free_gpus
    running: list[tuple[int, int, Job, Rows]] = []
    gangs: deque[PodSet] = deque(maxlen=_TRIES)
    clock = opening = NOW - _HISTORY_SECONDS

    def start(pods: PodSet) -> bool:
        if (rows := room.take(pods, scattered=rng.random() < _SCATTERED)) is None:
            return False
        seconds = draw_run_seconds(rng) * (_GANG_LIFETIMES if pods.topology.levels else 1)
        # The jobs that fill the empty pool are part of the way through.
        since = clock - rng.randrange(seconds) if clock == opening else clock
        job = Job(pool, pods, room.names(rows), since, since + seconds)
        heappush(running, (job.end, rng.getrandbits(64), job, rows))
        return True

    while True:
        failures = 0
        while room.free_gpus > spare and failures < _TRIES:
            if start(pods := draw_gpu_pods(pool, rng)):
                failures = 0
                continue
            failures += 1
            if pods.topology.levels:
                gangs.append(pods)
        if not running or running[0][0] >= NOW:
            return [job for _, _, job, _ in running]
        clock, _, ended, rows = heappop(running)
        room.give_back(ended.pods, rows)
        if ended.pods.topology.levels:
            # Waiting gangs go first, or small jobs would soon break up every free node.
            gangs = deque((each for each in gangs if not start(each)), _TRIES)


def _column(requests: Amounts) -> NDArray[np.int64]:
    asked = dict(requests)
    return np.array([[asked.get(resource, 0)] for resource in RESOURCES])


class _Room:
    """What is free on each node of a pool, with a row for each resource."""

    def __init__(self, nodes: Sequence[Node], rng: Random) -> None:
        self._names, self._rng = [node.name for node in nodes], rng
        self._racks = np.unique([node.labels[SUBBLOCK_LABEL] for node in nodes], return_inverse=True)[1]
        daemons = sum(_column(pod.requests) for pod in daemon_pods(nodes[0]))
        self._free = np.tile(_column(tuple(nodes[0].allocatable.items())) - daemons, len(nodes))
        self._gpus = self._free[RESOURCES.index(GPU)]

    @property
    def free_gpus(self) -> int:
        return int(self._gpus.sum())

    def names(self, rows: Rows) -> list[str]:
        return [self._names[row] for row in rows]

    def take(self, pods: PodSet, *, scattered: bool) -> Rows | None:
        """Place the pods and return their nodes, or None if they do not fit."""
        asked = _column(pods.requests)
        rows = np.flatnonzero((self._free >= asked).all(axis=0))
        if not len(rows):
            return None
        rows = np.roll(rows, self._rng.randrange(len(rows)))
        if pods.topology.required:
            racks = self._racks[rows]
            roomy = racks[np.bincount(racks)[racks] >= pods.count]
            rows = rows[racks == roomy[0]] if len(roomy) else rows[:0]
        elif not scattered:
            rows = rows[np.argsort(self._gpus[rows], kind="stable")]
        rows, used = rows[: pods.count], asked[:, 0] > 0
        chosen = np.repeat(rows, (self._free[:, rows][used] // asked[used]).min(axis=0))[: pods.count]
        if len(chosen) < pods.count:
            return None
        np.subtract.at(self._free.T, chosen, asked.T)
        return chosen

    def give_back(self, pods: PodSet, rows: Rows) -> None:
        np.add.at(self._free.T, rows, _column(pods.requests).T)
