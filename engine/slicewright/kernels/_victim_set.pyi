from collections.abc import Callable

from slicewright.kernels._candidates import Candidates

class VictimSet:
    """The victims that a search has taken so far, checked against Kueue's quota rules."""

    def __init__(self, candidates: Candidates) -> None: ...
    def allow(
        self, holders: list[int], fair_share_check: Callable[[list[int]], tuple[int, int] | None] | None
    ) -> bool: ...
