"""The result types of a repair."""

from msgspec import Struct

from slicewright.model import SlicePlan


class Replacement(Struct, frozen=True):
    """A new node for one pod."""

    pod_set: str
    rank: int
    old_node: str
    """Empty for a pod that is missing."""
    new_node: str


class Unreplaceable(Struct, frozen=True):
    """Pods of one pod set for which no new nodes were found, and the reason."""

    pod_set: str
    ranks: tuple[int, ...]
    nodes: tuple[str, ...]
    """The failed nodes, or all nodes of the failed partition."""
    message: str


class Repair(Struct, frozen=True):
    """New nodes for a running workload's failed and missing pods, and the Slices to change for them."""

    workload: str
    message: str
    replacements: tuple[Replacement, ...] = ()
    """In order of rank. With pod affinity or spread, in an order in which each passes as it arrives."""
    unreplaceable: tuple[Unreplaceable, ...] = ()
    slices: tuple[SlicePlan, ...] = ()
    """The Slices to form. A Slice cannot be edited, so each lists its healthy partitions too."""
    delete_slices: tuple[str, ...] = ()
    """The broken Slices, and the idle ones that are in the way."""
    optimal: bool = True
    """Whether it is proved that no repair replaces more pods."""
