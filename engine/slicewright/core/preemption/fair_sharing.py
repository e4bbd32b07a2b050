"""The fair-sharing check, which applies to the final set of victims."""

from collections.abc import Iterator
from contextlib import contextmanager

from slicewright.core.index import Index
from slicewright.core.quota import Account, Queue
from slicewright.core.quota.shares import Share, floors_for, share_of
from slicewright.kernels import QuotaCharge
from slicewright.model.resources import MAX_QUANTITY


class FairShareCheck:
    """The check that a set of victims satisfies the policy's fair-sharing strategies.

    It compares two children of the lowest cohort that a victim and the preemptor share. `top` is the child on
    the victim's side, and `preemptor_branch(top)` is the one on the preemptor's.
    """

    def __init__(self, index: Index, queue: Queue, request: QuotaCharge) -> None:
        self._quota, self._holders, self._ledger = index.quota, index.fleet.holders, index.quota.ledger
        self._queue, self._request = queue, request
        self._strategies = index.policy.fair_sharing_strategies

    def __call__(self, victims: list[int]) -> tuple[int, int] | None:
        """Return an account that loses too much and the one it was compared with, or None if all pass.

        The victims' usage must already be out of the ledger.
        """
        by_top: dict[Account, list[int]] = {}
        for victim in victims:
            if path := self._path(victim):
                by_top.setdefault(path[-1], []).append(victim)
        for top, taken in by_top.items():
            if not self.passes(top, taken):
                return top.number, self.preemptor_branch(top).number
        return None

    def passes(self, top: Account, victims: list[int]) -> bool:
        """Return whether one of these victims could fairly have been the last to go.

        They must all be under `top`, and their usage must be out of the ledger.
        """
        ours = self.share_with_request(self.preemptor_branch(top))
        if "LessThanOrEqualToFinalShare" in self._strategies and ours <= share_of(self._quota, top):
            return True
        for last in victims if "LessThanInitialShare" in self._strategies else ():
            with self._usage_changed([last], 1):
                if ours < share_of(self._quota, top) and all(map(self._borrows, self._path(last))):
                    return True
        return False

    def share_without(self, own_victims: list[int]) -> Share:
        """Return the share of the preemptor's queue with these victims gone and the preemptor admitted."""
        with self._usage_changed(own_victims, -1):
            return self.share_with_request(self._queue)

    def floors(self, ours: Share) -> dict[tuple[int, int], int]:
        """Return, by (queue, column), the borrowing that each sibling queue keeps until its last victim.

        This holds if the preemptor's queue ends with a share of at least `ours`.
        """
        siblings = (each for each in self._quota.queues.values() if each.parent is self._queue.parent)
        return {
            (sibling.number, column): floor
            for sibling in siblings
            if sibling is not self._queue
            for column, floor in floors_for(self._quota, sibling, ours).items()
        }

    def ceilings(self, ours: Share) -> dict[int, int]:
        """Return, by column, the most that the preemptor's queue can borrow with a share up to `ours`."""
        assert self._queue.parent
        resources, level = self._quota.resources, ours[1] * (self._queue.weight or 1)
        return {
            column: most
            for resource, lendable in self._queue.parent.lendable(resources).items()
            for column in resources[resource]
            if lendable and (most := int(level * lendable)) <= MAX_QUANTITY
        }

    def preemptor_branch(self, top: Account) -> Account:
        """Return the sibling of `top` that is, or contains, the preemptor's queue."""
        return self._queue.path_from(top)[-1]

    def share_with_request(self, account: Account) -> Share:
        with self._quota.on_trial(self._queue, self._request):
            return share_of(self._quota, account)

    def _path(self, victim: int) -> tuple[Account, ...]:
        return self._quota.accounts[self._holders.charge(victim)[0]].path_from(self._queue)

    def _borrows(self, account: Account) -> bool:
        return self._ledger.is_borrowing(account.number, self._quota.every_column)

    @contextmanager
    def _usage_changed(self, holders: list[int], sign: int) -> Iterator[None]:
        """Temporarily add the holders' usage to the ledger, or remove it if `sign` is -1."""
        for holder in holders:
            self._ledger.book(*self._holders.charge(holder), sign)
        try:
            yield
        finally:
            for holder in holders:
                self._ledger.book(*self._holders.charge(holder), -sign)
