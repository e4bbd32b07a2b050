"""Tells a gang's pods why they wait, where `kubectl describe pod` shows it.

The scheduler's own message cannot: it never calls an extender for a pod that fits on no node.
"""

import asyncio
import textwrap
import time
from weakref import WeakKeyDictionary

from slicewright.controller import own_annotations
from slicewright.controller.cache.gang_state import Track
from slicewright.controller.cache.gangs import Gang
from slicewright.kube.objects import annotations_of
from slicewright.kube.writer import Writer

_QUIET_SECONDS = 1.0
_PAUSE_SECONDS = 10.0
# kubectl cuts the lines of an annotation off at 138 characters.
_WIDTH = 120
_MAX_LINES = 12


class Notices:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._settled: WeakKeyDictionary[Track, tuple[Gang, str]] = WeakKeyDictionary()
        self._announced: WeakKeyDictionary[Track, str] = WeakKeyDictionary()
        self._busy: set[str] = set()

    def post(self, track: Track) -> None:
        """A gang that starts at once costs no write, and one that waits at most a round every ten seconds."""
        gang, reason = track.gang, track.why_waiting
        is_young = track.waiting_since is not None and time.monotonic() < track.waiting_since + _QUIET_SECONDS
        settled = self._settled.get(track)
        if is_young or gang.name in self._busy or (settled and settled[0] is gang and settled[1] == reason):
            return
        text = "\n".join(textwrap.wrap(reason, _WIDTH, max_lines=_MAX_LINES)) or None
        is_news = (
            bool(reason) and (gang.parked or bool(gang.waiting)) and self._announced.get(track) != reason
        )
        patches = [
            (pod.obj, wanted)
            for pod in gang.pods
            if not pod.leaving
            and annotations_of(pod.obj).get(own_annotations.WAITING) != (wanted := None if pod.node else text)
        ]
        if not patches and not is_news:
            self._settled[track] = gang, reason
            return
        if is_news:
            self._announced[track] = reason
            self._writer.tell(gang.subject, "Waiting", f"Waits: {reason}")

        async def write() -> None:
            try:
                for obj, wanted in patches:
                    if track.why_waiting == reason:
                        await self._writer.annotate(obj, {own_annotations.WAITING: wanted}, urgent=False)
            finally:
                # After a refusal too, which would else be repeated several times a second.
                asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._busy.discard, gang.name)

        self._busy.add(gang.name)
        self._writer.spawn(write())
