from collections.abc import Callable, Iterable

from slicewright.kernels._sites import Sites
from slicewright.kernels._victim_set import VictimSet

class VictimSearch:
    """A branch-and-bound search for the cheapest permitted victims that make room."""

    def __init__(self, sites: Sites, victim_set: VictimSet) -> None: ...
    @property
    def steps_left(self) -> int: ...
    def start(self, steps: int) -> None: ...
    def victims(self) -> list[int] | None: ...
    def run(
        self,
        *,
        within_nominal: bool = False,
        spare_own_queue: bool = False,
        forced: Iterable[int] = (),
        floors: dict[tuple[int, int], int] = ...,
        ceilings: dict[int, int] = ...,
        branches: int = ...,
        fair_share_check: Callable[[list[int]], tuple[int, int] | None] | None = None,
    ) -> tuple[int, ...] | None: ...
