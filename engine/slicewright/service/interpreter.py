"""Settings of the Python interpreter that keep one busy thread from stalling the listeners."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A call needs the GIL a dozen times, and by default would wait 5 ms for it each time.
_SWITCH_SECONDS = 0.0005
_SLOW_COLLECTION_SECONDS = 0.01
_OLDEST_GENERATION = 2


@contextmanager
def short_pauses() -> Iterator[None]:
    """Hand the GIL over sooner, and keep garbage collections short.

    A full collection stops every thread while it walks all objects, which takes most of a second on a large
    cluster. So whatever survives a slow one is left out of later ones. Such an object is still freed when its
    last reference goes, unless it is part of a cycle.
    """
    began = 0.0

    def freeze_if_slow(phase: str, details: dict[str, int]) -> None:
        nonlocal began
        if details["generation"] != _OLDEST_GENERATION:
            return
        if phase == "start":
            began = time.thread_time()
        elif time.thread_time() - began > _SLOW_COLLECTION_SECONDS:
            gc.freeze()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.callbacks.append(freeze_if_slow)
    try:
        yield
    finally:
        gc.callbacks.remove(freeze_if_slow)
        sys.setswitchinterval(interval)
