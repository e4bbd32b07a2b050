"""Chooses the nodes that synthetic workloads run on.

A cluster is packed full, and then random jobs end until the wanted share is left. That leaves the scattered
holes of a cluster that has been in use, which filling it part of the way would not.
"""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from slicewright.model import Shape
from slicewright.model.names import CUBE_LEVEL
from slicewright.synthetic.cubes import Cube, Partition
from slicewright.synthetic.mix import GPU_MIX, SHAPE_MIX, draw
from slicewright.synthetic.workloads import GPUS_PER_NODE


class TpuJob(NamedTuple):
    """A TPU job's shape, and the partitions that it runs on."""

    shape: Shape
    partitions: list[Partition]


class GpuJob(NamedTuple):
    """A GPU job's size, and the nodes that it runs on."""

    gpus: int
    nodes: list[str]


def pick_running(sizes: Sequence[int], wanted: float, rng: Random) -> list[int]:
    """Return the indexes of random jobs whose sizes just reach `wanted`, or of all if they fall short."""
    spare, left = sum(sizes) - wanted, []
    for index in rng.sample(range(len(sizes)), len(sizes)):
        if sizes[index] <= spare:
            spare -= sizes[index]
        else:
            left.append(index)
    return left


def pack_tpu_block(cubes: Sequence[Cube], rng: Random) -> list[TpuJob]:
    """Fill every usable host of one block with jobs from SHAPE_MIX, by buddy allocation."""
    free: list[list[Partition]] = [[] for _ in range(CUBE_LEVEL + 1)]
    for cube in rng.sample(cubes, len(cubes)):
        for partition in cube.usable_partitions():
            free[partition.level].append(partition)
    jobs = []
    while any(free):
        shape = draw(rng, SHAPE_MIX)
        level = next((level for level in range(shape.level, len(free)) if free[level]), None)
        if level is None or len(free[level]) < shape.partitions:
            continue
        for larger in range(level, shape.level, -1):
            free[larger - 1].extend(free[larger].pop().halves())
        jobs.append(TpuJob(shape, [free[shape.level].pop() for _ in range(shape.partitions)]))
    return jobs


def pack_gpu_block(nodes: Sequence[str], rng: Random) -> list[GpuJob]:
    """Fill every GPU of one block with jobs from GPU_MIX. A gang takes neighbouring nodes."""
    whole = list(nodes)
    shared: dict[str, int] = {}
    jobs = []
    while whole or shared:
        gpus = draw(rng, GPU_MIX)
        count = -(-gpus // GPUS_PER_NODE)
        node = next((node for node, free in shared.items() if free >= gpus), None)
        if node is None and count > len(whole):
            continue
        taken = [node] if node else [whole.pop() for _ in range(count)]
        if (free := shared.pop(taken[0], GPUS_PER_NODE) - gpus) > 0:
            shared[taken[0]] = free
        jobs.append(GpuJob(gpus, taken[::-1]))
    return jobs
