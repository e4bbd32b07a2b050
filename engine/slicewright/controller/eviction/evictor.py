"""Stops whole gangs: by suspending the owner where there is one that can be, and else pod by pod."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus

from slicewright.controller import own_annotations
from slicewright.controller.cache import disruption_budgets
from slicewright.controller.cache.gang_cache import Roster
from slicewright.controller.cache.gang_state import Track
from slicewright.controller.cache.gangs import Pod
from slicewright.controller.metrics import Metrics
from slicewright.kube.api import ApiError
from slicewright.kube.kinds import POD
from slicewright.kube.objects import Json, uid_of
from slicewright.kube.writer import Writer
from slicewright.model import Victim

log = logging.getLogger(__name__)

_MINUTE = 60
_ECHO_SECONDS = 10
_RETRY_SECONDS = 1


class Stopper:
    def __init__(self, roster: Roster, writer: Writer, metrics: Metrics, recent: deque[float]) -> None:
        """`recent` has the times of the last minute's preemptions, and outlives a term."""
        self._roster, self._writer, self._metrics, self._recent = roster, writer, metrics, recent

    @property
    def allowance(self) -> int:
        """How many more gangs may be preempted now."""
        while self._recent and self._recent[0] <= time.monotonic() - _MINUTE:
            self._recent.popleft()
        return self._roster.rules.evictions_per_minute - len(self._recent)

    def over_budget(self, victims: Iterable[Victim]) -> list[Track]:
        """Those that a disruption budget forbids along with the others, who have lost less."""
        tracks = self._roster.tracks
        cheapest_first = sorted(victims, key=lambda victim: (victim.tier, victim.lost_accelerator_seconds))
        gangs = [
            track.gang for each in cheapest_first if (track := tracks.get(each.workload)) and track.is_running
        ]
        namespaces = {gang.name.partition("/")[0] for gang in gangs}
        covering = [budget for name in namespaces for budget in self._roster.budgets.get(name, {}).values()]
        if not covering:
            return []
        doomed = {
            pod.uid
            for track in tracks.values()
            if not track.is_running and track.gang.ours
            for pod in track.gang.pods
        }
        refused = disruption_budgets.overdrawing(gangs, covering, self._roster.mirror[POD].values(), doomed)
        return [tracks[name] for name in refused]

    def preempt(self, track: Track, victim: Victim, preemptor: Track) -> None:
        self._recent.append(time.monotonic())
        subject, beneficiary = track.gang.subject, preemptor.gang.subject

        def announce() -> None:
            lost = victim.lost_accelerator_seconds
            cost = f"({victim.reason.value}); {lost} accelerator-seconds of work are lost"
            log.info("preempted %s for %s %s", track.name, preemptor.name, cost)
            self._writer.tell(subject, "Preempted", f"Preempted for {preemptor.name} {cost}", warning=True)
            self._writer.tell(beneficiary, "Preempting", f"Preempted {track.name} {cost}")
            self._metrics.preemptions.labels(victim.reason.value).inc()
            self._metrics.lost.inc(lost)

        self._start(track, f"preempted for {preemptor.name}", announce, by_eviction=True)

    def restart(self, track: Track, reason: str, why: str) -> None:
        """Stop a gang that is of no use as it is. No budget applies: there is nothing left to disrupt."""
        subject = track.gang.subject

        def announce() -> None:
            log.warning("stopped %s: %s", track.name, why)
            self._writer.tell(subject, reason, f"Stopped, to start again whole: {why}", warning=True)

        self._start(track, why, announce, by_eviction=False)

    def finish_interrupted(self, track: Track) -> None:
        """Go on with a stop that an earlier leader began."""
        gang, signer = track.gang, self._roster.signer
        is_marked = any(
            signer.read(pod.obj, own_annotations.STOPPING) for pod in gang.bound if not pod.leaving
        )
        if gang.started and (gang.parked or is_marked):
            self._start(track, "its stop was interrupted", lambda: None, by_eviction=False)

    def _start(self, track: Track, why: str, announce: Callable[[], None], *, by_eviction: bool) -> None:
        if not track.stopping:
            track.stopping = True
            self._roster.touch(track)
            self._writer.spawn(self._stop(track, why, announce, by_eviction))

    async def _stop(self, track: Track, why: str, announce: Callable[[], None], by_eviction: bool) -> None:
        try:
            if await self._suspend(track, why):
                announce()
                # An owner that is slow, or that someone resumes at once, does not get to keep the nodes.
                await self._roster.pulse.until(
                    lambda: not _staying(track) or not track.gang.suspended, self._roster.rules.gang_seconds
                )
                by_eviction = False
            elif await self._remove_first(track, why, by_eviction):
                announce()
            else:
                track.spared_until = time.monotonic() + _MINUTE
                return
            await self._remove_rest(track, by_eviction)
        finally:
            track.stopping = False
            self._roster.refresh(track)

    async def _suspend(self, track: Track, why: str) -> bool:
        gang, owner = track.gang, track.gang.owner
        if owner is None or not gang.suspendable or gang.suspended:
            return gang.suspended
        mark = self._roster.signer.signed(owner, own_annotations.SUSPENDED, own_annotations.note(why=why))
        while True:
            try:
                reply = await self._writer.annotate(owner, mark, {"suspend": True})
                break
            except ApiError as error:
                if 0 < error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                    log.warning("%s cannot be suspended, so its pods are removed: %s", track.name, error)
                    return False
                await asyncio.sleep(_RETRY_SECONDS)
        await self._roster.pulse.until(lambda: _has_caught_up(track.gang.owner, reply), _ECHO_SECONDS)
        return bool(reply["spec"].get("suspend"))  # An older CRD drops the field.

    async def _remove_first(self, track: Track, why: str, by_eviction: bool) -> bool:
        """Mark the gang, so that any leader would finish the stop, and try one pod. False if refused."""
        pods = _staying(track)
        if not pods:
            return True
        last = pods[-1].obj
        try:
            await self._writer.annotate(
                last,
                self._roster.signer.signed(last, own_annotations.STOPPING, own_annotations.note(why=why)),
            )
            if by_eviction:
                await self._writer.evict(pods[0].obj)
                await self._roster.pulse.until(partial(_have_left, track, {pods[0].uid}), _RETRY_SECONDS)
        except ApiError as error:
            log.warning("%s: %s", track.name, error)
            # With no answer, the eviction may have happened.
            if by_eviction and error.status:
                await self._writer.annotate(last, own_annotations.erased(own_annotations.STOPPING))
                return False
        return True

    async def _remove_rest(self, track: Track, by_eviction: bool) -> None:
        pulse, signer = self._roster.pulse, self._roster.signer
        while track.gang.started:
            pods = _staying(track)
            batch = [pod for pod in pods if not signer.read(pod.obj, own_annotations.STOPPING)] or pods
            await asyncio.gather(*(self._remove(pod, by_eviction) for pod in batch))
            if batch:
                await pulse.until(partial(_have_left, track, {pod.uid for pod in batch}), _RETRY_SECONDS)
            else:
                await pulse.until(lambda: not track.gang.started or _staying(track))

    async def _remove(self, pod: Pod, by_eviction: bool) -> None:
        """Once a gang has lost one pod, the others go whatever a budget says: half a gang serves nobody."""
        try:
            await (self._writer.evict if by_eviction else self._writer.delete)(pod.obj)
        except ApiError as error:
            log.warning("%s", error)
            if by_eviction:
                await self._remove(pod, by_eviction=False)


def _staying(track: Track) -> list[Pod]:
    return [pod for pod in track.gang.bound if not pod.leaving]


def _have_left(track: Track, uids: set[str]) -> bool:
    return uids.isdisjoint(pod.uid for pod in _staying(track))


def _has_caught_up(seen: Json | None, written: Json) -> bool:
    if seen is None or uid_of(seen) != uid_of(written):
        return True
    return bool(seen["metadata"].get("generation", 0) >= written["metadata"].get("generation", 0))
