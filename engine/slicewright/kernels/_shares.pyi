from collections.abc import Sequence

from slicewright.kernels._quota_ledger import QuotaCharge, QuotaLedger

class FairShares:
    """The accounts' shares under fair sharing."""

    def __init__(
        self,
        ledger: QuotaLedger,
        resources: Sequence[list[int]],
        weights: Sequence[float],
        lendable: Sequence[Sequence[int]],
    ) -> None: ...
    def reaches(self, account: int, amounts: QuotaCharge) -> bool: ...
