"""Kueue's quota arithmetic over one tree of cohorts, in exact numbers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from fractions import Fraction
from operator import attrgetter

from slicewright.audit.context import AuditContext
from slicewright.model import (
    Admission,
    Cluster,
    ClusterQueue,
    Cohort,
    FlavorResource,
    Placement,
    Quota,
    Usage,
)

Share = tuple[bool, Fraction]
"""Whether an account borrows with a weight of zero, which ranks above all others, and then its share."""


class Account:
    """The quota and usage of one ClusterQueue or cohort."""

    def __init__(self, spec: ClusterQueue | Cohort, parent: Account | None) -> None:
        self.name = spec.name
        self.weight = spec.weight
        self.parent = parent
        self.lineage: list[Account] = [self, *(parent.lineage if parent else ())]
        self._own = {(quota.flavor, quota.resource): quota for quota in spec.quotas}
        self.quota = Counter({key: quota.nominal for key, quota in self._own.items()})
        self.used = Counter[FlavorResource]()

    def kept(self, key: FlavorResource) -> int:
        """Return the part of its quota that it never lends."""
        limit = self._limits(key).lending_limit
        return 0 if limit is None else max(0, self.quota[key] - limit)

    def charge(self, usage: Usage, sign: int = 1) -> None:
        for key, amount in usage:
            passed_up = sign * amount
            for account in self.lineage:
                before, kept = account.used[key], account.kept(key)
                account.used[key] += passed_up
                passed_up = max(0, account.used[key] - kept) - max(0, before - kept)

    def available(self, key: FlavorResource) -> int:
        if self.parent is None:
            return self.quota[key] - self.used[key]
        kept, used, limit = self.kept(key), self.used[key], self._limits(key).borrowing_limit
        from_parent = self.parent.available(key)
        if limit is not None:
            from_parent = min(from_parent, self.quota[key] - kept - max(0, used - kept) + limit)
        return max(0, kept - used) + from_parent

    def potential(self, key: FlavorResource) -> int:
        """Return the most that it could use if no other account used any."""
        if self.parent is None:
            return self.quota[key]
        reach, limit = self.kept(key) + self.parent.potential(key), self._limits(key).borrowing_limit
        return reach if limit is None else min(reach, self.quota[key] + limit)

    def borrows(self, keys: Iterable[FlavorResource]) -> bool:
        return any(self.used[key] > self.quota[key] for key in keys)

    def share(self) -> Share:
        if self.parent is None:
            return False, Fraction(0)
        over, lendable = Counter[str](), Counter[str]()
        for key in self.lineage[-1].quota.keys() | self.used.keys():
            over[key[1]] += max(0, self.used[key] - self.quota[key])
            lendable[key[1]] += self.parent.potential(key)
        ratios = (Fraction(over[resource], total) for resource, total in lendable.items() if total > 0)
        dominant = max(ratios, default=Fraction(0))
        return (False, dominant / self.weight) if self.weight else (dominant > 0, dominant)

    def _limits(self, key: FlavorResource) -> Quota:
        return self._own.get(key) or Quota(*key, nominal=0)


class QuotaUsage:
    """The quota in use in the tree of cohorts that `queue` belongs to.

    It counts every other workload's hold, and every admitted workload that is not in `gone`.
    """

    def __init__(self, context: AuditContext, queue: ClusterQueue, gone: Set[str]) -> None:
        self._context = context
        self.queue = queue
        self.queues = _build_accounts(context.cluster, queue)
        self.own_account = self.queues[queue.name]
        holders: list[Admission | Placement] = [hold.outcome.placement for hold in context.holds]
        holders += [admission for name, admission in context.admissions.items() if name not in gone]
        totals = defaultdict[str, Counter[FlavorResource]](Counter)
        for (name, usage), times in Counter(map(attrgetter("cluster_queue", "usage"), holders)).items():
            for key, amount in usage:
                totals[name][key] += times * amount
        for name, account in self.queues.items():
            account.charge(tuple(totals[name].items()))

    def charge(self, workloads: Iterable[str], sign: int = 1) -> None:
        for name in workloads:
            admission = self._context.admissions[name]
            if account := self.queues.get(admission.cluster_queue):
                account.charge(admission.usage, sign)

    @contextmanager
    def without(self, workloads: Set[str]) -> Iterator[None]:
        self.charge(workloads, -1)
        try:
            yield
        finally:
            self.charge(workloads)

    def shortfalls(self, request: Usage) -> Iterator[str]:
        for (flavor, resource), amount in request:
            if amount > (left := max(0, self.own_account.available((flavor, resource)))):
                yield (
                    f"queue {self.own_account.name} has {left} of {resource} in flavor {flavor}, not {amount}"
                )


def cohorts_from(cluster: Cluster, name: str) -> list[Cohort] | None:
    """Return the cohorts from the one of this name up to the root, or None if they form a cycle."""
    found: dict[str, Cohort] = {}
    while name:
        if name in found:
            return None
        found[name] = cluster.cohorts.get(name) or Cohort(name)
        name = found[name].parent
    return list(found.values())


def _build_accounts(cluster: Cluster, own_queue: ClusterQueue) -> dict[str, Account]:
    root = (cohorts_from(cluster, own_queue.cohort) or [])[-1:]
    if not root:
        return {own_queue.name: Account(own_queue, None)}
    cohorts: dict[str, Account] = {}
    # A cohort with no queue below it still adds its quota to the tree.
    for name in {*cluster.cohorts, *(queue.cohort for queue in cluster.cluster_queues.values())}:
        lineage = cohorts_from(cluster, name) or []
        for cohort in reversed(lineage) if lineage[-1:] == root else ():
            if cohort.name not in cohorts:
                cohorts[cohort.name] = Account(cohort, cohorts.get(cohort.parent))
    members = (queue for queue in cluster.cluster_queues.values() if queue.cohort in cohorts)
    queues = {queue.name: Account(queue, cohorts[queue.cohort]) for queue in members}
    for account in sorted((*queues.values(), *cohorts.values()), key=lambda each: -len(each.lineage)):
        if account.parent:
            account.parent.quota.update({key: own - account.kept(key) for key, own in account.quota.items()})
    return queues
