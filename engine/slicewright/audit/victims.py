"""Which sets of victims Kueue's preemption rules permit, and what each victim loses."""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import takewhile

from slicewright.audit.queueing import is_active
from slicewright.audit.quota_usage import Account, Ledger
from slicewright.audit.scene import Scene
from slicewright.model import (
    FlavorResource,
    Phase,
    Protection,
    Tier,
    Usage,
    Victim,
    VictimReason,
)


class Rules:
    """For a workload outside any queue. Without ClusterQueues, higher priority preempts lower."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    def judge(self, name: str) -> Victim | str:
        """The victim as a decision must report it, or why this workload is not a candidate."""
        scene, admission = self._scene, self._scene.admissions.get(name)
        if admission is None or name == scene.workload.name:
            return "it is not running"
        workload = scene.cluster.workloads[name]
        if name in scene.claimed or admission.phase is Phase.DRAINING:
            return "it is another decision's victim"
        if objection := "it is protected" if workload.protected else self._objection(name):
            return objection
        protection, reason = self._classify(name)
        if admission.phase is Phase.EVICTING:
            return Victim(name, reason, 0, Tier(Protection.FREE, 0))
        policy, age = scene.policy, max(0, scene.now - admission.reserved_at)
        saved_at = admission.checkpoint_at
        if saved_at is None:
            unsaved = age if admission.has_start_time else 0
        else:
            unsaved = min(age, max(0, scene.now - saved_at))
        if age < policy.min_run_seconds:
            return "it has only just started"
        if policy.max_unsaved_seconds is not None and unsaved > policy.max_unsaved_seconds:
            return f"it has {unsaved} seconds of unsaved work"
        lost = workload.size * (unsaved + policy.restart_seconds)
        return Victim(name, reason, lost, Tier(protection, workload.priority))

    def set_faults(self, victims: Set[str]) -> Iterator[str]:
        """What forbids taking these candidates together."""
        return iter(())

    def _objection(self, name: str) -> str | None:
        if self._scene.cluster.cluster_queues or not self._scene.policy.preempt_without_queues:
            return "a workload without a queue does not preempt"
        return None if self._is_lower(name) else "its priority is not lower"

    def _classify(self, name: str) -> tuple[Protection, VictimReason]:
        return Protection.OWN_QUEUE, VictimReason.IN_CLUSTER_QUEUE

    def _is_lower(self, name: str) -> bool:
        return self._scene.cluster.workloads[name].priority < self._scene.workload.priority


class _QueueRules(Rules):
    """What classical preemption and fair sharing have in common."""

    def __init__(self, scene: Scene, ledger: Ledger, request: Usage, contested: Set[FlavorResource]) -> None:
        super().__init__(scene)
        self._allowed = ledger.queue.preemption
        self._ledger, self._home, self._request = ledger, ledger.home, request
        self._contested = contested

    def set_faults(self, victims: Set[str]) -> Iterator[str]:
        for key, amount in self._request:
            if victims and amount > self._home.available(key) and not self._passes_gate(key, amount):
                yield f"queue {self._home.name} may not preempt to get {amount} of {key[1]}"
        others = sorted(name for name in victims if self._path(name))
        yield from self._cohort_faults(victims, others)

    def _cohort_faults(self, victims: Set[str], others: Sequence[str]) -> Iterator[str]:
        raise NotImplementedError

    def _objection(self, name: str) -> str | None:
        cluster, admission = self._scene.cluster, self._scene.admissions[name]
        account = self._ledger.queues.get(admission.cluster_queue)
        if account is None:
            return "it holds no quota in the same tree of cohorts"
        if account is self._home:
            return None if self._yields_within_queue(name) else "withinClusterQueue does not allow it"
        reclaim = self._allowed.reclaim_within_cohort
        if reclaim == "Never" or (reclaim == "LowerPriority" and not self._is_lower(name)):
            return "reclaimWithinCohort does not allow it"
        if not is_active(cluster, cluster.cluster_queues[account.name]):
            return "its queue is not active"
        if not any(amount and key in self._contested for key, amount in admission.usage):
            return "it holds none of the quota that is needed"
        return None if account.borrows(self._contested) else "its queue does not borrow"

    def _yields_within_queue(self, name: str) -> bool:
        old, new = self._scene.cluster.workloads[name], self._scene.workload
        if self._allowed.within_queue == "LowerOrNewerEqualPriority" and old.priority == new.priority:
            return old.queued_at > new.queued_at
        return self._allowed.within_queue != "Never" and old.priority < new.priority

    def _passes_gate(self, key: FlavorResource, amount: int) -> bool:
        shares = self._scene.policy.fair_sharing and self._allowed.reclaim_within_cohort != "Never"
        return amount <= self._home.potential(key) and (
            amount <= self._home.quota[key]
            or any(self._has_room(cohort, ((key, amount),)) for cohort in self._home.lineage[1:-1])
            or self._allowed.borrow_within_cohort != "Never"
            or shares
        )

    def _has_room(self, ancestor: Account, request: Usage) -> bool:
        """Whether the request fits in that account's own quota."""
        for key, amount in request:
            for below in takewhile(lambda account: account is not ancestor, self._home.lineage):
                amount = max(0, amount - max(0, below.kept(key) - below.used[key]))
            if ancestor.used[key] + amount > ancestor.quota[key]:
                return False
        return True

    def _path(self, name: str) -> list[Account]:
        """From the victim's queue up to just below the lowest cohort that it shares with the preemptor."""
        account = self._ledger.queues[self._scene.admissions[name].cluster_queue]
        return [each for each in account.lineage if each not in self._home.lineage]

    def _below_common_ancestor(self, name: str) -> list[Account]:
        """The same on the preemptor's side."""
        shared = self._path(name)[-1].lineage
        return [each for each in self._home.lineage if each not in shared]

    def _path_borrows(self, name: str, keys: Iterable[FlavorResource] | None) -> bool:
        return all(account.borrows(account.used if keys is None else keys) for account in self._path(name))

    def _chain_faults(self, others: Sequence[str], keys: Set[FlavorResource] | None) -> Iterator[str]:
        """In some order, each victim's whole path must borrow just before it goes. Build that backwards."""
        ledger, left = self._ledger, set(others)
        ledger.charge(left, -1)
        before = None
        while before != len(left):
            before = len(left)
            for name in sorted(left):
                ledger.charge([name])
                if self._path_borrows(name, keys):
                    left.remove(name)
                else:
                    ledger.charge([name], -1)
        ledger.charge(left)
        if left:
            yield f"{min(left)} is preempted although its queue or a cohort above it no longer borrows"


