"""Holds a gang's bind calls until all have arrived, then creates its Bindings."""

import asyncio
import logging
import time
from collections.abc import Iterable

from slicewright.controller import own_annotations
from slicewright.controller.cache.gangs import Pod
from slicewright.controller.cache.pod_nodes import Seat, Seating
from slicewright.controller.change_signal import Pulse
from slicewright.kube.api import ApiError
from slicewright.kube.objects import condition_of
from slicewright.kube.writer import Writer

log = logging.getLogger(__name__)

_WAKE_AGAIN_SECONDS = 10
_RELEASE_SECONDS = 2


class Gate:
    def __init__(self, seating: Seating, writer: Writer, pulse: Pulse) -> None:
        self._seating, self._writer, self._pulse = seating, writer, pulse
        self._held: dict[str, asyncio.Future[str]] = {}
        self._sponsor = ""
        self.is_open = False
        self.has_passed_a_pod = False
        """Whether a filter call has been told to go ahead, so that the scheduler may be binding some pod."""
        self.sent: set[str] = set()
        """Pods whose Binding was made, or may have been."""

    @property
    def has_callers(self) -> bool:
        return bool(self._held)

    @property
    def late(self) -> list[tuple[Pod, Seat]]:
        """The pods that the scheduler has not yet asked to bind."""
        return [each for each in self._seating.waiting if not self.has_arrived(each[0])]

    @property
    def all_have_arrived(self) -> bool:
        return bool(self._held) and not self.late

    def has_arrived(self, pod: Pod) -> bool:
        return pod.uid in self._held or pod.uid in self.sent or pod.uid == self._sponsor

    async def wait(self, uid: str) -> str:
        """Empty once the pod is bound, else why it is not."""
        if uid in self._held:
            self._answer(self._held.pop(uid), "a later call for this pod took its place")
        self._held[uid] = outcome = asyncio.Future[str]()
        if len(self._held) + len(self.sent) >= len(self._seating.of) or self.sent:
            self._pulse.beat()
        try:
            return await outcome
        finally:
            if self._held.get(uid) is outcome:
                del self._held[uid]

    async def wait_for_others(self, sponsor: str, others: Iterable[str]) -> None:
        """Count these pods as arrived, and wait for their Bindings. The sponsor's bind call comes after.

        Those that are refused, or not released soon, are left to bind calls of their own.
        """
        outcomes = {uid: asyncio.Future[str]() for uid in others}
        self._held |= outcomes
        self._sponsor = sponsor
        self._pulse.beat()
        try:
            await asyncio.wait(outcomes.values(), timeout=_RELEASE_SECONDS)
        finally:
            self._sponsor = ""
            for uid, outcome in outcomes.items():
                if self._held.get(uid) is outcome:
                    self._answer(self._held.pop(uid), "its gang was not released")
        await asyncio.wait(outcomes.values())

    async def release(self) -> None:
        held, self._held = self._held, {}
        self.sent |= held.keys()
        try:
            await asyncio.gather(*(self._bind(uid, outcome) for uid, outcome in held.items()))
        finally:
            for outcome in held.values():
                self._answer(outcome, "its binding was interrupted")

    def close(self, why: str) -> None:
        self.is_open = False
        for outcome in self._held.values():
            self._answer(outcome, why)
        self._held.clear()

    async def _bind(self, uid: str, outcome: asyncio.Future[str]) -> None:
        seat = self._seating.of.get(uid)
        refusal = "the pod is gone" if seat is None else await bind_seat(self._writer, seat)
        if refusal:
            self.sent.discard(uid)
        self._answer(outcome, refusal)

    @staticmethod
    def _answer(outcome: asyncio.Future[str], refusal: str) -> None:
        if not outcome.done():
            outcome.set_result(refusal)


async def bind_seat(writer: Writer, seat: Seat) -> str:
    """Success is reported only for a real Binding, or the scheduler would count a pod that is not there."""
    assert seat.pod is not None
    try:
        await writer.bind(seat.pod.obj, seat.node, {own_annotations.PLANNED: _plan_note(seat)})
    except ApiError as error:
        log.warning("%s", error)
        return str(error)
    return ""


def wake(writer: Writer, pod: Pod, seat: Seat) -> None:
    """The scheduler lets a refused pod sleep for minutes, unless the pod changes."""
    now = time.monotonic()
    if now >= seat.woken_at + _WAKE_AGAIN_SECONDS and condition_of(pod.obj, "PodScheduled"):
        seat.woken_at = now
        writer.spawn(
            writer.annotate(
                pod.obj, {own_annotations.PLANNED: _plan_note(seat), own_annotations.WAITING: None}
            )
        )


def _plan_note(seat: Seat) -> str:
    return own_annotations.note(node=seat.node, rank=seat.rank, at=round(time.time(), 3))
