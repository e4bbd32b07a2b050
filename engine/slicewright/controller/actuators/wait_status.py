"""The reason why a gang waits, written on its pods where `kubectl describe pod` shows it.

The scheduler's own message cannot carry it: the scheduler never calls an extender for a pod that fits on no
node.
"""

import asyncio
import textwrap
import time
from weakref import WeakKeyDictionary

from slicewright.controller import own_annotations
from slicewright.controller.cache.gang_state import GangState
from slicewright.controller.cache.gangs import LiveGang
from slicewright.kube.objects import annotations_of
from slicewright.kube.writer import Writer

_INITIAL_DELAY_SECONDS = 1.0
_PAUSE_SECONDS = 10.0
# kubectl cuts the lines of an annotation off at 138 characters.
_WIDTH = 120
_MAX_LINES = 12


class WaitStatus:
    """The publisher of each gang's reason for waiting, as a pod annotation and an Event."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._published: WeakKeyDictionary[GangState, tuple[LiveGang, str]] = WeakKeyDictionary()
        self._last_event: WeakKeyDictionary[GangState, str] = WeakKeyDictionary()
        self._busy: set[str] = set()

    def publish(self, state: GangState) -> None:
        """Write the gang's reason if it has changed.

        A gang that starts at once costs no write. One that waits costs at most one round of writes every ten
        seconds.
        """
        gang, reason = state.gang, state.why_waiting
        is_young = (
            state.waiting_since is not None
            and time.monotonic() < state.waiting_since + _INITIAL_DELAY_SECONDS
        )
        published = self._published.get(state)
        if (
            is_young
            or gang.name in self._busy
            or (published and published[0] is gang and published[1] == reason)
        ):
            return
        text = "\n".join(textwrap.wrap(reason, _WIDTH, max_lines=_MAX_LINES)) or None
        needs_event = (
            bool(reason)
            and (gang.suspended_by_us or bool(gang.waiting))
            and self._last_event.get(state) != reason
        )
        patches = [
            (pod.obj, wanted)
            for pod in gang.pods
            if not pod.terminating
            and annotations_of(pod.obj).get(own_annotations.WAITING) != (wanted := None if pod.node else text)
        ]
        if not patches and not needs_event:
            self._published[state] = gang, reason
            return
        if needs_event:
            self._last_event[state] = reason
            self._writer.record_event(gang.subject, "Waiting", f"Waits: {reason}")

        async def write() -> None:
            try:
                for obj, wanted in patches:
                    if state.why_waiting == reason:
                        await self._writer.annotate(obj, {own_annotations.WAITING: wanted}, urgent=False)
            finally:
                # Pause after a refused write too, or it would be repeated several times a second.
                asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._busy.discard, gang.name)

        self._busy.add(gang.name)
        self._writer.spawn(write())
