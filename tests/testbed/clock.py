"""An event loop on virtual time. When every task is waiting, the clock jumps to the next timer."""

import asyncio
import selectors
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import wraps
from unittest.mock import patch

from slicewright.runtime.worker import Worker

EPOCH = 1_800_000_000.0
"""What `time.time` returns when a run starts."""

_UPTIME = 10_000.0
_PATIENCE_SECONDS = 60
"""How long, in real time, the clock stands still for a thread or a child process that does not answer."""
_MAX_TURNS_IN_AN_INSTANT = 20_000


class _Selector(selectors.DefaultSelector):
    """A selector that moves the clock where a real one would sleep."""

    def __init__(self):
        super().__init__()
        self.elapsed = 0.0
        self.outside_work = 0
        """How many answers are awaited from threads and child processes. They take no virtual time."""
        self._turns = 0

    def select(self, timeout=None):
        turns, self._turns = self._turns + 1, 0
        if timeout == 0:
            if turns > _MAX_TURNS_IN_AN_INSTANT:
                raise RuntimeError("livelock: tasks keep waking each other, so no time passes")
            self._turns = turns
            return super().select(0)
        if ready := super().select(_PATIENCE_SECONDS if self.outside_work else 0):
            return ready
        if timeout is None:
            raise RuntimeError("deadlock: every task is waiting, and no timer is set")
        self.elapsed += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, selector):
        self._virtual = selector
        super().__init__(selector)

    def time(self):
        return _UPTIME + self._virtual.elapsed

    def run_in_executor(self, executor, func, *args):
        return asyncio.ensure_future(in_no_time(super().run_in_executor(executor, func, *args)))

    async def shutdown_default_executor(self, *args):
        await in_no_time(super().shutdown_default_executor(*args))


async def in_no_time(work):
    """Await work that is done outside the loop, with the clock standing still."""
    selector = asyncio.get_running_loop()._virtual
    selector.outside_work += 1
    try:
        return await work
    finally:
        selector.outside_work -= 1


def _timeless(method):
    @wraps(method)
    async def wrapped(*args, **kwargs):
        return await in_no_time(method(*args, **kwargs))

    return wrapped


def run(coroutine):
    """Run the coroutine to its end and return its result. `time.monotonic` and `time.time` are virtual."""
    selector = _Selector()
    loop = _Loop(selector)
    with ExitStack() as stack:
        stack.enter_context(patch.object(time, "monotonic", loop.time))
        stack.enter_context(patch.object(time, "time", lambda: EPOCH + selector.elapsed))
        for name in ("run", "warm_up", "close"):
            stack.enter_context(patch.object(Worker, name, _timeless(getattr(Worker, name))))
        return stack.enter_context(asyncio.Runner(loop_factory=lambda: loop)).run(coroutine)


def now():
    """Return `time.time()`. Pass this as a clock: a default argument holds on to the real function."""
    return time.time()


def timestamp(seconds_ahead=0):
    """Return the time as Kubernetes writes it."""
    return datetime.fromtimestamp(int(time.time() + seconds_ahead), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
