"""The solver's time limit and the two clocks behind the budget. The core reads no other."""

import time

thread_time, wall_time = time.thread_time, time.perf_counter


class OutOfTime(Exception):
    """The deadline has passed."""


class Deadline:
    """A limit in real time, counted from when the object is created."""

    def __init__(self, budget_ms: int) -> None:
        self._start = time.monotonic()
        self._end = self._start + budget_ms / 1000

    def seconds_left(self) -> float:
        """Return the time that is left, or raise OutOfTime if there is none."""
        if (left := self._end - time.monotonic()) <= 0:
            raise OutOfTime
        return left

    def spent_ms(self) -> int:
        return round((time.monotonic() - self._start) * 1000)
