"""The quota in use as one decision finds it, on which evictions can be tried."""

from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager

from slicewright.audit.accounts import Account
from slicewright.audit.context import AuditContext
from slicewright.model import ClusterQueue, Usage


class QuotaUsage:
    """The quota in use in the tree of cohorts that `queue` belongs to.

    It counts every other workload's hold, and every admitted workload that is not in `gone`.
    """

    def __init__(self, context: AuditContext, queue: ClusterQueue, gone: Set[str]) -> None:
        self._admissions = context.admissions
        self.queue = queue
        # A long plan leaves many workloads draining, so the totals have accounts without them.
        is_draining = gone is context.draining
        self._originals = context.totals.accounts(without_draining=is_draining)
        self._copies: dict[Account, Account] = {}
        self._root = self._originals[queue.name].lineage[-1]
        self.own_account = self._copy(self._originals[queue.name])
        if not is_draining:
            self.charge(gone, -1)

    @property
    def queues(self) -> dict[str, Account]:
        return {name: self._copy(self._originals[name]) for name in self._root.queues}

    def account(self, queue: str) -> Account | None:
        """Return the account of the ClusterQueue of this name, or None if it is not in the tree."""
        original = self._originals.get(queue)
        return self._copy(original) if original and original.lineage[-1] is self._root else None

    def charge(self, workloads: Iterable[str], sign: int = 1) -> None:
        for name in workloads:
            admission = self._admissions[name]
            if account := self.account(admission.cluster_queue):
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

    def _copy(self, original: Account) -> Account:
        """Return its own copy of an account of the totals, which is made when it is first needed."""
        if original not in self._copies:
            self._copies[original] = original.copy(self._copy(original.parent) if original.parent else None)
        return self._copies[original]
