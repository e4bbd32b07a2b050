"""The distributions of synthetic sizes, priorities and run times. They are assumed, not measured."""

import math
from collections.abc import Mapping
from random import Random
from typing import TypeVar

from slicewright.model import Shape

T = TypeVar("T")

NOW = 1_796_083_200
"""The default current time, 2026-12-01T00:00:00Z. It is fixed so that a seed gives one exact cluster."""

SHAPE_MIX: Mapping[Shape, int] = {
    Shape(2, 2, 1): 14,
    Shape(2, 2, 2): 10,
    Shape(2, 2, 4): 12,
    Shape(2, 4, 4): 14,
    Shape(4, 4, 4): 16,
    Shape(4, 4, 8): 11,
    Shape(4, 4, 12): 3,
    Shape(4, 8, 8): 9,
    Shape(8, 8, 8): 5,
    Shape(4, 12, 16): 2,
    Shape(8, 8, 16): 2,
    Shape(8, 16, 16): 1,
}
"""The relative frequency of each slice shape among TPU jobs."""

GPU_MIX: Mapping[int, int] = {1: 20, 2: 12, 4: 12, 8: 20, 16: 12, 32: 10, 64: 7, 128: 4, 256: 2, 512: 1}
"""The relative frequency of each job size, in GPUs. A job of fewer than eight is one pod on a shared node."""

LOW, MIDDLE, HIGH = 100, 200, 300
PRIORITY_MIX: Mapping[int, int] = {LOW: 3, MIDDLE: 2, HIGH: 1}
"""The relative frequency of each priority."""

MEDIAN_RUN_SECONDS = 2 * 3600
CHECKPOINT_SECONDS = 3600


def draw(rng: Random, weights: Mapping[T, float]) -> T:
    """Return a random key of `weights`, with a probability in proportion to its weight."""
    return rng.choices(list(weights), list(weights.values()))[0]


def draw_run_seconds(rng: Random) -> int:
    """Return a random run time. It is log-normal, with a median of two hours and a sigma of 1."""
    return max(1, round(rng.lognormvariate(math.log(MEDIAN_RUN_SECONDS), 1)))
