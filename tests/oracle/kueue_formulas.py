"""Kueue's quota formulas and its test of each single eviction, to the letter and with nothing cached.

The audit checks a final set of victims by derived rules, and brute force relies on the audit. This is the
definition that those rules must equal: the victims have an order in which every eviction passes.
"""

from collections.abc import Iterable, Sequence, Set
from fractions import Fraction
from itertools import permutations
from math import inf

from slicewright.model import Cluster, ClusterQueue, Cohort, FlavorResource, Policy, Quota, Usage

Member = ClusterQueue | Cohort


class QuotaFormulas:
    """Kueue's formulas on one cluster. `held` is the quota in use, as (queue, usage) pairs."""

    def __init__(self, cluster: Cluster, held: Iterable[tuple[str, Usage]]) -> None:
        self._cluster, self._held = cluster, list(held)
        self._members = [*cluster.cluster_queues.values(), *cluster.cohorts.values()]
        self.keys = {(each.flavor, each.resource) for member in self._members for each in member.quotas}

    def parent(self, member: Member) -> Cohort | None:
        return self._cluster.cohorts.get(member.parent if isinstance(member, Cohort) else member.cohort)

    def lineage(self, member: Member | None) -> list[Member]:
        return [member, *self.lineage(self.parent(member))] if member else []

    def quota(self, member: Member, key: FlavorResource) -> int:
        lent = (self.quota(child, key) - self.kept(child, key) for child in self._children(member))
        return _own(member, key).nominal + sum(lent)

    def kept(self, member: Member, key: FlavorResource) -> int:
        limit = _own(member, key).lending_limit
        return 0 if limit is None else max(0, self.quota(member, key) - limit)

    def used(self, member: Member, key: FlavorResource) -> int:
        if isinstance(member, ClusterQueue):
            return sum(dict(usage).get(key, 0) for queue, usage in self._held if queue == member.name)
        return sum(max(0, self.used(child, key) - self.kept(child, key)) for child in self._children(member))

    def available(self, member: Member, key: FlavorResource) -> float:
        quota, kept, used = self.quota(member, key), self.kept(member, key), self.used(member, key)
        if (parent := self.parent(member)) is None:
            return quota - used
        most = quota - kept - max(0, used - kept) + _borrowing_limit(member, key)
        return max(0, kept - used) + min(self.available(parent, key), most)

    def potential(self, member: Member, key: FlavorResource) -> float:
        if (parent := self.parent(member)) is None:
            return self.quota(member, key)
        most = self.quota(member, key) + _borrowing_limit(member, key)
        return min(most, self.kept(member, key) + self.potential(parent, key))

    def borrows(self, member: Member, keys: Iterable[FlavorResource]) -> bool:
        return any(self.used(member, key) > self.quota(member, key) for key in keys)

    def share(self, member: Member) -> tuple[bool, Fraction]:
        parent, ratios = self.parent(member), [Fraction(0)]
        assert parent
        for resource in {resource for _, resource in self.keys}:
            keys = [key for key in self.keys if key[1] == resource]
            if lendable := sum(self.potential(parent, key) for key in keys):
                over = sum(max(0, self.used(member, key) - self.quota(member, key)) for key in keys)
                ratios.append(Fraction(over, int(lendable)))
        return (False, max(ratios) / member.weight) if member.weight else (max(ratios) > 0, max(ratios))

    def _children(self, member: Member) -> list[Member]:
        return [each for each in self._members if self.parent(each) is member]


def has_an_order(
    cluster: Cluster, policy: Policy, own_queue: ClusterQueue, request: Usage, victims: Sequence[str]
) -> bool:
    """Return whether these candidates can be evicted one by one, if all the requested quota is contested."""
    admissions = {name: each.admission for name, each in cluster.workloads.items() if each.admission}
    contested = {key for key, _ in request}

    def tree(gone: Set[str], *added: tuple[str, Usage]) -> QuotaFormulas:
        held = ((each.cluster_queue, each.usage) for name, each in admissions.items() if name not in gone)
        return QuotaFormulas(cluster, [*held, *added])

    def passes(victim: str, gone: Set[str]) -> bool:
        before, after = (
            tree(gone, (own_queue.name, request)),
            tree({*gone, victim}, (own_queue.name, request)),
        )
        ours = before.lineage(own_queue)
        theirs = before.lineage(cluster.cluster_queues[admissions[victim].cluster_queue])
        path = [member for member in theirs if member not in ours]
        if not all(
            before.borrows(member, before.keys if policy.fair_sharing else contested) for member in path
        ):
            return False
        if (
            not path
            or not policy.fair_sharing
            or not tree(set(), (own_queue.name, request)).borrows(own_queue, contested)
        ):
            return True
        side = before.share([member for member in ours if member not in theirs][-1])
        verdicts = {
            "LessThanOrEqualToFinalShare": side <= after.share(path[-1]),
            "LessThanInitialShare": side < before.share(path[-1]),
        }
        return any(verdicts[strategy] for strategy in policy.fair_sharing_strategies)

    orders = permutations(victims)
    return any(all(passes(name, set(order[:at])) for at, name in enumerate(order)) for order in orders)


def _own(member: Member, key: FlavorResource) -> Quota:
    return next((each for each in member.quotas if (each.flavor, each.resource) == key), Quota(*key, 0))


def _borrowing_limit(member: Member, key: FlavorResource) -> float:
    limit = _own(member, key).borrowing_limit
    return inf if limit is None else limit
