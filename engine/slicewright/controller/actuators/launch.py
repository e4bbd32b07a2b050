"""Carries out one plan: record it, stop its victims, form its slices, gather its pods, and bind them all.

Every step is safe to repeat, so a new leader runs the same steps from the recorded plan.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from slicewright.controller import own_annotations
from slicewright.controller.actuators.bind_barrier import Gate, wake
from slicewright.controller.actuators.hold_annotations import Record
from slicewright.controller.actuators.slice_reconciler import Keeper
from slicewright.controller.cache.gang_cache import Roster
from slicewright.controller.cache.gang_state import Track
from slicewright.controller.cache.slices import plans_of
from slicewright.controller.eviction.evictor import Stopper
from slicewright.controller.metrics import Metrics
from slicewright.kube.api import ApiError
from slicewright.kube.writer import Writer
from slicewright.model import AuditError, Fit, Hold, Preempt, SlicePlan, Victim
from slicewright.runtime.hold_store import asks_the_same

log = logging.getLogger(__name__)

_ECHO_SECONDS = 5
_RETRY_SECONDS = 1
_PREEMPTION_BACKOFFS = 6
_CAPPED = "its victims wait their turn under the policy's evictionsPerMinute"


@dataclass(frozen=True)
class Crew:
    """The parts that work for one term of leadership."""

    roster: Roster
    writer: Writer
    stopper: Stopper
    keeper: Keeper
    metrics: Metrics


class _Abandoned(Exception):
    """Without a `problem`, the cluster or the gang merely changed, and the gang is planned again at once."""

    def __init__(self, why: str, problem: str = "", avoid: Iterable[str] = (), pause: bool = False) -> None:
        super().__init__(why)
        self.problem, self.avoid, self.pause = problem, set(avoid), pause


class Launch:
    def __init__(self, crew: Crew, track: Track, hold: Hold) -> None:
        self._crew, self._track, self._hold = crew, track, hold
        self._roster, self._rules = crew.roster, crew.roster.rules
        self._asked = track.gang.workload
        self._record = Record(crew.writer, crew.roster.signer)
        self._has_preempted = False
        self._checked_revision = -1
        self._roster.begin(track, hold)
        assert track.seating is not None
        self._seating = track.seating
        self.gate = Gate(self._seating, crew.writer, crew.roster.pulse)
        self.is_held_up = False
        """It waits for something slow, so that a filter call should not wait with it."""

    async def run(self) -> None:
        track, began = self._track, time.monotonic()
        try:
            self._roster.refresh()
            if not track.gang.started:
                await self._record.write(track.gang, self._hold)
                await self._drain()
                await self._form_slices()
                await self._gather_pods()
                await self._record.write(track.gang, self._hold)
            await self._bind()
        except _Abandoned as fault:
            await self._abandon(fault)
        except (ApiError, AuditError) as error:
            problem = "audit" if isinstance(error, AuditError) else "write_refused"
            await self._abandon(_Abandoned(str(error), problem, pause=True))
        else:
            self._announce(time.monotonic() - began)
            await self._erase_record()
        finally:
            self.gate.close(f"the plan of its gang {track.name} has ended")
            self._roster.end(track)

    async def _drain(self) -> None:
        stopper, deadline = self._crew.stopper, time.monotonic() + self._rules.drain_seconds
        while self._leavers():
            is_capped = self._untouched() and stopper.allowance <= 0
            self._hold_up(_CAPPED if is_capped else "its victims have yet to leave")
            in_time = await self._until(
                lambda: not self._leavers() or (self._untouched() and stopper.allowance > 0),
                deadline - time.monotonic(),
            )
            if not in_time:
                for track in self._leavers():
                    if not track.is_running:
                        track.spared_until = time.monotonic() + self._rules.drain_seconds
                        self._roster.touch(track)
                raise _Abandoned("its victims did not leave in time", "drain_timeout")
            self._stop_victims()

    def _stop_victims(self) -> None:
        """Nothing is awaited between the last look at the cluster and the decision to evict."""
        roster, stopper = self._roster, self._crew.stopper
        roster.refresh()
        self._check()
        if not (victims := self._untouched()):
            return
        gang = self._track.gang
        if bar := roster.preemption_bar(self._track):
            raise _Abandoned(bar)
        if gang.shortfall and not gang.parked:
            raise _Abandoned(gang.shortfall)
        if any(roster.engine.cluster.workloads[each.workload].protected for each in victims):
            raise _Abandoned("a victim may no longer be preempted")
        if stopper.over_budget(victims):
            raise _Abandoned("a disruption budget now forbids its victims")
        for victim in victims[: stopper.allowance]:
            stopper.preempt(roster.tracks[victim.workload], victim, self._track)
            self._has_preempted = True
        roster.refresh()

    async def _form_slices(self) -> None:
        keeper = self._crew.keeper
        if keeper.not_ready(self._hold):
            self._hold_up("its slices are being formed")
        if not await self._until(lambda: keeper.prepare(self._hold), self._rules.activation_seconds):
            late = keeper.not_ready(self._hold)
            raise _Abandoned(
                f"{_names(late)} did not turn Ready in time", "activation_timeout", self._hosts(late)
            )

    async def _gather_pods(self) -> None:
        track, writer = self._track, self._crew.writer
        if track.gang.parked and (owner := track.gang.owner):
            await writer.annotate(
                owner, own_annotations.erased(own_annotations.SUSPENDED), {"suspend": False}
            )
            writer.tell(owner, "Resumed", "Resumed, as it fits again")
        track.reason = track.gang.shortfall
        if not await self._until(
            lambda: not (track.gang.shortfall or track.gang.suspended), self._rules.gang_seconds
        ):
            raise _Abandoned("its pods did not all appear in time", "gang_timeout", pause=True)

    async def _bind(self) -> None:
        gate, deadline = self.gate, time.monotonic() + self._rules.bind_seconds
        gate.is_open, self._track.reason = True, ""
        self._roster.pulse.beat()
        while not self._is_bound():
            if not await self._until(self._may_release, deadline - time.monotonic()):
                if not self._is_whole():
                    raise _Abandoned("its pods did not all appear in time", "gang_timeout", pause=True)
                # If no pod at all came, the scheduler is at fault and not the nodes.
                late = [seat.node for _, seat in gate.late] if gate.has_callers or self._has_begun() else []
                why = f"the scheduler did not accept {_some(late) or 'any node'} in time"
                raise _Abandoned(why, "bind_timeout", late, pause=True)
            self._roster.refresh()
            self._check()
            if gate.all_have_arrived and self._is_whole():
                await gate.release()

    def _may_release(self) -> bool:
        for pod, seat in self.gate.late:
            wake(self._crew.writer, pod, seat)
        if self._is_bound():
            return True
        return self.gate.all_have_arrived and self._is_whole() and self._crew.keeper.prepare(self._hold)

    def _is_whole(self) -> bool:
        return not self._track.gang.shortfall or len(self._seating.of) == sum(1 for _ in self._seating)

    def _is_bound(self) -> bool:
        return self._track.gang.started and self._is_whole() and not self._seating.waiting

    def _has_begun(self) -> bool:
        return bool(self.gate.sent) or self._track.gang.started

    async def _until(self, check: Callable[[], object], seconds: float) -> bool:
        def checked() -> object:
            self._check()
            return check()

        return await self._roster.pulse.until(checked, seconds)

    def _check(self) -> None:
        """Raises if the plan can no longer be carried out."""
        gang, engine = self._track.gang, self._roster.engine
        if gang.withdrawn or not (gang.pods or gang.owner) or self._track.stopping:
            raise _Abandoned("it is no longer wanted")
        if failed := self._crew.keeper.failed(self._hold):
            raise _Abandoned(f"{_names(failed)} FAILED", "slice_failed", self._hosts(failed))
        if self._has_begun():
            lost = [
                seat.node for _, seat in self._seating.waiting if not self._roster.can_take_pods(seat.node)
            ]
            if lost:
                raise _Abandoned(f"{_some(lost)} can no longer take a pod", "node_lost")
            return
        if self._asked and gang.workload and not asks_the_same(self._asked, gang.workload):
            raise _Abandoned("it now asks for something else")
        if self._checked_revision != engine.revision:
            self._forget_what_has_gone()
            if not engine.stands(gang.name):
                raise _Abandoned("its place is no longer available")
            self._checked_revision = engine.revision

    def _forget_what_has_gone(self) -> None:
        """For good: a victim that starts again elsewhere must not be taken for one that has yet to leave."""
        engine, outcome = self._roster.engine, self._hold.outcome
        in_the_way = tuple(name for name in outcome.placement.delete_slices if name in engine.cluster.slices)
        trimmed: Fit | Preempt = Fit(replace(outcome.placement, delete_slices=in_the_way))
        if isinstance(outcome, Preempt) and (left := {track.name for track in self._leavers()}):
            victims = tuple(victim for victim in outcome.victims if victim.workload in left)
            trimmed = Preempt(
                trimmed.placement, victims, tuple(name for name in outcome.awaits if name in left)
            )
        if trimmed != outcome and self._hold.name in engine.cluster.holds:
            self._hold = self._track.hold = replace(self._hold, outcome=trimmed)
            engine.apply([self._hold])

    def _leavers(self) -> list[Track]:
        outcome, tracks = self._hold.outcome, self._roster.tracks
        names = (
            (*(each.workload for each in outcome.victims), *outcome.awaits)
            if isinstance(outcome, Preempt)
            else ()
        )
        return [tracks[name] for name in names if name in tracks and tracks[name].gang.started]

    def _untouched(self) -> list[Victim]:
        outcome, tracks = self._hold.outcome, self._roster.tracks
        victims = outcome.victims if isinstance(outcome, Preempt) else ()
        return [each for each in victims if each.workload in tracks and tracks[each.workload].is_running]

    def _hold_up(self, reason: str) -> None:
        self.is_held_up, self._track.reason = True, reason
        self._roster.pulse.beat()

    def _hosts(self, plans: list[SlicePlan]) -> list[str]:
        return [host for plan in plans for host in self._roster.slices.hosts(plan.partition_ids)]

    def _announce(self, seconds: float) -> None:
        track, crew = self._track, self._crew
        track.failures = 0
        track.avoided.clear()
        slices = [plan for _, plan in plans_of(self._hold)]
        where = _names(slices) if slices else _some([seat.node for seat in self._seating])
        log.info("started %s on %s", track.name, where)
        crew.writer.tell(track.gang.subject, "Started", f"Bound {len(self._seating.of)} pods on {where}")
        crew.metrics.plans.labels("started").inc()
        crew.metrics.start_seconds.observe(seconds)

    async def _abandon(self, fault: _Abandoned) -> None:
        track, crew, now = self._track, self._crew, time.monotonic()
        track.reason = f"its plan was given up: {fault}"
        self.gate.close(f"its gang {track.name} is planned again: {fault}")
        log.log(
            logging.WARNING if fault.problem else logging.INFO,
            "gave up the plan of %s: %s",
            track.name,
            fault,
        )
        if fault.problem:
            crew.metrics.problems.labels(fault.problem).inc()
            crew.writer.tell(track.gang.subject, "PlanFailed", f"To be planned again: {fault}", warning=True)
            track.avoid(fault.avoid, now)
            track.retry_at = now + track.backoff / 2 if fault.pause else 0.0
            if self._has_preempted:
                track.may_preempt_at = now + _PREEMPTION_BACKOFFS * track.backoff
        await self._roster.pulse.until(
            lambda: self.gate.sent.isdisjoint(pod.uid for pod in track.gang.waiting), _ECHO_SECONDS
        )
        crew.metrics.plans.labels("rolled_back" if track.is_running else "abandoned").inc()
        if track.is_running:
            crew.stopper.restart(track, "RolledBack", str(fault))
            # The record is what tells another leader of half a gang.
            await self._roster.pulse.until(lambda: all(pod.leaving for pod in track.gang.bound))
        await self._erase_record()

    async def _erase_record(self) -> None:
        for _ in range(_ECHO_SECONDS):
            with suppress(ApiError):
                return await self._record.erase(self._track.gang)
            await asyncio.sleep(_RETRY_SECONDS)
        return None


def _names(plans: list[SlicePlan]) -> str:
    return f"Slice {_some([plan.name for plan in plans])}"


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:3]) + (f" and {len(distinct) - 3} more" if distinct[3:] else "")
