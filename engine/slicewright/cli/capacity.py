"""The `slicewright capacity` command."""

from typing import Annotated

import msgspec

from slicewright.cli.options import Format, Output
from slicewright.cli.output import print_document, show
from slicewright.cli.scenarios import Seed, option
from slicewright.model import InputError, Shape
from slicewright.simulation.capacity import estimate, usual_shapes
from slicewright.simulation.hardware import CUBES_PER_BLOCK, TpuBlocks
from slicewright.simulation.tables import capacity_view


def capacity(
    failure_rate: Annotated[
        float, option("--failure-rate", "SHARE", "The chance that a host is down at any moment.")
    ] = 0.005,
    blocks: Annotated[int, option("--blocks", "N", "TPU7x blocks.")] = 1,
    cubes: Annotated[int, option("--cubes", "N", "Cubes in a block.")] = CUBES_PER_BLOCK,
    shape: Annotated[
        list[str] | None, option("--shape", "SHAPE", "Such as 8x16x16. Repeatable. Default: common shapes.")
    ] = None,
    slices: Annotated[int, option("--slices", "N", "How many slices of a shape are wanted at once.")] = 1,
    trials: Annotated[int, option("--trials", "N", "Random fleets to draw.")] = 100_000,
    seed: Seed = 0,
    output: Output = Format.TABLE,
) -> None:
    """Estimate how often each shape can be formed on an empty fleet whose hosts fail independently."""
    fleet = TpuBlocks(blocks, cubes)
    try:
        shapes = [Shape.parse(text) for text in shape] if shape else usual_shapes(fleet)
    except InputError as error:
        raise InputError(f"--shape: {error}") from error
    result = estimate(fleet, failure_rate, shapes, slices=slices, trials=trials, seed=seed)
    if output is Format.TABLE:
        show(*capacity_view(result))
    else:
        print_document(msgspec.to_builtins(result), output)
