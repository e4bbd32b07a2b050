"""Room that is free but kept: for missing pods, for backfill reservations, and for planned gangs' rules."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol, Self

from slicewright.audit import violations
from slicewright.core.cycle.backfill import Reservations
from slicewright.core.cycle.missing_pods import MissingPods, missing_pods
from slicewright.core.cycle.planned_gangs import PlannedGang
from slicewright.core.cycle.trials import Trials
from slicewright.core.decide.requests import request_of
from slicewright.core.whatif.changes import placement_of, temporarily_applied, variant, victim_names
from slicewright.core.whatif.pod_rules import infos_of, need_other_pods
from slicewright.model import Change, Decision, Method, Preempt, Proof, Wait, WaitReason, Workload


class KeptRoom(Protocol):
    """Free room that is kept for one workload, its `owner`. It is a value, so it can be part of a key."""

    @property
    def owner(self) -> Workload: ...

    def after(self, trials: Trials, workload: Workload, decision: Decision, is_detour: bool) -> Self | None:
        """Return the room once the decision is carried out, or None if that takes it from its owner."""

    def detour(self, trials: Trials) -> Sequence[Change]:
        """Return changes under which a decision avoids the room."""

    def refusal(self, workload: Workload, now: int) -> tuple[str, WaitReason]:
        """Return the message and the reason for a workload that waits because of this room."""


class _Refusal(NamedTuple):
    room: KeptRoom
    is_proved: bool
    warnings: tuple[str, ...]


class KeptRoomTracker:
    """All the room that is kept during one cycle. It is computed only when a workload is about to start."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self.reservations = Reservations(trials)
        self._missing: dict[str, MissingPods] = {}
        self._last_allowed: tuple[str, list[KeptRoom]] = "", []
        """The last workload that was allowed to start, and what is left of the rooms if it does."""
        self._planned = {
            name: PlannedGang(hold.workload, hold.outcome.placement)
            for name, hold in trials.index.holds.needing_other_pods.items()
        }

    def known_refusal(self, workload: Workload) -> Decision | None:
        """Return a wait if the same room has refused the same request in this state of the cluster."""
        facts = self._trials.index.memo.facts()
        # The rooms are worked out only for a request that is known to start but for them.
        if self._trials.key("refused") not in facts or (key := self._key(workload)) not in facts:
            return None
        refusal = facts.get((key, self._rooms_key(workload, self._rooms(workload))))
        return refusal and self._wait(workload, refusal)

    def enforce(self, workload: Workload, decision: Decision) -> Decision:
        """Return `decision` if it leaves all kept room alone, or else another placement or a wait."""
        if decision.proof.method is Method.HOLD or placement_of(decision) is None:
            return decision
        if rooms := self._rooms(workload):
            decision = self._around(rooms, workload, decision)
        placement, victims = placement_of(decision), victim_names(decision)
        if placement and victims and need_other_pods(infos_of(workload.pod_sets)):
            planned = PlannedGang(workload, placement)
            if why := planned.why_in_vain(self._trials, victims):
                return _wait(workload, *why, False, decision.warnings)
            self._planned[workload.name] = planned
        return decision

    def _rooms(self, workload: Workload) -> list[KeptRoom]:
        trials, (name, left) = self._trials, self._last_allowed
        if left and trials.has_started(name):
            self._missing.update((room.owner.name, room) for room in left if isinstance(room, MissingPods))
            self.reservations.update(left)
        self._last_allowed = "", []
        missing = missing_pods(
            trials.scheduler, trials.now, trials.decide, workload.priority, self._missing.values()
        )
        self._missing.update((room.owner.name, room) for room in missing)
        return [*missing, *self.reservations.made(), *self._planned.values()]

    def _around(self, rooms: list[KeptRoom], workload: Workload, decision: Decision) -> Decision:
        """Return the first decision that every room allows, avoiding more of them each time, or a wait."""
        trials, warnings = self._trials, decision.warnings
        avoided, first, is_proved = set[KeptRoom](), None, False
        while True:
            left: list[KeptRoom] = []
            for room in rooms:
                if (after := room.after(trials, workload, decision, room in avoided)) is None:
                    break
                left.append(after)
            else:
                self._last_allowed = workload.name, left
                return decision
            first = first or room
            if room in avoided:
                break
            # Sparing what a planned gang counts rules out much, so that is done only for one that objects.
            is_planned = isinstance(room, PlannedGang)
            avoided.update(
                [room] if is_planned else (each for each in rooms if not isinstance(each, PlannedGang))
            )
            changes = [change for each in rooms if each in avoided for change in each.detour(trials)]
            with temporarily_applied(trials.scheduler, changes):
                decision = trials.decide(variant(workload, f"around {len(avoided)}"), trials.now)
            if placement_of(decision) is None:
                # Under affinity or spread, where the placeholders happen to be can tie a workload down.
                is_proved = decision.proof.is_finished and not need_other_pods(infos_of(workload.pod_sets))
                is_proved &= not any(isinstance(each, PlannedGang) for each in avoided)
                break
            if not self._holds_without_detour(workload, decision):
                break
        refusal = _Refusal(first, is_proved, warnings)
        if decision.proof.is_finished and (key := self._key(workload)):
            for each in (trials.key("refused"), key, (key, self._rooms_key(workload, rooms))):
                trials.index.memo.add(each, refusal)
        return self._wait(workload, refusal)

    def _holds_without_detour(self, workload: Workload, decision: Decision) -> bool:
        # A detour makes the cluster look fuller, which can justify victims that the workload may not really
        # evict, or satisfy its affinity or spread. So audit it against the cluster as it is.
        scheduler, now = self._trials.scheduler, self._trials.now
        is_doubtful = isinstance(decision.outcome, Preempt) or need_other_pods(infos_of(workload.pod_sets))
        return not (is_doubtful and violations(scheduler.cluster, scheduler.policy, workload, decision, now))

    def _key(self, workload: Workload) -> Hashable | None:
        request = request_of(self._trials.index, workload)
        # An owner's rules may select labels that no running pod's do, and the request leaves those out.
        return request and self._trials.key("refused", request, workload.pod_sets, workload.warnings)

    def _rooms_key(self, workload: Workload, rooms: Sequence[KeptRoom]) -> Hashable:
        return *rooms, self.reservations.outlasted_by(workload)

    def _wait(self, workload: Workload, refusal: _Refusal) -> Decision:
        message, reason = refusal.room.refusal(workload, self._trials.now)
        return _wait(workload, message, reason, refusal.is_proved, refusal.warnings)


def _wait(
    workload: Workload, message: str, reason: WaitReason, is_proved: bool, warnings: tuple[str, ...]
) -> Decision:
    wait = Wait(message, (reason,), (reason.subject,))
    return Decision(workload.name, wait, Proof(is_proved), warnings).leaving_out(workload.unevaluated)
