"""Checks that Kueue's preemption rules permit the victims, and that their losses are reported correctly."""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import takewhile

from msgspec.structs import replace

from slicewright.audit.context import AuditContext
from slicewright.audit.queueing import is_active
from slicewright.audit.quota_usage import Account, QuotaUsage
from slicewright.model import (
    FlavorResource,
    Phase,
    Protection,
    Tier,
    Usage,
    Victim,
    VictimReason,
)


class PreemptionRules:
    """The rules on which workloads may be preempted.

    This base class is for a preemptor outside any queue. In a cluster without ClusterQueues, a higher
    priority preempts a lower one. `queue_rules` returns the rules for a preemptor in a queue.
    """

    def __init__(self, context: AuditContext) -> None:
        self._context = context

    def as_victim(self, name: str) -> Victim | str:
        """Return the Victim that a decision must report for this workload, or why it is no candidate."""
        context, admission = self._context, self._context.admissions.get(name)
        if admission is None or name == context.workload.name:
            return "it is not running"
        workload = context.cluster.workloads[name]
        if name in context.claimed or admission.phase is Phase.DRAINING:
            return "it is another decision's victim"
        if refusal := context.protection_of(name) or self._why_not_candidate(name):
            return refusal
        protection, reason = self._classify(name)
        if admission.phase is Phase.EVICTING:
            return Victim(name, reason, 0, Tier(Protection.FREE, 0), workload.uid)
        policy, age = context.policy, max(0, context.now - admission.reserved_at)
        saved_at = admission.checkpoint_at
        if saved_at is None:
            unsaved = age if admission.has_start_time else 0
        else:
            unsaved = min(age, max(0, context.now - saved_at))
        if age < policy.min_run_seconds:
            return "it has only just started"
        if policy.max_unsaved_seconds is not None and unsaved > policy.max_unsaved_seconds:
            return f"it has {unsaved} seconds of unsaved work"
        lost = workload.size * (unsaved + policy.restart_seconds)
        return Victim(name, reason, lost, Tier(protection, workload.priority), workload.uid)

    def faults_of_set(self, victims: Set[str]) -> Iterator[str]:
        """Yield the reasons why these candidates may not be preempted together."""
        return iter(())

    def _why_not_candidate(self, name: str) -> str | None:
        if self._context.cluster.cluster_queues or not self._context.policy.preempt_without_queues:
            return "a workload without a queue does not preempt"
        return None if self._is_lower(name) else "its priority is not lower"

    def _classify(self, name: str) -> tuple[Protection, VictimReason]:
        return Protection.OWN_QUEUE, VictimReason.IN_CLUSTER_QUEUE

    def _is_lower(self, name: str) -> bool:
        return self._context.cluster.workloads[name].priority < self._context.workload.priority


