"""Estimates how often each slice shape can be formed when hosts fail independently."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from slicewright.kernels.availability import sample_slices
from slicewright.model import LimitError, Shape
from slicewright.simulation.hardware import TpuBlocks
from slicewright.synthetic import SHAPE_MIX
from slicewright.synthetic.options import check_range

MAX_TRIALS = 1_000_000
MAX_SHAPES = 64
MAX_SAMPLES = 2 * 10**9
_BAD_TRIALS = 0.01
_LARGE_SHAPES = (Shape(16, 16, 16), Shape(16, 16, 24), Shape(16, 16, 32), Shape(16, 24, 24))


class ShapeCapacity(Struct, frozen=True, rename="camel"):
    """The estimate for one shape."""

    shape: str
    chips: int
    availability: float
    """The share of trials in which the wanted number of slices could be formed at once."""
    standard_error: float
    slices_without_failures: int
    mean_slices: float
    dependable_slices: int
    """At least this many could be formed in 99% of the trials."""


class Capacity(Struct, frozen=True, rename="camel"):
    """The result of `slicewright capacity`: its inputs, and an estimate for each shape."""

    blocks: int
    cubes_per_block: int
    failure_rate: float
    slices: int
    trials: int
    shapes: list[ShapeCapacity]


def usual_shapes(fleet: TpuBlocks) -> list[Shape]:
    """Return the default shapes: those of the synthetic mix, and the large ones that failures hit first."""
    return [shape for shape in (*SHAPE_MIX, *_LARGE_SHAPES) if fleet.most_slices(shape)]


def estimate(
    fleet: TpuBlocks, failure_rate: float, shapes: Sequence[Shape], *, slices: int, trials: int, seed: int
) -> Capacity:
    """Sample an otherwise empty fleet in which each host is down with the chance `failure_rate`."""
    check_range("--failure-rate", failure_rate, 0, 1)
    check_range("--slices", slices, 1, fleet.hosts)
    check_range("--trials", trials, 1, MAX_TRIALS)
    check_range("--seed", seed, 0, 2**63 - 1)
    if len(shapes) > MAX_SHAPES:
        raise LimitError(f"{len(shapes)} shapes exceed the limit of {MAX_SHAPES}")
    if (per_trial := fleet.blocks + fleet.hosts * failure_rate) * trials > MAX_SAMPLES:
        raise LimitError(f"{trials} trials take too long on this fleet; try {int(MAX_SAMPLES / per_trial)}")
    levels = np.array([shape.level for shape in shapes], np.int64)
    partitions = np.array([shape.partitions for shape in shapes], np.int64)
    rng = np.random.default_rng(seed)
    samples = sample_slices(fleet.blocks, fleet.cubes, float(failure_rate), levels, partitions, trials, rng)
    rows = []
    for shape, formed in zip(shapes, samples.T, strict=True):
        availability = float(np.mean(formed >= slices))
        rows.append(
            ShapeCapacity(
                shape=str(shape),
                chips=shape.chips,
                availability=availability,
                standard_error=math.sqrt(availability * (1 - availability) / trials),
                slices_without_failures=fleet.most_slices(shape),
                mean_slices=float(formed.mean()),
                dependable_slices=int(np.sort(formed)[int(trials * _BAD_TRIALS)]),
            )
        )
    return Capacity(fleet.blocks, fleet.cubes, failure_rate, slices, trials, rows)
