"""The quota in use as one decision finds it, on which evictions can be tried."""

from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager

from slicewright.audit.accounts import Account
from slicewright.audit.context import AuditContext
from slicewright.model import ClusterQueue, Usage


class _Copies(Mapping[str, Account]):
    """The queues' accounts in one tree of cohorts. Each is copied when it is first read."""

    def __init__(self, originals: Mapping[str, Account], member: str) -> None:
        self._originals, self._root = originals, originals[member].lineage[-1]
        self._copies: dict[Account, Account] = {}

    def __getitem__(self, name: str) -> Account:
        original = self._originals[name]
        if original.lineage[-1] is not self._root:
            raise KeyError(name)
        return self._copies.get(original) or self._copy(original)

    def __iter__(self) -> Iterator[str]:
        return iter(self._root.queues)

    def __len__(self) -> int:
        return len(self._root.queues)

    def _copy(self, original: Account) -> Account:
        above = original.parent
        parent = (self._copies.get(above) or self._copy(above)) if above else None
        self._copies[original] = original.copy(parent)
        return self._copies[original]


class QuotaUsage:
    """The quota in use in the tree of cohorts that `queue` belongs to.

    It counts every other workload's hold, and every admitted workload that is not in `gone`.
    """

    def __init__(self, context: AuditContext, queue: ClusterQueue, gone: Set[str]) -> None:
        self._admissions = context.admissions
        self.queue = queue
        # A long plan leaves many workloads draining, so the totals have accounts without them.
        is_draining = gone is context.draining
        self.queues = _Copies(context.totals.accounts(without_draining=is_draining), queue.name)
        self.own_account = self.queues[queue.name]
        if not is_draining:
            self.charge(gone, -1)

    def charge(self, workloads: Iterable[str], sign: int = 1) -> None:
        for name in workloads:
            admission = self._admissions[name]
            try:
                account = self.queues[admission.cluster_queue]
            except KeyError:
                continue
            account.charge(admission.usage, sign)

    @contextmanager
    def without(self, workloads: Set[str]) -> Iterator[None]:
        self.charge(workloads, -1)
        try:
            yield
        finally:
            self.charge(workloads)

    def shortfalls(self, request: Usage) -> list[str]:
        return self.own_account.shortfalls(request)