class _QueueRules(PreemptionRules):
    """The rules that classical preemption and fair sharing have in common."""

    def __init__(
        self, context: AuditContext, quota_usage: QuotaUsage, request: Usage, contested: Set[FlavorResource]
    ) -> None:
        super().__init__(context)
        self._allowed = quota_usage.queue.preemption
        self._quota_usage, self._own_account, self._request = quota_usage, quota_usage.own_account, request
        self._contested = contested

    def faults_of_set(self, victims: Set[str]) -> Iterator[str]:
        for key, amount in self._request:
            if (
                victims
                and amount > self._own_account.available(key)
                and not self._may_preempt_for(key, amount)
            ):
                yield f"queue {self._own_account.name} may not preempt to get {amount} of {key[1]}"
        others = sorted(name for name in victims if self._path(name))
        yield from self._cohort_faults(victims, others)

    def _cohort_faults(self, victims: Set[str], others: Sequence[str]) -> Iterator[str]:
        raise NotImplementedError

    def _why_not_candidate(self, name: str) -> str | None:
        cluster, admission = self._context.cluster, self._context.admissions[name]
        account = self._quota_usage.queues.get(admission.cluster_queue)
        if account is None:
            return "it holds no quota in the same tree of cohorts"
        if account is self._own_account:
            return None if self._is_allowed_within_queue(name) else "withinClusterQueue does not allow it"
        reclaim = self._allowed.reclaim_within_cohort
        if reclaim == "Never" or (reclaim == "LowerPriority" and not self._is_lower(name)):
            return "reclaimWithinCohort does not allow it"
        if not is_active(cluster, cluster.cluster_queues[account.name]):
            return "its queue is not active"
        if not any(amount and key in self._contested for key, amount in admission.usage):
            return "it holds none of the quota that is needed"
        return None if account.borrows(self._contested) else "its queue does not borrow"

    def _is_allowed_within_queue(self, name: str) -> bool:
        old, new = self._context.cluster.workloads[name], self._context.workload
        if self._allowed.within_queue == "LowerOrNewerEqualPriority" and old.priority == new.priority:
            return old.queued_at > new.queued_at
        return self._allowed.within_queue != "Never" and old.priority < new.priority

    def _may_preempt_for(self, key: FlavorResource, amount: int) -> bool:
        shares = self._context.policy.fair_sharing and self._allowed.reclaim_within_cohort != "Never"
        return amount <= self._own_account.potential(key) and (
            amount <= self._own_account.quota[key]
            or any(self._has_room(cohort, ((key, amount),)) for cohort in self._own_account.lineage[1:-1])
            or self._allowed.borrow_within_cohort != "Never"
            or shares
        )

    def _has_room(self, ancestor: Account, request: Usage) -> bool:
        """Return whether the request fits without making `ancestor` borrow."""
        for key, amount in request:
            for below in takewhile(lambda account: account is not ancestor, self._own_account.lineage):
                amount = max(0, amount - max(0, below.kept(key) - below.used[key]))
            if ancestor.used[key] + amount > ancestor.quota[key]:
                return False
        return True

    def _path(self, name: str) -> list[Account]:
        """Return the accounts from the victim's queue up to just below the preemptor's cohorts."""
        account = self._quota_usage.queues[self._context.admissions[name].cluster_queue]
        return [each for each in account.lineage if each not in self._own_account.lineage]

    def _below_common_ancestor(self, name: str) -> list[Account]:
        """Return the accounts from the preemptor's queue up to just below the victim's cohorts."""
        shared = self._path(name)[-1].lineage
        return [each for each in self._own_account.lineage if each not in shared]

    def _path_borrows(self, name: str, keys: Iterable[FlavorResource] | None) -> bool:
        return all(account.borrows(account.used if keys is None else keys) for account in self._path(name))

    def _borrowing_faults(self, others: Sequence[str], keys: Set[FlavorResource] | None) -> Iterator[str]:
        """Check that the victims have an order in which each one's whole path borrows just before it goes.

        The order is built backwards: any victim that could have gone last is put back, until none can be.
        """
        quota_usage, left = self._quota_usage, set(others)
        quota_usage.charge(left, -1)
        before = None
        while before != len(left):
            before = len(left)
            for name in sorted(left):
                quota_usage.charge([name])
                if self._path_borrows(name, keys):
                    left.remove(name)
                else:
                    quota_usage.charge([name], -1)
        quota_usage.charge(left)
        if left:
            yield f"{min(left)} is preempted although its queue or a cohort above it no longer borrows"


