"""Numba kernels for the Monte Carlo estimate of which slices a fleet with failed hosts can still form."""

import math

import numpy as np
from numpy.typing import NDArray

from slicewright.kernels.jit import jit

_HOSTS_PER_CUBE = 16
_CUBE_LEVEL = 4


@jit
def sample_slices(
    blocks: int,
    cubes: int,
    failure_rate: float,
    levels: NDArray[np.int64],
    partitions: NDArray[np.int64],
    trials: int,
    rng: np.random.Generator,
) -> NDArray[np.int32]:
    """Return, for each trial and shape, how many slices of that shape alone the working hosts can form.

    Shape i is `partitions[i]` partitions of level `levels[i]`, all in one block.
    """
    slices = np.zeros((trials, len(levels)), np.int32)
    whole = np.empty(_CUBE_LEVEL + 1, np.int64)
    for trial in range(trials):
        for _ in range(blocks):
            _count_whole_partitions(cubes * _HOSTS_PER_CUBE, failure_rate, rng, whole)
            for shape in range(len(levels)):
                slices[trial, shape] += whole[levels[shape]] // partitions[shape]
    return slices


@jit
def _count_whole_partitions(
    hosts: int, failure_rate: float, rng: np.random.Generator, whole: NDArray[np.int64]
) -> None:
    """Fail one block's hosts at random, and count in `whole` the intact partitions of each level."""
    for level in range(len(whole)):
        whole[level] = 0 if failure_rate >= 1 else hosts >> level
    if not 0 < failure_rate < 1:
        return
    log_working = math.log1p(-failure_rate)
    previous = -1
    while True:
        # The gap to the next failed host is geometric, so a trial takes time for its failures only.
        gap = math.log1p(-rng.random()) / log_working
        if gap >= hosts - previous - 1:
            return
        host = previous + 1 + int(gap)
        for level in range(len(whole)):
            if host >> level != previous >> level:
                whole[level] -= 1
        previous = host
