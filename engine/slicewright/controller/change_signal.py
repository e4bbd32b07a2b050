"""Lets a task wait for a condition on state that other tasks change."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class ChangeSignal:
    def __init__(self) -> None:
        self._next = asyncio.Event()

    def notify(self) -> None:
        """Have every waiting task look again."""
        self._next.set()
        self._next = asyncio.Event()

    async def until(self, check: Callable[[], object], seconds: float | None = None) -> bool:
        """Whether `check` came true in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not check():
                    await self._next.wait()
                return True
        return False
