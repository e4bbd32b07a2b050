"""A guard against a controller that spins. It would stop the virtual clock, and the run would never end."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from tests.testbed.cluster import Testbed

# A run takes less than a second.
_PROCESSOR_SECONDS = 30


@contextmanager
def watchdog(cluster: Testbed, seconds: float = _PROCESSOR_SECONDS) -> Iterator[None]:
    """After this much processor time, note where the process is as a fault, and kill every replica."""

    def bark(_: int, frame) -> None:
        cluster.errors.violations.append(f"it spins in:\n{''.join(traceback.format_stack(frame, 12))}")
        for replica in cluster.service.alive:
            replica.kill()
        raise TimeoutError  # A loop that never awaits cannot be cancelled.

    before = signal.signal(signal.SIGVTALRM, bark)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
