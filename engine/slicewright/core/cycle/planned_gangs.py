"""Keeps the affinity and spread of planned gangs true until they start, so that nobody is evicted in vain.

A hold keeps its nodes from others. But affinity and spread also depend on pods elsewhere, which a later
decision could evict or add, and which may be leaving already.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.core.cycle.kept_room import KeptRoomTracker
from slicewright.core.whatif.changes import (
    Decide,
    SchedulerProtocol,
    placement_of,
    removal_changes,
    temporarily_applied,
    variant,
    victim_names,
)
from slicewright.core.whatif.node_usage import holds_in_force
from slicewright.core.whatif.pod_rules import infos_of, need_other_pods, selects
from slicewright.model import (
    Decision,
    Drop,
    Fit,
    Hold,
    Method,
    Phase,
    Placement,
    Proof,
    Wait,
    WaitCode,
    WaitReason,
    Workload,
)


class PlannedGangs:
    """The gangs with affinity or spread that have a hold, or that got victims earlier in this cycle."""

    def __init__(self, scheduler: SchedulerProtocol, now: int, decide: Decide) -> None:
        self._scheduler, self._cluster, self._now, self._decide = scheduler, scheduler.cluster, now, decide
        self._planned = {
            hold.name: (hold.workload, hold.outcome.placement)
            for hold in holds_in_force(self._cluster, now)
            if need_other_pods(infos_of(hold.workload.pod_sets))
        }

    def enforce(self, workload: Workload, decision: Decision, kept_room: KeptRoomTracker | None) -> Decision:
        """Return `decision` if all planned gangs can start after it, or else other victims or a wait."""
        if decision.proof.method is Method.HOLD or placement_of(decision) is None:
            return decision
        if gang := self._broken_by(workload, decision):
            other = self._sparing_what_it_needs(gang, workload)
            other = kept_room.enforce(workload, other) if other and kept_room else other
            if other is None or placement_of(other) is None or self._broken_by(workload, other):
                why = f"it would break the pod affinity or spread of {gang.name}, which is about to start"
                return _wait(workload, decision, why, WaitReason(WaitCode.RESERVED_FOR_EARLIER, gang.name))
            decision = other
        placement, victims = placement_of(decision), victim_names(decision)
        if placement and victims and need_other_pods(infos_of(workload.pod_sets)):
            counted = sorted(name for name in self._leaving() - {*victims} if self._counts(workload, name))
            if counted and not self._can_start(workload, placement, victims):
                why = f"its pod affinity or spread would hold only until {counted[0]} has left"
                return _wait(workload, decision, why, WaitReason(WaitCode.POD_CONSTRAINT, counted[0]))
            self._planned[workload.name] = workload, placement
        return decision

    def _broken_by(self, workload: Workload, decision: Decision) -> Workload | None:
        victims = victim_names(decision)
        for name, (gang, placement) in self._planned.items():
            known = self._cluster.workloads.get(name)
            if name == workload.name or not (name in self._cluster.holds or (known and known.admission)):
                continue
            if selects(gang, workload) or any(self._counts(gang, each) for each in victims):
                with temporarily_applied(
                    self._scheduler, self._scheduler.enact(workload, decision, self._now)
                ):
                    can_start = self._can_start(gang, placement)
                if not can_start and self._can_start(gang, placement):
                    return gang
        return None

    def _sparing_what_it_needs(self, gang: Workload, workload: Workload) -> Decision | None:
        """Return the decision if no workload that the gang's rules count may be a victim."""
        running = [each for each in self._cluster.workloads.values() if each.admission and not each.protected]
        spared = [replace(each, protected=True) for each in running if selects(gang, each)]
        with temporarily_applied(self._scheduler, spared):
            other = self._decide(variant(workload, f"beside {gang.name}"), self._now)
        if not placement_of(other) or violations(
            self._cluster, self._scheduler.policy, workload, other, self._now
        ):
            return None
        return other

    def _can_start(self, gang: Workload, placement: Placement, victims: Iterable[str] = ()) -> bool:
        """Return whether the gang could take its nodes without these victims and all who are leaving."""
        asked = replace(variant(gang, "once all have left"), cannot_preempt="it is only tried")
        gone = removal_changes(self._cluster, (self._leaving() | {*victims}) - {gang.name})
        held = Hold(asked, Fit(placement), self._now + 1)
        with temporarily_applied(self._scheduler, [*gone, Drop(Workload, gang.name), held]):
            return self._decide(asked, self._now).proof.method is Method.HOLD

    def _leaving(self) -> set[str]:
        running = {name: each.admission for name, each in self._cluster.workloads.items() if each.admission}
        claimed = {
            name for hold in holds_in_force(self._cluster, self._now) for name in victim_names(hold.decision)
        }
        return {name for name, each in running.items() if each.phase is not Phase.RUNNING or name in claimed}

    def _counts(self, gang: Workload, name: str) -> bool:
        return selects(gang, self._cluster.workloads[name])


def _wait(workload: Workload, decision: Decision, message: str, reason: WaitReason) -> Decision:
    """Return a wait that is not proved, since another placement might have done no harm."""
    wait = Wait(message, (reason,), (reason.subject,))
    return Decision(workload.name, wait, Proof(False), decision.warnings).leaving_out(workload.unevaluated)
