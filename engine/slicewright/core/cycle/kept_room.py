"""Room that is free but kept: for the missing pods of running gangs, and for backfill reservations."""

from collections.abc import Sequence
from typing import Protocol

from slicewright.audit import violations
from slicewright.core.cycle.backfill import BackfillReservation
from slicewright.core.repair import plan_repair, replacement_pods
from slicewright.core.whatif.changes import (
    Decide,
    SchedulerProtocol,
    placement_of,
    removal_changes,
    temporarily_applied,
    variant,
    victim_names,
)
from slicewright.core.whatif.node_usage import load_of, placeholders
from slicewright.core.whatif.pod_rules import infos_of, need_other_pods, reach_other_nodes
from slicewright.model import (
    Decision,
    Fit,
    Method,
    Occupant,
    Phase,
    Preempt,
    Proof,
    Wait,
    WaitCode,
    WaitReason,
    Workload,
)


class KeptRoom(Protocol):
    """Free room that is kept for one workload, its `owner`."""

    owner: Workload

    def allows(self, workload: Workload, decision: Decision) -> bool:
        """Return whether carrying out the decision leaves the owner its room."""

    def placeholder_pods(self) -> list[Occupant]:
        """Return pods that fill the room, so that a decision avoids it."""

    def refusal(self, workload: Workload) -> tuple[str, WaitReason]:
        """Return the message and the reason for a workload that waits because of this room."""


class KeptRoomTracker:
    """All the room that is kept during one cycle. It is computed only when a workload is about to start."""

    def __init__(self, scheduler: SchedulerProtocol, now: int, decide: Decide) -> None:
        self._scheduler, self._now, self._decide = scheduler, now, decide
        self._waiting: list[tuple[str, Workload, bool]] = []
        self._reservations: dict[str, BackfillReservation] = {}
        self._missing: dict[str, MissingPods] = {}

    def note_waiting(self, queue: str, workload: Workload, is_certain: bool = True) -> None:
        """Record a waiting workload. In each queue, the first that can ever start gets a reservation.

        One that is not certain to wait is decided if its queue turns out to need a reservation.
        """
        if queue not in self._reservations:
            self._waiting.append((queue, workload, is_certain))

    def enforce(self, workload: Workload, decision: Decision) -> Decision:
        """Return `decision` if it leaves all kept room alone, or else another placement or a wait."""
        if decision.proof.method is Method.HOLD or placement_of(decision) is None:
            return decision
        kept = [*self.missing_pods(workload.priority), *self._reserved()]
        conflict = next((room for room in kept if not room.allows(workload, decision)), None)
        if conflict is None:
            return decision
        with temporarily_applied(self._scheduler, [pod for room in kept for pod in room.placeholder_pods()]):
            elsewhere = self._decide(variant(workload, "elsewhere"), self._now)
        if placement_of(elsewhere) and self._is_permitted(workload, elsewhere, kept):
            return elsewhere
        message, reason = conflict.refusal(workload)
        proved = placement_of(elsewhere) is None and elsewhere.proof.is_finished
        # Under affinity or spread, where the placeholders happen to be can tie a workload down.
        proved &= not need_other_pods(infos_of(workload.pod_sets))
        wait = Wait(message, (reason,), (conflict.owner.name,))
        return Decision(workload.name, wait, Proof(proved), decision.warnings).leaving_out(
            workload.unevaluated
        )

    def _is_permitted(self, workload: Workload, decision: Decision, kept: Sequence[KeptRoom]) -> bool:
        # The placeholders made the cluster look fuller, which can justify victims that the workload may not
        # really evict, or satisfy its affinity or spread. So audit it against the cluster without them.
        scheduler = self._scheduler
        is_doubtful = isinstance(decision.outcome, Preempt) or need_other_pods(infos_of(workload.pod_sets))
        if is_doubtful and violations(scheduler.cluster, scheduler.policy, workload, decision, self._now):
            return False
        return all(
            (room.pass_beside if isinstance(room, MissingPods) else room.allows)(workload, decision)
            for room in kept
        )

    def _reserved(self) -> list[KeptRoom]:
        """Make the reservations that are still to be computed, and return all reservations."""
        need_none = set()
        for queue, workload, is_certain in self._waiting:
            key = (queue, workload.namespace, workload.queue, workload.priority, workload.pod_sets)
            if queue in self._reservations or key in need_none:
                continue
            if not is_certain and not isinstance(outcome := self._decide(workload, self._now).outcome, Wait):
                # A workload that is like one which preempts may still lack the right to.
                if isinstance(outcome, Fit):
                    need_none.add(key)
                continue
            reservation = BackfillReservation(self._scheduler, workload, self._now, self._decide)
            if reservation.find():
                self._reservations[queue] = reservation
            else:
                need_none.add(key)
        self._waiting.clear()
        return list(self._reservations.values())

    def missing_pods(self, priority: int) -> list[KeptRoom]:
        """Return the room kept for the missing pods of running gangs with at least this priority.

        Gangs get their room in order of priority and age, each avoiding the room of those before it.
        """
        scheduler = self._scheduler
        gangs = [scheduler.cluster.workloads[name] for name in scheduler.incomplete]
        kept: list[KeptRoom] = []
        for gang in sorted(gangs, key=lambda each: (-each.priority, each.queued_at, each.name)):
            if gang.priority < priority or not gang.admission or gang.admission.phase is not Phase.RUNNING:
                continue
            if gang.name not in self._missing:
                with temporarily_applied(
                    scheduler, [pod for room in kept for pod in room.placeholder_pods()]
                ):
                    self._missing[gang.name] = MissingPods(scheduler, gang, self._now, self._decide)
            kept.append(self._missing[gang.name])
        return kept


