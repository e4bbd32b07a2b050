"""The scheduling loop, which the leader runs."""

import asyncio
import logging
import time

from msgspec.structs import replace

from slicewright.controller import own_annotations
from slicewright.controller.actuators.hold_annotations import HoldAnnotation, latest_hold, recorded_texts
from slicewright.controller.actuators.launch import Launch, LeaderContext
from slicewright.controller.actuators.replacement_pods import place_replacements
from slicewright.controller.actuators.wait_status import WaitStatus
from slicewright.controller.cache.gang_state import GangState
from slicewright.controller.kinds import SLICE
from slicewright.kube.objects import annotations_of
from slicewright.model import AuditError, Fit, Hold, InputError, Preempt, SlicewrightError, Wait
from slicewright.runtime import AbortedError
from slicewright.runtime.engine import MAX_TTL_SECONDS

log = logging.getLogger(__name__)

# Time alone can change an answer, as when a possible victim has run for minRunSeconds.
_RESYNC_SECONDS = 5.0
_HOUSEKEEPING_SECONDS = 0.25


class SchedulingLoop:
    """The loop of one term of leadership.

    It resumes recorded plans, then decides for gangs in queue order.
    """

    def __init__(self, context: LeaderContext, cycle_lock: asyncio.Lock) -> None:
        """Watch events wait while `cycle_lock` is held, so that none lets a gang jump the queue."""
        self.context = context
        self.launches: dict[str, Launch] = {}
        """The plans that are being carried out, by gang name."""
        self.told_to_wait: set[str] = set()
        """The gangs that the last cycle told to wait."""
        self._cache, self._engine, self._cycle_lock = context.cache, context.cache.engine, cycle_lock
        self._wait_status = WaitStatus(context.writer)
        self._resumed: set[str] = set()
        rules = context.cache.rules
        steps = rules.drain_seconds + rules.activation_seconds + rules.gang_seconds + rules.bind_seconds
        self._ttl = min(steps, MAX_TTL_SECONDS)

    def recover(self) -> None:
        """Continue the stops and the plans that earlier leaders recorded in annotations."""
        cache = self._cache
        cache.refresh(*cache.states.values())
        for state in list(cache.states.values()):
            self.context.evictor.finish_interrupted(state)
            if not state.stopping and (texts := recorded_texts(state.gang, cache.signer)):
                self._adopt(state, latest_hold(state.gang, texts))
        cache.refresh()

    async def run_cycles(self) -> None:
        """Run a cycle after each change, and every few seconds. Cycles take at most half of the time."""
        cache, seen = self._cache, -1
        while True:
            await cache.signal.until(lambda: cache.changes != seen, _RESYNC_SECONDS)  # noqa: B023
            began = time.monotonic()
            async with self._cycle_lock:
                seen = cache.changes
                await self._cycle()
            cache.signal.notify()
            await asyncio.sleep(time.monotonic() - began)

    async def run_housekeeping(self) -> None:
        """Restart gangs on failed Slices, retire unused Slices and publish why gangs wait, for ever."""
        while True:
            self._cache.refresh()
            self._restart_gangs_on_broken_slices()
            self.context.reconciler.reconcile_unused()
            for state in self._cache.states.values():
                if state.gang.ours:
                    self._wait_status.publish(state)
                self._clear_stale_suspension(state)
            await asyncio.sleep(_HOUSEKEEPING_SECONDS)

    def _adopt(self, state: GangState, hold: Hold | None) -> None:
        """Resume a recorded plan if it is still usable.

        Otherwise roll back a half-bound gang, or erase it.
        """
        gang = state.gang
        if hold is not None and (gang.started or hold.expires_at > self._engine.clock()):
            hold = self._without_restarted_victims(hold)
            log.info("carrying on with the plan of %s", state.name)
            self._launch(state, hold)
            if not gang.started:
                self._engine.apply([hold])
        elif gang.started and gang.waiting:
            self.context.evictor.restart(state, "RolledBack", "it was bound in part, and its plan is lost")
            self.context.metrics.plans.labels("rolled_back").inc()
        else:
            self.context.writer.spawn(HoldAnnotation(self.context.writer, self._cache.signer).erase(gang))

    def _without_restarted_victims(self, hold: Hold) -> Hold:
        """Return the hold without the victims that have stopped or restarted since it was decided."""
        if not isinstance(hold.outcome, Preempt):
            return hold
        workloads, decided_at = self._engine.cluster.workloads, hold.expires_at - self._ttl
        victims = tuple(
            victim
            for victim in hold.outcome.victims
            if (known := workloads.get(victim.workload)) and known.admission
            if known.admission.reserved_at <= decided_at
        )
        return replace(hold, outcome=replace(hold.outcome, victims=victims))

    async def _cycle(self) -> None:
        """Place the replacement pods of running gangs, then try to admit each pending gang."""
        states, told_to_wait = self._cache.states, set()
        for state in [state for state in states.values() if state.has_replacement_pods]:
            try:
                await place_replacements(self.context, state)
            except SlicewrightError as error:
                state.reason = str(error)
        pending = [states[each.name] for each in self._engine.scheduler.pending() if each.name in states]
        # Gangs that Kueue has admitted go first, as they hold their quota already.
        for waiting in sorted(pending, key=lambda state: state.gang.kueue_admission is None):
            if states.get(waiting.name) is waiting and self._is_waiting(waiting):
                if reason := await self._admit(waiting):
                    waiting.reason = reason
                    told_to_wait.add(waiting.name)
                await asyncio.sleep(0)
        self.told_to_wait = told_to_wait

    def _is_waiting(self, state: GangState) -> bool:
        known = self._engine.cluster.workloads.get(state.name)
        return known is not None and known.admission is None and state.name not in self.launches

    async def _admit(self, state: GangState) -> str:
        """Launch the gang and return "", or return why it waits."""
        if state.uses_slices and SLICE not in self._cache.informers.versions:
            return f"it asks for a dynamic slice, and this cluster has no {SLICE} resource"
        spared: list[GangState] = []
        try:
            return await self._reserve(state, spared)
        except AbortedError:
            return "the cluster keeps changing under the search"
        except InputError as error:
            return f"it is invalid: {str(error).removeprefix(f'{state.name}: ')}"
        except Exception as error:
            log.exception("no decision for %s; please report this", state.name)
            self.context.metrics.problems.labels(
                "audit" if isinstance(error, AuditError) else "internal"
            ).inc()
            state.avoid((), time.monotonic())
            state.retry_at = time.monotonic() + state.backoff
            self._cache.mark_dirty(state)
            return "an internal error, which is in Slicewright's log"
        finally:
            if state.name not in self.launches:
                self._engine.release(state.name)
            for each in spared:
                each.spared_until = 0.0
            self._cache.sync_gangs(each.name for each in spared)

    async def _reserve(self, state: GangState, spared: list[GangState]) -> str:
        """Reserve room for the gang and launch it, or return why it waits.

        If the victims exceed a disruption budget, the most costly is added to `spared` and the search is
        repeated.
        """
        engine = self._engine
        while self._is_waiting(state):
            reservation = await engine.reserve(engine.cluster.workloads[state.name], ttl=self._ttl)
            outcome = reservation.decision.outcome
            if not isinstance(outcome, Fit | Preempt):
                note = "; disruption budgets forbid the victims that would do" if spared else ""
                return outcome.message + note if isinstance(outcome, Wait) else outcome.message
            if isinstance(outcome, Preempt) and (refusal := self._cache.why_cannot_preempt(state)):
                return refusal
            over = self.context.evictor.over_budget(outcome.victims) if isinstance(outcome, Preempt) else []
            if not over:
                if state.gang.can_be_planned:
                    self._launch(state, engine.cluster.holds[state.name])
                break
            engine.release(state.name)
            over[-1].spared_until = float("inf")
            spared.append(over[-1])
            self._cache.sync_gangs([over[-1].name])
        return ""

    def _launch(self, state: GangState, hold: Hold) -> None:
        state.reason = ""
        self.launches[state.name] = launch = Launch(self.context, state, hold)

        async def run() -> None:
            try:
                await launch.run()
            finally:
                del self.launches[state.name]

        self.context.writer.spawn(run())

    def _restart_gangs_on_broken_slices(self) -> None:
        slices = self._cache.slices
        for found in self.context.reconciler.broken():
            if (
                (state := slices.user_of(found))
                and state.is_running
                and state.gang.ours
                and state.hold is None
            ):
                state.avoid(slices.hosts(found.partition_ids), time.monotonic())
                self.context.metrics.problems.labels("slice_failed").inc()
                self.context.evictor.restart(
                    state, "SliceFailed", f"Slice {found.name} has failed, or was deleted"
                )

    def _clear_stale_suspension(self, state: GangState) -> None:
        """Remove our annotation from an owner that someone else has resumed.

        If they suspend it again later, we must not resume it.
        """
        owner = state.gang.owner
        if owner is None or state.gang.suspended or own_annotations.SUSPENDED not in annotations_of(owner):
            self._resumed.discard(state.name)
        elif state.name not in self._resumed and not state.stopping:
            self._resumed.add(state.name)
            self.context.writer.spawn(
                self.context.writer.annotate(owner, own_annotations.removal_patch(own_annotations.SUSPENDED))
            )
