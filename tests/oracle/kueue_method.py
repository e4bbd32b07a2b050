"""Kueue's greedy preemption in plain Python, one candidate at a time, as the twin of the kernels' version."""

from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

from slicewright.audit.accounts import Account
from slicewright.audit.context import AuditContext
from slicewright.audit.disruption_budgets import budget_faults
from slicewright.audit.quota_usage import QuotaUsage
from slicewright.model import FlavorResource, Phase, Protection, Usage, Victim, VictimReason

FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"


class KueueAnswer(NamedTuple):
    victims: frozenset[str] | None
    taken: frozenset[str]
    """What it had taken before its last victim, or in all if it found no room."""


class KueueMethod:
    """`protection_of` gives each candidate's class as if it ran, and `has_room` judges the nodes."""

    def __init__(
        self,
        context: AuditContext,
        candidates: dict[str, Victim],
        protection_of: Callable[[str], Protection],
        request: Usage,
        contested: Set[FlavorResource],
        has_room: Callable[[Set[str]], bool],
    ) -> None:
        self._context, self._request, self._contested, self._has_room = context, request, contested, has_room
        self._protection = {name: protection_of(name) for name in candidates}
        self._forbids_borrowing = {
            name
            for name, victim in candidates.items()
            if (self._protection[name], victim.reason) == (Protection.OTHER_QUEUE, VictimReason.RECLAMATION)
        }
        self._ordered = sorted(candidates, key=self._rank)
        self._taken: list[str] = []

    def answer(self) -> KueueAnswer:
        holders = [name for name in self._ordered if self._holds_contested(name)]
        by_kueue: list[str] = []
        for within_nominal in self._attempts():
            self._taken, by_kueue = [], []
            order = self._by_share(holders) if self._is_fair() else self._in_order(holders, within_nominal)
            for names in (order, (name for name in self._ordered if name not in holders)):
                for name in filter(self._budgets_allow, names):
                    self._taken.append(name)
                    if self._fits(set(self._taken), within_nominal):
                        return KueueAnswer(self._fill_back(within_nominal), frozenset(by_kueue))
                    if names is order:
                        by_kueue.append(name)
        return KueueAnswer(None, frozenset(by_kueue))

    def _attempts(self) -> list[bool]:
        if not self._forbids_borrowing:
            return [False]
        own, allowed = self._usage(()).own_account, self._context.queue.preemption
        if allowed.borrow_within_cohort != "Never":
            return [False, True]
        if any(own.used[key] >= own.quota[key] for key in self._contested):
            return [False]
        reclaims = any(
            protection is Protection.RECLAIMABLE and self._path_borrows(name, (), self._contested)
            for name, protection in self._protection.items()
        )
        return [False, True] if reclaims else [True, False]

    def _in_order(self, names: list[str], within_nominal: bool) -> Iterator[str]:
        for name in names:
            is_allowed = within_nominal or name not in self._forbids_borrowing
            if is_allowed and self._path_borrows(name, self._taken, self._contested):
                yield name

    def _by_share(self, names: list[str]) -> Iterator[str]:
        own = self._usage((), admitted=True).own_account
        is_tested = own.borrows(self._contested)
        first, *second = sorted(self._context.policy.fair_sharing_strategies, key=INITIAL.__eq__)
        left, refused = list(names), []
        while queue := self._highest_queue(left):
            for name in [each for each in left if self._queue_of(each) == queue]:
                left.remove(name)
                if not self._budgets_allow(name):
                    continue
                if queue == own.name or not is_tested or self._passes(name, first):
                    yield name
                    break
                refused.append(name)
        while second and (queue := self._highest_queue(refused)):
            name = next(each for each in refused if self._queue_of(each) == queue)
            refused = [each for each in refused if self._queue_of(each) != queue]
            if self._passes(name, INITIAL):
                yield name

    def _highest_queue(self, names: list[str]) -> str | None:
        """Follow the highest share down from the root, among the queues that can lose one of these."""
        usage, depth = self._usage(self._taken, admitted=True), 1
        names = [name for name in names if self._path_borrows(name, self._taken, None)]

        def rank(name: str) -> tuple[object, ...]:
            account = usage.queues[self._queue_of(name)].lineage[::-1][depth]
            is_cohort = account is not usage.queues[self._queue_of(name)]
            first = (
                sorted(usage.queues).index(min(account.queues)) if is_cohort else self._ordered.index(name)
            )
            return account.share(), is_cohort, -first

        while len({self._queue_of(name) for name in names}) > 1:
            highest = usage.queues[self._queue_of(max(names, key=rank))].lineage[::-1][depth]
            names, depth = [name for name in names if self._queue_of(name) in highest.queues], depth + 1
        return self._queue_of(names[0]) if names else None

    def _passes(self, name: str, strategy: str) -> bool:
        usage = self._usage(self._taken, admitted=True)
        top = self._path(usage, name)[-1]
        (ours,) = [side.share() for side in usage.own_account.lineage if side.parent is top.parent]
        if strategy == INITIAL:
            return ours < top.share()
        usage.charge([name], -1)
        return ours <= top.share()

    def _fill_back(self, within_nominal: bool) -> frozenset[str]:
        victims = frozenset(self._taken)
        for name in reversed(self._taken[:-1]):
            if self._fits(victims - {name}, within_nominal):
                victims -= {name}
        return victims

    def _fits(self, victims: Set[str], within_nominal: bool) -> bool:
        if self._context.queue:
            own = self._usage(victims).own_account
            if own.shortfalls(self._request) or (
                within_nominal and any(own.used[key] + more > own.quota[key] for key, more in self._request)
            ):
                return False
        return self._has_room(victims)

    def _usage(self, gone, *, admitted: bool = False) -> QuotaUsage:
        usage = QuotaUsage(self._context, self._context.queue, {*gone, *self._context.draining})
        usage.own_account.charge(self._request if admitted else ())
        return usage

    def _path(self, usage: QuotaUsage, name: str) -> list[Account]:
        lineage = usage.queues[self._queue_of(name)].lineage
        return [each for each in lineage if each not in usage.own_account.lineage]

    def _path_borrows(self, name: str, gone, keys: Set[FlavorResource] | None) -> bool:
        path = self._path(self._usage(gone), name) if self._context.queue else []
        return all(each.borrows(list(each.used) if keys is None else keys) for each in path)

    def _budgets_allow(self, name: str) -> bool:
        return not any(budget_faults(self._context, {*self._taken, name}))

    def _is_fair(self) -> bool:
        return bool(self._context.policy.fair_sharing and self._context.queue and self._context.queue.cohort)

    def _queue_of(self, name: str) -> str:
        return self._context.admissions[name].cluster_queue

    def _holds_contested(self, name: str) -> bool:
        return any(amount and key in self._contested for key, amount in self._context.admissions[name].usage)

    def _rank(self, name: str) -> tuple[object, ...]:
        workload, admission = self._context.cluster.workloads[name], self._context.admissions[name]
        is_running = admission.phase is not Phase.EVICTING
        return (
            is_running,
            self._protection[name],
            workload.priority,
            -admission.reserved_at,
            workload.uid,
            name,
        )
