"""A budget of real time: the only clock in the core."""

import time


class OutOfTime(Exception):
    """The budget has run out."""


class Deadline:
    def __init__(self, budget_ms: int) -> None:
        self._start = time.monotonic()
        self._end = self._start + budget_ms / 1000

    def seconds_left(self) -> float:
        """Raises OutOfTime when there are none."""
        if (left := self._end - time.monotonic()) <= 0:
            raise OutOfTime
        return left

    def spent_ms(self) -> int:
        return round((time.monotonic() - self._start) * 1000)
