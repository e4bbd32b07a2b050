"""What the audit keeps of a cluster between decisions, so that a check costs only what it touches.

It learns of changes from `Cluster.apply`, and reads them from the cluster. The search's index tells it
nothing, so one missed update cannot mislead both.
"""

from collections import Counter
from collections.abc import Iterable
from math import inf
from typing import Any
from weakref import WeakKeyDictionary, proxy

from slicewright.audit.accounts import Account, QuotaTotals
from slicewright.audit.alike_nodes import AlikeNodes
from slicewright.audit.lookup import E, Groups, K, Lookup
from slicewright.audit.node_usage import Use, add_uses, remove_uses
from slicewright.audit.partitions import Partitions
from slicewright.model import (
    Admission,
    Cluster,
    ClusterQueue,
    Cohort,
    DisruptionBudget,
    Entity,
    Hold,
    Node,
    Occupant,
    Phase,
    Placement,
    Preempt,
    ResourceQuota,
    Slice,
    Workload,
)
from slicewright.model.cluster import entities_of, watch

_MOST_LOOKUPS = 64
_RUNNING = Phase.RUNNING


class Totals:
    """The sums and groupings of one cluster. Callers only read them.

    A workload counts if it is admitted, and a hold if it is in force.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster: Cluster = proxy(cluster)
        self._replaced = watch(cluster)
        self._is_whole = False

    def _start(self, now: int) -> None:
        self.admissions: dict[str, Admission] = {}
        self.holds: dict[str, Hold] = {}
        """The holds that are in force, except that of the pending workload."""
        self.held_slices = Counter[str]()
        """The names of the Slices that those holds plan."""
        self.claimed: set[str] = set()
        """The names of the workloads that those holds have as victims."""
        self.leaving: set[str] = set()
        """The names of the workloads that are being evicted or are draining."""
        self.draining: set[str] = set()
        """The names of the draining workloads that no hold has claimed. Anyone may wait for their room."""
        self.uses: dict[str, list[Use]] = {}
        """What takes room on each node."""
        self.partitions = Partitions(proxy(self))
        self.alike_nodes = AlikeNodes()
        self.passed_requests: dict[object, Any] = {}
        self.passed_queues: set[str] = set()
        """What has passed the checks of `request.py`. Both are emptied when the queues' set-up changes."""
        self._quota = QuotaTotals()
        self._lasting_quota: QuotaTotals | None = None
        """The same without the draining workloads, once someone has asked for that."""
        self._claimed_uids: dict[str, list[str]] = {}
        self._groups: dict[Lookup[Any, Any], Groups[Any, Any]] = {}
        self._now, self._pending = now, ""
        # No hold expires between these two times. For now there is no such span, so all are reviewed.
        self._since, self._until = inf, -inf
        self._replaced.clear()
        for occupant in self._cluster.occupants.values():
            add_uses(self.uses, occupant)
        for name, workload in self._cluster.workloads.items():
            if workload.admission:
                self._count_workload(workload, workload.admission, 1)
                if name in self.leaving:
                    self._review_victim(name)

    def update(self, now: int, pending: str) -> None:
        """Catch up with the cluster, as the workload named `pending` finds it at the time `now`."""
        # If this is interrupted, the next call starts afresh.
        was_whole, self._is_whole = self._is_whole, False
        if not was_whole:
            self._start(now)
        self._now, last, self._pending = now, self._pending, pending
        if self._replaced:
            self._apply_changes()
        if holds := self._cluster.holds:
            names: Iterable[str] = (last, pending)
            if not self._since <= now < self._until:
                self._since, self._until, names = -inf, inf, holds
            for name in names:
                self._review_hold(name)
        self._is_whole = True

    def accounts(self, *, without_draining: bool = False) -> dict[str, Account]:
        """Return the account of each ClusterQueue."""
        if not (without_draining and self.draining):
            return self._quota.accounts(self._cluster)
        if self._lasting_quota is None:
            quota = self._quota.copy()
            for admission in map(self.admissions.__getitem__, self.draining):
                quota.charge(admission.cluster_queue, admission.usage, -1)
            self._lasting_quota = quota
        return self._lasting_quota.accounts(self._cluster)

    def groups(self, lookup: Lookup[K, E]) -> Groups[K, E]:
        """Return the entities by the lookup's keys. They are grouped when first asked for, and then kept."""
        groups = self._groups.get(lookup)
        if groups is None:
            groups = {}
            for kind in lookup.kinds:
                lookup.add(groups, self._counted(kind))
            # Pods may name any node label as a topology key, and each has a lookup.
            if len(self._groups) >= _MOST_LOOKUPS:
                self._groups.clear()
            self._groups[lookup] = groups
        return groups

    def _counted(self, kind: Any) -> Iterable[Any]:
        if kind is Workload:
            return map(self._cluster.workloads.__getitem__, self.admissions)
        return (self.holds if kind is Hold else entities_of(self._cluster, kind)).values()

    def _apply_changes(self) -> None:
        # Holds and claims depend on workloads, so they come after all of those.
        named = [name for kind, name in self._replaced if kind is Workload or kind is Hold]
        for (kind, name), before in self._replaced.items():
            if kind is Workload:
                self._set_draining(name, False)
            if kind is not Hold:
                self._count(before, -1)
                self._count(entities_of(self._cluster, kind).get(name), 1)
        self._replaced.clear()
        for name in named:
            self._review_hold(name)
            self._review_victim(name)

    def _count(self, entity: Entity | None, sign: int) -> None:
        """Add an entity to the totals if `sign` is 1, and take it out if it is -1."""
        if entity is None:
            return
        if isinstance(entity, Workload):
            if entity.admission is None:
                return
            self._count_workload(entity, entity.admission, sign)
        elif isinstance(entity, Hold):
            self._count_hold(entity, sign)
        elif isinstance(entity, Occupant):
            (add_uses if sign > 0 else remove_uses)(self.uses, entity)
        elif isinstance(entity, Node):
            self.partitions.node_changed(entity)
            self.alike_nodes.node_changed(entity)
        elif not isinstance(entity, Slice | ResourceQuota | DisruptionBudget):
            self.passed_requests.clear()
            self.passed_queues.clear()
            if isinstance(entity, ClusterQueue | Cohort):
                self._quota.queues_changed()
                self._lasting_quota = None
        for lookup, groups in self._groups.items():
            if isinstance(entity, lookup.kinds):
                if sign > 0:
                    lookup.add(groups, (entity,))
                else:
                    lookup.remove(groups, entity)

    def _count_workload(self, workload: Workload, admission: Admission, sign: int) -> None:
        self._charge(admission, sign)
        if sign > 0:
            add_uses(self.uses, workload)
            self.admissions[workload.name] = admission
            if admission.phase is not _RUNNING:
                self.leaving.add(workload.name)
        else:
            remove_uses(self.uses, workload)
            del self.admissions[workload.name]
            self.leaving.discard(workload.name)

    def _count_hold(self, hold: Hold, sign: int) -> None:
        self._charge(hold.outcome.placement, sign)
        (add_uses if sign > 0 else remove_uses)(self.uses, hold)
        for placed in hold.outcome.placement.pod_sets:
            for plan in placed.slices:
                self.held_slices[plan.name] += sign
                if not self.held_slices[plan.name]:
                    del self.held_slices[plan.name]
        for victim in hold.outcome.victims if isinstance(hold.outcome, Preempt) else ():
            uids = self._claimed_uids.setdefault(victim.workload, [])
            (uids.append if sign > 0 else uids.remove)(victim.uid)
            if not uids:
                del self._claimed_uids[victim.workload]
            self._review_victim(victim.workload)

    def _charge(self, taken: Admission | Placement, sign: int) -> None:
        self._quota.charge(taken.cluster_queue, taken.usage, sign)
        if self._lasting_quota:
            self._lasting_quota.charge(taken.cluster_queue, taken.usage, sign)

    def _review_hold(self, name: str) -> None:
        """Count the hold of this name if it is in force, and otherwise not."""
        hold = self._cluster.holds.get(name)
        if hold and hold.expires_at <= self._now:
            self._since, hold = max(self._since, hold.expires_at), None
        elif hold:
            self._until = min(self._until, hold.expires_at)
        if name == self._pending or name in self.admissions:
            hold = None
        if hold is not self.holds.get(name):
            self._count(self.holds.pop(name, None), -1)
            if hold:
                self.holds[name] = hold
                self._count(hold, 1)

    def _review_victim(self, name: str) -> None:
        """Work out whether the workload of this name is claimed or draining."""
        uids, named = self._claimed_uids.get(name), self._cluster.workloads.get(name)
        # A later workload of the same name is not the victim.
        if uids and (named is None or "" in uids or named.uid in uids):
            self.claimed.add(name)
        else:
            self.claimed.discard(name)
        is_draining = name in self.leaving and self.admissions[name].phase is Phase.DRAINING
        self._set_draining(name, is_draining and name not in self.claimed)

    def _set_draining(self, name: str, is_draining: bool) -> None:
        if is_draining != (name in self.draining):
            (self.draining.add if is_draining else self.draining.remove)(name)
            if self._lasting_quota:
                admission = self.admissions[name]
                self._lasting_quota.charge(admission.cluster_queue, admission.usage, -1 if is_draining else 1)


_TOTALS = WeakKeyDictionary[Cluster, Totals]()


def totals_of(cluster: Cluster, now: int, pending: str) -> Totals:
    """Return the cluster's totals, up to date. They are right until it changes, or this is called again."""
    totals = _TOTALS.get(cluster)
    if totals is None:
        totals = _TOTALS[cluster] = Totals(cluster)
    totals.update(now, pending)
    return totals
