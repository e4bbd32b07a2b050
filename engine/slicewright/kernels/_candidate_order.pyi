from collections.abc import Callable

from slicewright.kernels._shares import FairShares

class CandidateOrder:
    """Kueue's order of the candidates."""

    def reset(
        self,
        fair_shares: FairShares | None = None,
        compare_exactly: Callable[[int, int], int] | None = None,
        by_final: bool = False,
        by_initial: bool = False,
    ) -> None: ...