class _ClassicalRules(_QueueRules):
    def _classify(self, name: str) -> tuple[Protection, VictimReason]:
        if not self._path(name):
            return super()._classify(name)
        if any(self._has_room(account, self._request) for account in self._below_common_ancestor(name)):
            return Protection.RECLAIMABLE, VictimReason.RECLAMATION
        threshold = self._allowed.max_priority_threshold
        under_threshold = threshold is None or self._scene.cluster.workloads[name].priority <= threshold
        if self._allowed.borrow_within_cohort != "Never" and self._is_lower(name) and under_threshold:
            return Protection.OTHER_QUEUE, VictimReason.RECLAIM_WHILE_BORROWING
        return Protection.OTHER_QUEUE, VictimReason.RECLAMATION

    def _cohort_faults(self, victims: Set[str], others: Sequence[str]) -> Iterator[str]:
        yield from self._chain_faults(others, self._contested)
        forbids_borrowing = (Protection.OTHER_QUEUE, VictimReason.RECLAMATION)
        if culprit := next((name for name in others if self._classify(name) == forbids_borrowing), None):
            home = self._home
            below_nominal = all(home.used[key] < home.quota[key] for key in self._contested)
            with self._ledger.without(victims):
                ends_within_nominal = self._has_room(home, self._request)
            if not ends_within_nominal:
                yield f"queue {home.name} may not borrow while it preempts {culprit}"
            elif not below_nominal and self._allowed.borrow_within_cohort == "Never":
                yield f"queue {home.name} has used its nominal quota, so it may not preempt {culprit}"


class _FairRules(_QueueRules):
    def _classify(self, name: str) -> tuple[Protection, VictimReason]:
        if not self._path(name):
            return super()._classify(name)
        within_nominal = self._is_within_nominal()
        return (
            Protection.RECLAIMABLE,
            VictimReason.RECLAMATION if within_nominal else VictimReason.FAIR_SHARING,
        )

    def _cohort_faults(self, victims: Set[str], others: Sequence[str]) -> Iterator[str]:
        yield from self._chain_faults(others, None)
        if self._is_within_nominal():
            return
        by_top: dict[Account, list[str]] = {}
        for name in others:
            by_top.setdefault(self._path(name)[-1], []).append(name)
        with self._ledger.without(victims):
            self._home.charge(self._request)
            unfair = [top for top, names in by_top.items() if not self._passes_strategy(top, names)]
            self._home.charge(self._request, -1)
        for top in unfair:
            yield f"the final shares do not allow queue {self._home.name} to preempt in {top.name}"

    def _is_within_nominal(self) -> bool:
        return self._has_room(self._home, tuple(each for each in self._request if each[0] in self._contested))

    def _passes_strategy(self, top: Account, names: list[str]) -> bool:
        """Called with all victims gone and the preemptor admitted."""
        strategies = self._scene.policy.fair_sharing_strategies
        ours = self._below_common_ancestor(names[0])[-1].share()
        if "LessThanOrEqualToFinalShare" in strategies and ours <= top.share():
            return True
        for last in names if "LessThanInitialShare" in strategies else ():
            self._ledger.charge([last])
            passes = self._path_borrows(last, None) and ours < top.share()
            self._ledger.charge([last], -1)
            if passes:
                return True
        return False


def queue_rules(scene: Scene, ledger: Ledger, request: Usage, contested: Set[FlavorResource]) -> Rules:
    """`ledger` leaves out the draining workloads. `contested` is the quota that needs preemption."""
    kind = _FairRules if scene.policy.fair_sharing else _ClassicalRules
    return kind(scene, ledger, request, contested)


def victim_faults(rules: Rules, victims: Sequence[Victim]) -> Iterator[str]:
    names = {victim.workload for victim in victims}
    if len(names) != len(victims):
        yield "a victim is listed twice"
    all_are_candidates = True
    for victim in victims:
        due = rules.judge(victim.workload)
        if isinstance(due, str):
            all_are_candidates = False
            yield f"{victim.workload} may not be preempted: {due}"
        elif due != victim:
            yield f"{victim.workload} is misreported: {victim} should be {due}"
    if all_are_candidates:
        yield from rules.set_faults(names)
