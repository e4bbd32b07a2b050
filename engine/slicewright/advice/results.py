"""The result types of `explain`, `defragment` and `repair`. Acting on them is up to the caller."""

from enum import Enum

from msgspec import Struct

from slicewright.core.repair.results import Repair, Replacement, Unreplaceable
from slicewright.model import Decision, Placement

__all__ = [
    "Adjustment",
    "Defragmentation",
    "Explanation",
    "Lever",
    "Move",
    "Remedy",
    "Repair",
    "Replacement",
    "Unreplaceable",
]


class Lever(Enum):
    """A type of change that could admit a waiting workload."""

    QUOTA = "QUOTA"
    """Raise the nominal quota of the ClusterQueue `subject`, or with no `flavor`, that ResourceQuota."""
    PRIORITY = "PRIORITY"
    ACCEPT_DEGRADED = "ACCEPT_DEGRADED"
    REPAIR = "REPAIR"
    """Bring the cube or node `subject` back into service."""
    TOLERATE = "TOLERATE"
    """Let the pods tolerate the taint `subject`."""


class Adjustment(Struct, frozen=True):
    """One change to a queue, to nodes or to the workload itself."""

    lever: Lever
    message: str
    subject: str = ""
    flavor: str = ""
    resource: str = ""
    current: int = 0
    """The quota or the priority before the change."""
    needed: int = 0
    nodes: tuple[str, ...] = ()
    """The nodes to repair."""


class Remedy(Struct, frozen=True):
    """A set of adjustments that together admit the workload."""

    adjustments: tuple[Adjustment, ...]
    decision: Decision
    """The decision with the adjustments applied."""
    minimal: bool
    """Whether the workload is proved to wait if any one adjustment is left out or made smaller."""


class Explanation(Struct, frozen=True):
    """A workload's decision and, if it waits, the remedies that would admit it."""

    decision: Decision
    """The decision with nothing changed."""
    remedies: tuple[Remedy, ...] = ()
    """Alternatives, each enough by itself. Empty unless the workload waits."""
    message: str = ""


class Move(Struct, frozen=True):
    """A running workload that is stopped, whole, and started again."""

    workload: str
    nodes: tuple[str, ...]
    """The nodes that it runs on now: one for each pod, in the order of the pod sets."""
    placement: Placement
    size: int
    """The number of its chips or GPUs."""
    lost_accelerator_seconds: int


class Defragmentation(Struct, frozen=True):
    """The moves that make room for a workload, and where it then goes."""

    workload: str
    message: str
    placement: Placement | None = None
    """Where the workload goes after the moves. None if no moves were found that make room."""
    moves: tuple[Move, ...] = ()
    """Stop them all, start the workload, and then start them in this order."""
    optimal: bool = False
    """Whether it is proved that no fewer moves make room, nor as many moves of a smaller total size.

    With no placement, it says whether it is proved that no moves make room.
    """
    fewest_moves: int = 0
    """A lower bound on the number of moves."""
