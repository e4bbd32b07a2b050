"""A way for a task to wait for a condition on state that other tasks change."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class ChangeSignal:
    """A condition variable without a lock, for tasks on one event loop."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def notify(self) -> None:
        """Have every waiting task check its condition again."""
        self._next.set()
        self._next = asyncio.Event()

    async def until(self, check: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait until `check` is true, trying it at each notification. Return False on timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not check():
                    await self._next.wait()
                return True
        return False
