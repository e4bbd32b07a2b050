"""TPU7x slice shapes."""

from __future__ import annotations

import re

from msgspec import Struct

from slicewright.model.errors import InputError
from slicewright.model.names import CUBE_LEVEL, PARTITION_SHAPES

CHIPS_PER_HOST = 4
HOSTS_PER_CUBE = 16
CHIPS_PER_CUBE = CHIPS_PER_HOST * HOSTS_PER_CUBE
MAX_SLICE_CHIPS = 9216
MAX_DOCUMENTED_CUBES = 32

_CUBE_EDGE = 4
_PATTERN = re.compile(r"([0-9]{1,9})x([0-9]{1,9})x([0-9]{1,9})")


class Shape(Struct, frozen=True, order=True):
    """The extent of a TPU7x slice, in chips along each axis. An impossible shape raises InputError."""

    x: int
    y: int
    z: int

    def __post_init__(self) -> None:
        if str(self) not in PARTITION_SHAPES and (fault := _why_invalid(self)):
            raise InputError(f"{self} {fault}")

    def __str__(self) -> str:
        return f"{self.x}x{self.y}x{self.z}"

    @classmethod
    def parse(cls, text: str) -> Shape:
        """Read a shape from text such as "4x4x8"."""
        match = _PATTERN.fullmatch(text)
        if match is None:
            raise InputError(f"{text[:40]!r} is not a TPU7x shape; write three numbers, such as 4x4x8")
        return cls(*map(int, match.groups()))

    @property
    def chips(self) -> int:
        return self.x * self.y * self.z

    @property
    def hosts(self) -> int:
        return self.chips // CHIPS_PER_HOST

    @property
    def level(self) -> int:
        """The level of the partitions that the slice is made of: an index into PARTITION_SHAPES."""
        return min(self.hosts.bit_length() - 1, CUBE_LEVEL)

    @property
    def partitions(self) -> int:
        """How many partitions the slice is made of: its cubes, or one if it is smaller than a cube."""
        return max(1, self.chips // CHIPS_PER_CUBE)


def _why_invalid(shape: Shape) -> str | None:
    axes = [shape.x, shape.y, shape.z]
    if shape.chips > MAX_SLICE_CHIPS:
        return f"has {shape.chips} chips, and a slice has at most {MAX_SLICE_CHIPS}; try several slices"
    if min(axes) < 1 or shape.chips < CHIPS_PER_CUBE:
        enough = (
            name for level, name in enumerate(PARTITION_SHAPES) if CHIPS_PER_HOST << level >= shape.chips
        )
        return f"is not one of the small shapes {', '.join(PARTITION_SHAPES)}; try {next(enough, '4x4x4')}"
    if odd := [axis for axis in axes if axis % _CUBE_EDGE]:
        below = _format_sorted([max(_CUBE_EDGE, axis - axis % _CUBE_EDGE) for axis in axes])
        above = _format_sorted([axis + -axis % _CUBE_EDGE for axis in axes])
        choices = below if below == above else f"{below} or {above}"
        return f"cannot be built from 4x4x4 cubes, as {odd[0]} is not a multiple of 4; try {choices}"
    if axes != sorted(axes):
        return f"must list its axes smallest first; try {_format_sorted(axes)}"
    return None


def _format_sorted(axes: list[int]) -> str:
    return "x".join(map(str, sorted(axes)))