class _ClassicalRules(_QueueRules):
    """Kueue's classical preemption, which applies when fair sharing is off."""

    def _classify(self, name: str) -> tuple[Protection, VictimReason]:
        if not self._path(name):
            return super()._classify(name)
        if any(self._has_room(account, self._request) for account in self._below_common_ancestor(name)):
            return Protection.RECLAIMABLE, VictimReason.RECLAMATION
        threshold = self._allowed.max_priority_threshold
        under_threshold = threshold is None or self._context.cluster.workloads[name].priority <= threshold
        if self._allowed.borrow_within_cohort != "Never" and self._is_lower(name) and under_threshold:
            return Protection.OTHER_QUEUE, VictimReason.RECLAIM_WHILE_BORROWING
        return Protection.OTHER_QUEUE, VictimReason.RECLAMATION

    def _cohort_faults(self, victims: Set[str], others: Sequence[str]) -> Iterator[str]:
        yield from self._borrowing_faults(others, self._contested)
        forbids_borrowing = (Protection.OTHER_QUEUE, VictimReason.RECLAMATION)
        if victim := next((name for name in others if self._classify(name) == forbids_borrowing), None):
            own_account = self._own_account
            below_nominal = all(own_account.used[key] < own_account.quota[key] for key in self._contested)
            with self._quota_usage.without(victims):
                ends_within_nominal = self._has_room(own_account, self._request)
            if not ends_within_nominal:
                yield f"queue {own_account.name} may not borrow while it preempts {victim}"
            elif not below_nominal and self._allowed.borrow_within_cohort == "Never":
                yield f"queue {own_account.name} has used its nominal quota, so it may not preempt {victim}"


class _FairRules(_QueueRules):
    """Kueue's preemption under fair sharing."""

    def _classify(self, name: str) -> tuple[Protection, VictimReason]:
        if not self._path(name):
            return super()._classify(name)
        within_nominal = self._is_within_nominal()
        return (
            Protection.RECLAIMABLE,
            VictimReason.RECLAMATION if within_nominal else VictimReason.FAIR_SHARING,
        )

    def _cohort_faults(self, victims: Set[str], others: Sequence[str]) -> Iterator[str]:
        yield from self._borrowing_faults(others, None)
        if self._is_within_nominal():
            return
        by_top: dict[Account, list[str]] = {}
        for name in others:
            by_top.setdefault(self._path(name)[-1], []).append(name)
        with self._quota_usage.without(victims):
            self._own_account.charge(self._request)
            unfair = [top for top, names in by_top.items() if not self._passes_strategy(top, names)]
            self._own_account.charge(self._request, -1)
        for top in unfair:
            yield f"the final shares do not allow queue {self._own_account.name} to preempt in {top.name}"

    def _is_within_nominal(self) -> bool:
        return self._has_room(
            self._own_account, tuple(each for each in self._request if each[0] in self._contested)
        )

    def _passes_strategy(self, top: Account, names: list[str]) -> bool:
        """Return whether a fair-sharing strategy allows these victims under the account `top`.

        The quota usage must show all victims gone and the preemptor admitted.
        """
        strategies = self._context.policy.fair_sharing_strategies
        ours = self._below_common_ancestor(names[0])[-1].share()
        if "LessThanOrEqualToFinalShare" in strategies and ours <= top.share():
            return True
        for last in names if "LessThanInitialShare" in strategies else ():
            self._quota_usage.charge([last])
            passes = self._path_borrows(last, None) and ours < top.share()
            self._quota_usage.charge([last], -1)
            if passes:
                return True
        return False


def queue_rules(
    context: AuditContext, quota_usage: QuotaUsage, request: Usage, contested: Set[FlavorResource]
) -> PreemptionRules:
    """Return the preemption rules for a workload in a queue.

    `quota_usage` must leave out the draining workloads. `contested` is the quota that preemption must free.
    """
    kind = _FairRules if context.policy.fair_sharing else _ClassicalRules
    return kind(context, quota_usage, request, contested)


def victim_faults(rules: PreemptionRules, victims: Sequence[Victim]) -> Iterator[str]:
    names = {victim.workload for victim in victims}
    if len(names) != len(victims):
        yield "a victim is listed twice"
    all_are_candidates = True
    for victim in victims:
        due = rules.as_victim(victim.workload)
        if isinstance(due, str):
            all_are_candidates = False
            yield f"{victim.workload} may not be preempted: {due}"
        elif victim not in (due, replace(due, uid="")):
            yield f"{victim.workload} is misreported: {victim} should be {due}"
    if all_are_candidates:
        yield from rules.faults_of_set(names)
