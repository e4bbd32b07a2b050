"""What a replay leaves behind: every attempt of every job."""

from enum import IntEnum

from msgspec import Struct


class EndReason(IntEnum):
    NONE = 0
    FINISHED = 1
    EVICTED = 2
    HOST_FAILED = 3


class Attempt(Struct, gc=False):
    """One stay of a job on the fleet: slices form, the job restarts, it works, and it leaves."""

    job: int
    previous_end_reason: EndReason
    """How the job's previous attempt ended."""
    start: int
    formed_at: int
    work_start: int
    units: list[int]
    """The cubes or nodes that it holds, each with an equal part of its accelerators."""
    saved_until: int = 0
    """Its work from `working` until this time was kept."""
    end: int = 0
    end_reason: EndReason = EndReason.NONE

    def last_checkpoint(self, now: int, interval: int) -> int:
        """With none yet, the time when its work begins."""
        worked = max(0, now - self.work_start)
        return self.work_start + (worked - worked % interval if interval else 0)


class History(Struct):
    policy: str
    attempts: list[Attempt] = []
    slices_formed: int = 0
    slices_reused: int = 0
    unproved_decisions: int = 0
    preemption_loops: int = 0
