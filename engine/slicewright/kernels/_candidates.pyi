from slicewright.kernels._holders import Tenants
from slicewright.kernels._quota_ledger import Charge

class Claim:
    queue: int
    request: Charge
    contested: Charge
    chained: Charge
    fair: bool
    takes_without_borrowing: bool
    priority: int
    own_below: int
    newer_than: int
    reclaim_below: int
    borrow_below: int
    now: int
    min_run: int
    max_unsaved: int
    restart: int
    victim_charge: int

class Candidates:
    count: int
    tier_count: int
    any_forbids_borrowing: bool
    def __init__(self, tenants: Tenants) -> None: ...
    def collect(self, claim: Claim, active_queues: bytes) -> None: ...
    def tiers(self) -> list[tuple[int, int]]: ...
    def all_tenants(self) -> list[int]: ...
    def describe(self, tenant: int) -> tuple[int, int, bool, int, int] | None: ...
