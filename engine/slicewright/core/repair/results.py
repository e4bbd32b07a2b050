"""What a repair consists of."""

from msgspec import Struct

from slicewright.model import SlicePlan


class Replacement(Struct, frozen=True):
    pod_set: str
    rank: int
    old_node: str
    """Empty for a pod that is missing."""
    new_node: str


class Unreplaceable(Struct, frozen=True):
    pod_set: str
    ranks: tuple[int, ...]
    nodes: tuple[str, ...]
    """The failed nodes, or all those of the failed partition."""
    message: str


class Repair(Struct, frozen=True):
    workload: str
    message: str
    replacements: tuple[Replacement, ...] = ()
    unreplaceable: tuple[Unreplaceable, ...] = ()
    slices: tuple[SlicePlan, ...] = ()
    """Slices to form. A Slice cannot be edited, so each lists its healthy partitions too."""
    delete_slices: tuple[str, ...] = ()
    """The broken Slices, and idle ones in the way."""
    optimal: bool = True
    """Proved: no repair replaces more."""
