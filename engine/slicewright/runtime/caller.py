"""What a running call knows of its caller, and of the other calls, without returning to its event loop."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True, eq=False)
class Caller:
    """The caller of one call. A front end on another thread keeps it up to date."""

    are_others_waiting: Callable[[], bool] = lambda: True
    """Whether anything else may need the engine's loop."""
    has_left: bool = False

    def check(self) -> None:
        """End the call if nobody waits for its answer."""
        if self.has_left:
            raise asyncio.CancelledError


_ON_THE_SAME_LOOP = Caller()

current_caller = ContextVar("current_caller", default=_ON_THE_SAME_LOOP)
