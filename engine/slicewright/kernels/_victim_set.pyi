from collections.abc import Callable

from slicewright.kernels._candidates import Candidates

class Permits:
    def __init__(self, candidates: Candidates) -> None: ...
    def allow(
        self, tenants: list[int], referee: Callable[[list[int]], tuple[int, int] | None] | None
    ) -> bool: ...