class MissingPods:
    """The room that a running gang needs for its missing pods. It implements `KeptRoom`."""

    def __init__(self, scheduler: SchedulerProtocol, gang: Workload, now: int, decide: Decide) -> None:
        self.owner, self._scheduler, self._now, self._decide = gang, scheduler, now, decide
        self._pods = self._replacements("")
        self._load = load_of(self._pods)

    def allows(self, workload: Workload, decision: Decision) -> bool:
        placement = placement_of(decision)
        if placement is None or self.owner.name in victim_names(decision):
            return True
        is_apart = all(self._load.keys().isdisjoint(each.nodes) for each in placement.pod_sets)
        return is_apart and self.pass_beside(workload, decision)

    def pass_beside(self, workload: Workload, decision: Decision) -> bool:
        """Return whether the rules between pods leave as many replacements once `decision` is carried out."""
        scheduler, victims = self._scheduler, victim_names(decision)
        infos = infos_of([*self.owner.pod_sets, *workload.pod_sets])
        if not self._pods or self.owner.name in victims or not reach_other_nodes(infos):
            return True
        with (
            temporarily_applied(scheduler, scheduler.enact(workload, decision, self._now)),
            temporarily_applied(scheduler, removal_changes(scheduler.cluster, victims)),
        ):
            pods = self._replacements(f"beside {workload.name}")
        if len(pods) < len(self._pods):
            return False
        self._pods, self._load = pods, load_of(pods)
        return True

    def placeholder_pods(self) -> list[Occupant]:
        return placeholders(self._load, f"{self.owner.name} misses pods", self._pods)

    def refusal(self, workload: Workload) -> tuple[str, WaitReason]:
        nodes = list(self._load)
        where = nodes[0] if len(nodes) == 1 else f"{nodes[0]} and {len(nodes) - 1} more"
        reason = WaitReason(WaitCode.RESERVED_FOR_EARLIER, self.owner.name, count=len(nodes))
        return (
            f"the room on {where} is kept for the missing pods of {self.owner.name}, which is running",
            reason,
        )

    def _replacements(self, purpose: str) -> list[Occupant]:
        def decide(stand_in: Workload, now: int) -> Decision:
            return self._decide(variant(stand_in, purpose), now)

        repair = plan_repair(self._scheduler, self.owner, self._now, decide)
        return list(replacement_pods(self.owner, repair.replacements))
