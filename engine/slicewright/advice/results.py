"""What advice answers. Advice changes nothing: acting on it is the caller's choice."""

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
    QUOTA = "QUOTA"
    """Raise the nominal quota of the ClusterQueue `subject`."""
    PRIORITY = "PRIORITY"
    ACCEPT_DEGRADED = "ACCEPT_DEGRADED"
    REPAIR = "REPAIR"
    """Bring the cube or node `subject` back into service."""
    TOLERATE = "TOLERATE"
    """Let the pods tolerate the taint `subject`."""


class Adjustment(Struct, frozen=True):
    lever: Lever
    message: str
    subject: str = ""
    flavor: str = ""
    resource: str = ""
    current: int = 0
    """The quota or the priority as it is."""
    needed: int = 0
    nodes: tuple[str, ...] = ()
    """Those to repair."""


class Remedy(Struct, frozen=True):
    """Adjustments that together admit the workload."""

    adjustments: tuple[Adjustment, ...]
    decision: Decision
    """What was decided with them applied."""
    minimal: bool
    """Proved: with any one of them left out or made smaller, the workload still waits."""


class Explanation(Struct, frozen=True):
    decision: Decision
    """As things are."""
    remedies: tuple[Remedy, ...] = ()
    """Alternatives, each enough by itself. Empty unless the workload waits."""
    message: str = ""


class Move(Struct, frozen=True):
    """A running workload that is stopped, whole, and started again."""

    workload: str
    nodes: tuple[str, ...]
    """Where it runs now: one per pod, pod set after pod set."""
    placement: Placement
    size: int
    """Its chips or GPUs."""
    lost_accelerator_seconds: int


class Defragmentation(Struct, frozen=True):
    workload: str
    message: str
    placement: Placement | None = None
    """Where the workload goes after the moves. None if no moves were found that make room."""
    moves: tuple[Move, ...] = ()
    optimal: bool = False
    """Proved: no fewer moves, nor as many of less size, make room; with no placement, none do."""
    fewest_moves: int = 0
    """A lower bound on the number of moves."""
