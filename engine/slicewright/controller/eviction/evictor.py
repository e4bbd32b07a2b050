"""Stopping whole gangs: by suspending the owner where that is possible, and otherwise pod by pod."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus

from slicewright.controller import own_annotations
from slicewright.controller.cache import disruption_budgets
from slicewright.controller.cache.gang_cache import GangCache
from slicewright.controller.cache.gang_state import GangState
from slicewright.controller.cache.gangs import Pod
from slicewright.controller.metrics import Metrics
from slicewright.kube.api import ApiError
from slicewright.kube.kinds import POD
from slicewright.kube.objects import Json, uid_of
from slicewright.kube.writer import Writer
from slicewright.model import Victim

log = logging.getLogger(__name__)

_MINUTE = 60
_WATCH_LAG_SECONDS = 10
_RETRY_SECONDS = 1


class Evictor:
    """The component that stops gangs, either to preempt them or to restart them."""

    def __init__(self, cache: GangCache, writer: Writer, metrics: Metrics, recent: deque[float]) -> None:
        """`recent` holds the times of the last minute's preemptions. It outlives a term of leadership."""
        self._cache, self._writer, self._metrics, self._recent = cache, writer, metrics, recent

    @property
    def evictions_left(self) -> int:
        """How many more gangs may be preempted now."""
        while self._recent and self._recent[0] <= time.monotonic() - _MINUTE:
            self._recent.popleft()
        return self._cache.rules.evictions_per_minute - len(self._recent)

    def over_budget(self, victims: Iterable[Victim]) -> list[GangState]:
        """Return the victims that the disruption budgets cannot afford, taking the cheapest victims first."""
        states = self._cache.states
        cheapest_first = sorted(victims, key=lambda victim: (victim.tier, victim.lost_accelerator_seconds))
        gangs = [
            state.gang for each in cheapest_first if (state := states.get(each.workload)) and state.is_running
        ]
        namespaces = {gang.name.partition("/")[0] for gang in gangs}
        covering = [budget for name in namespaces for budget in self._cache.budgets.get(name, {}).values()]
        if not covering:
            return []
        evicted = {
            pod.uid
            for state in states.values()
            if not state.is_running and state.gang.ours
            for pod in state.gang.pods
        }
        refused = disruption_budgets.over_budget(
            gangs, covering, self._cache.informers[POD].values(), evicted
        )
        return [states[name] for name in refused]

    def preempt(self, state: GangState, victim: Victim, preemptor: GangState) -> None:
        """Start to stop a victim in the background, and count it against the rate limit."""
        self._recent.append(time.monotonic())
        subject, preemptor_subject = state.gang.subject, preemptor.gang.subject

        def report() -> None:
            lost = victim.lost_accelerator_seconds
            cost = f"({victim.reason.value}); {lost} accelerator-seconds of work are lost"
            log.info("preempted %s for %s %s", state.name, preemptor.name, cost)
            self._writer.record_event(
                subject, "Preempted", f"Preempted for {preemptor.name} {cost}", warning=True
            )
            self._writer.record_event(preemptor_subject, "Preempting", f"Preempted {state.name} {cost}")
            self._metrics.preemptions.labels(victim.reason.value).inc()
            self._metrics.lost.inc(lost)

        self._start(state, f"preempted for {preemptor.name}", report, by_eviction=True)

    def restart(self, state: GangState, reason: str, why: str) -> None:
        """Stop a gang that cannot work as it is.

        No disruption budget applies, as nothing is left to disrupt.
        """
        subject = state.gang.subject

        def report() -> None:
            log.warning("stopped %s: %s", state.name, why)
            self._writer.record_event(subject, reason, f"Stopped, to start again whole: {why}", warning=True)

        self._start(state, why, report, by_eviction=False)

    def finish_interrupted(self, state: GangState) -> None:
        """Continue a stop that an earlier leader began."""
        gang, signer = state.gang, self._cache.signer
        is_annotated = any(
            signer.read(pod.obj, own_annotations.STOPPING) for pod in gang.bound if not pod.terminating
        )
        if gang.started and (gang.suspended_by_us or is_annotated):
            self._start(state, "its stop was interrupted", lambda: None, by_eviction=False)

    def _start(self, state: GangState, why: str, report: Callable[[], None], *, by_eviction: bool) -> None:
        if not state.stopping:
            state.stopping = True
            self._cache.mark_dirty(state)
            self._writer.spawn(self._stop(state, why, report, by_eviction))

    async def _stop(self, state: GangState, why: str, report: Callable[[], None], by_eviction: bool) -> None:
        try:
            if await self._suspend(state, why):
                report()
                # If the owner is slow, or someone resumes it at once, its pods are deleted below.
                await self._cache.signal.until(
                    lambda: not _running_pods(state) or not state.gang.suspended,
                    self._cache.rules.gang_seconds,
                )
                by_eviction = False
            elif await self._remove_first(state, why, by_eviction):
                report()
            else:
                state.spared_until = time.monotonic() + _MINUTE
                return
            await self._remove_rest(state, by_eviction)
        finally:
            state.stopping = False
            self._cache.refresh(state)

    async def _suspend(self, state: GangState, why: str) -> bool:
        """Suspend the gang's owner if possible, and return whether it is suspended."""
        gang, owner = state.gang, state.gang.owner
        if owner is None or not gang.suspendable or gang.suspended:
            return gang.suspended
        annotations = self._cache.signer.signed(
            owner, own_annotations.SUSPENDED, own_annotations.json_value(why=why)
        )
        while True:
            try:
                reply = await self._writer.annotate(owner, annotations, {"suspend": True})
                break
            except ApiError as error:
                if 0 < error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                    log.warning("%s cannot be suspended, so its pods are removed: %s", state.name, error)
                    return False
                await asyncio.sleep(_RETRY_SECONDS)
        await self._cache.signal.until(lambda: _has_caught_up(state.gang.owner, reply), _WATCH_LAG_SECONDS)
        return bool(reply["spec"].get("suspend"))  # An older CRD drops the field.

    async def _remove_first(self, state: GangState, why: str, by_eviction: bool) -> bool:
        """Annotate the gang so that any leader would finish the stop, then try to evict one pod.

        Return False if the eviction is refused.
        """
        pods = _running_pods(state)
        if not pods:
            return True
        last = pods[-1].obj
        try:
            await self._writer.annotate(
                last,
                self._cache.signer.signed(
                    last, own_annotations.STOPPING, own_annotations.json_value(why=why)
                ),
            )
            if by_eviction:
                await self._writer.evict(pods[0].obj)
                await self._cache.signal.until(partial(_have_left, state, {pods[0].uid}), _RETRY_SECONDS)
        except ApiError as error:
            log.warning("%s: %s", state.name, error)
            # If the API server did not answer, the eviction may have happened.
            if by_eviction and error.status:
                await self._writer.annotate(last, own_annotations.removal_patch(own_annotations.STOPPING))
                return False
        return True

    async def _remove_rest(self, state: GangState, by_eviction: bool) -> None:
        """Remove the gang's remaining pods. The annotated pod goes last."""
        signal, signer = self._cache.signal, self._cache.signer
        while state.gang.started:
            pods = _running_pods(state)
            batch = [pod for pod in pods if not signer.read(pod.obj, own_annotations.STOPPING)] or pods
            await asyncio.gather(*(self._remove(pod, by_eviction) for pod in batch))
            if batch:
                await signal.until(partial(_have_left, state, {pod.uid for pod in batch}), _RETRY_SECONDS)
            else:
                await signal.until(lambda: not state.gang.started or _running_pods(state))

    async def _remove(self, pod: Pod, by_eviction: bool) -> None:
        """Evict or delete one pod, and delete it if the eviction is refused.

        Once a gang has lost one pod, the others go whatever a budget says, because half a gang is of no use.
        """
        try:
            await (self._writer.evict if by_eviction else self._writer.delete)(pod.obj)
        except ApiError as error:
            log.warning("%s", error)
            if by_eviction:
                await self._remove(pod, by_eviction=False)


def _running_pods(state: GangState) -> list[Pod]:
    return [pod for pod in state.gang.bound if not pod.terminating]


def _have_left(state: GangState, uids: set[str]) -> bool:
    return uids.isdisjoint(pod.uid for pod in _running_pods(state))


def _has_caught_up(seen: Json | None, written: Json) -> bool:
    """Whether the watched object reflects our write, or has been deleted or replaced."""
    if seen is None or uid_of(seen) != uid_of(written):
        return True
    return bool(seen["metadata"].get("generation", 0) >= written["metadata"].get("generation", 0))
