"""One term of leadership: takes over the recorded plans, then decides for waiting gangs in queue order."""

import asyncio
import logging
import time

from msgspec.structs import replace

from slicewright.controller import own_annotations
from slicewright.controller.actuators.hold_annotations import Record, latest_hold, recorded_texts
from slicewright.controller.actuators.launch import Crew, Launch
from slicewright.controller.actuators.replacement_pods import mend
from slicewright.controller.actuators.wait_status import Notices
from slicewright.controller.cache.gang_state import Track
from slicewright.controller.kinds import SLICE
from slicewright.kube.objects import annotations_of
from slicewright.model import AuditError, Fit, Hold, InputError, Preempt, SlicewrightError, Wait
from slicewright.runtime import AbortedError
from slicewright.runtime.engine import MAX_TTL_SECONDS

log = logging.getLogger(__name__)

# Time alone can change an answer, as when a victim outgrows minRunSeconds.
_RETHINK_SECONDS = 5.0
_CHORE_SECONDS = 0.25


class Leader:
    def __init__(self, crew: Crew, thinking: asyncio.Lock) -> None:
        """While `thinking` is held, the watches' changes wait, so that none lets a gang jump the queue."""
        self.crew = crew
        self.launches: dict[str, Launch] = {}
        self.verdicts: set[str] = set()
        """Gangs that the last cycle told to wait."""
        self._roster, self._engine, self._thinking = crew.roster, crew.roster.engine, thinking
        self._notices = Notices(crew.writer)
        self._resumed: set[str] = set()
        rules = crew.roster.rules
        steps = rules.drain_seconds + rules.activation_seconds + rules.gang_seconds + rules.bind_seconds
        self._ttl = min(steps, MAX_TTL_SECONDS)

    def take_over(self) -> None:
        roster = self._roster
        roster.refresh(*roster.tracks.values())
        for track in list(roster.tracks.values()):
            self.crew.stopper.finish_interrupted(track)
            if not track.stopping and (texts := recorded_texts(track.gang, roster.signer)):
                self._adopt(track, latest_hold(track.gang, texts))
        roster.refresh()

    async def decide(self) -> None:
        roster, seen = self._roster, -1
        while True:
            await roster.pulse.until(lambda: roster.changes != seen, _RETHINK_SECONDS)  # noqa: B023
            began = time.monotonic()
            async with self._thinking:
                seen = roster.changes
                await self._cycle()
            roster.pulse.beat()
            await asyncio.sleep(time.monotonic() - began)

    async def do_chores(self) -> None:
        while True:
            self._roster.refresh()
            self._restart_gangs_on_broken_slices()
            self.crew.keeper.tend()
            for track in self._roster.tracks.values():
                if track.gang.ours:
                    self._notices.post(track)
                self._clear_stale_mark(track)
            await asyncio.sleep(_CHORE_SECONDS)

    def _adopt(self, track: Track, hold: Hold | None) -> None:
        gang = track.gang
        if hold is not None and (gang.started or hold.expires_at > self._engine.clock()):
            hold = self._without_restarted_victims(hold)
            log.info("carrying on with the plan of %s", track.name)
            self._launch(track, hold)
            if not gang.started:
                self._engine.apply([hold])
        elif gang.started and gang.waiting:
            self.crew.stopper.restart(track, "RolledBack", "it was bound in part, and its plan is lost")
            self.crew.metrics.plans.labels("rolled_back").inc()
        else:
            self.crew.writer.spawn(Record(self.crew.writer, self._roster.signer).erase(gang))

    def _without_restarted_victims(self, hold: Hold) -> Hold:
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
        tracks, verdicts = self._roster.tracks, set()
        for track in [track for track in tracks.values() if track.is_short_of_pods]:
            try:
                await mend(self.crew, track)
            except SlicewrightError as error:
                track.reason = str(error)
        pending = [tracks[each.name] for each in self._engine.scheduler.pending() if each.name in tracks]
        # Those that Kueue has admitted go first, as their quota is theirs already.
        for waiting in sorted(pending, key=lambda track: track.gang.granted is None):
            if tracks.get(waiting.name) is waiting and self._is_waiting(waiting):
                if reason := await self._admit(waiting):
                    waiting.reason = reason
                    verdicts.add(waiting.name)
                await asyncio.sleep(0)
        self.verdicts = verdicts

    def _is_waiting(self, track: Track) -> bool:
        known = self._engine.cluster.workloads.get(track.name)
        return known is not None and known.admission is None and track.name not in self.launches

    async def _admit(self, track: Track) -> str:
        """Launch the gang, or tell why it waits."""
        if track.uses_slices and SLICE not in self._roster.mirror.versions:
            return f"it asks for a dynamic slice, and this cluster has no {SLICE} resource"
        spared: list[Track] = []
        try:
            return await self._reserve(track, spared)
        except AbortedError:
            return "the cluster keeps changing under the search"
        except InputError as error:
            return f"it is invalid: {str(error).removeprefix(f'{track.name}: ')}"
        except Exception as error:
            log.exception("no decision for %s; please report this", track.name)
            self.crew.metrics.problems.labels("audit" if isinstance(error, AuditError) else "internal").inc()
            track.avoid((), time.monotonic())
            track.retry_at = time.monotonic() + track.backoff
            self._roster.touch(track)
            return "an internal error, which is in Slicewright's log"
        finally:
            if track.name not in self.launches:
                self._engine.release(track.name)
            for each in spared:
                each.spared_until = 0.0
            self._roster.show(each.name for each in spared)

    async def _reserve(self, track: Track, spared: list[Track]) -> str:
        """Victims that share a disruption budget are spared, dearest first, until the rest fit within it."""
        engine = self._engine
        while self._is_waiting(track):
            reservation = await engine.reserve(engine.cluster.workloads[track.name], ttl=self._ttl)
            outcome = reservation.decision.outcome
            if not isinstance(outcome, Fit | Preempt):
                note = "; disruption budgets forbid the victims that would do" if spared else ""
                return outcome.message + note if isinstance(outcome, Wait) else outcome.message
            if isinstance(outcome, Preempt) and (bar := self._roster.preemption_bar(track)):
                return bar
            over = self.crew.stopper.over_budget(outcome.victims) if isinstance(outcome, Preempt) else []
            if not over:
                if track.gang.can_be_planned:
                    self._launch(track, engine.cluster.holds[track.name])
                break
            engine.release(track.name)
            over[-1].spared_until = float("inf")
            spared.append(over[-1])
            self._roster.show([over[-1].name])
        return ""

    def _launch(self, track: Track, hold: Hold) -> None:
        track.reason = ""
        self.launches[track.name] = launch = Launch(self.crew, track, hold)

        async def run() -> None:
            try:
                await launch.run()
            finally:
                del self.launches[track.name]

        self.crew.writer.spawn(run())

    def _restart_gangs_on_broken_slices(self) -> None:
        slices = self._roster.slices
        for found in self.crew.keeper.broken():
            if (
                (track := slices.user_of(found))
                and track.is_running
                and track.gang.ours
                and track.hold is None
            ):
                track.avoid(slices.hosts(found.partition_ids), time.monotonic())
                self.crew.metrics.problems.labels("slice_failed").inc()
                self.crew.stopper.restart(
                    track, "SliceFailed", f"Slice {found.name} has failed, or was deleted"
                )

    def _clear_stale_mark(self, track: Track) -> None:
        """Once someone else has resumed an owner, their next suspension of it is not ours to undo."""
        owner = track.gang.owner
        if owner is None or track.gang.suspended or own_annotations.SUSPENDED not in annotations_of(owner):
            self._resumed.discard(track.name)
        elif track.name not in self._resumed and not track.stopping:
            self._resumed.add(track.name)
            self.crew.writer.spawn(
                self.crew.writer.annotate(owner, own_annotations.erased(own_annotations.SUSPENDED))
            )
