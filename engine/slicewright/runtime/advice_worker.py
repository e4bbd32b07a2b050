"""The process that works out advice. Advice may take seconds, so it runs on a copy of the cluster."""

import asyncio
import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from slicewright.core.scheduler import Scheduler
from slicewright.model import Entity, LimitError, Policy
from slicewright.runtime.worker import Worker

MAX_ADVICE_CALLS = 8
"""The most calls in flight at once. Each holds a copy of the cluster."""

_Advice = TypeVar("_Advice")

_ENTITIES_PER_CHUNK = 250
_LONGEST_SECONDS = 600.0


class AdviceWorker(Worker):
    """The worker process for Explain, Defragment and Repair."""

    def __init__(self) -> None:
        super().__init__("advice", preload="slicewright.advice")
        self._in_flight = 0

    async def advise(
        self,
        method: Callable[..., _Advice],
        policy: Policy,
        entities: Sequence[Entity],
        *arguments: object,
        **options: object,
    ) -> _Advice:
        """Call `method` with a Scheduler over `entities`, followed by the other arguments."""
        if self._in_flight >= MAX_ADVICE_CALLS:
            raise LimitError(f"{MAX_ADVICE_CALLS} calls for advice are in flight already; try again")
        self._in_flight += 1
        try:
            task = partial(_advise, method, policy, await _pack(entities), *arguments, **options)
            return await self.run(task, _LONGEST_SECONDS)
        finally:
            self._in_flight -= 1


async def _pack(entities: Sequence[Entity]) -> bytes:
    """Pickle the entities in chunks, letting other calls run in between, since pickling holds the GIL.

    Using one Pickler keeps shared labels shared.
    """
    packed = io.BytesIO()
    pickler = pickle.Pickler(packed)
    for start in range(0, len(entities), _ENTITIES_PER_CHUNK):
        pickler.dump(entities[start : start + _ENTITIES_PER_CHUNK])
        await asyncio.sleep(0)
    pickler.dump(None)
    return packed.getvalue()


def _unpack(packed: bytes) -> Iterator[Entity]:
    for entities in iter(pickle.Unpickler(io.BytesIO(packed)).load, None):
        yield from entities


def _advise(
    method: Callable[..., _Advice], policy: Policy, packed: bytes, *arguments: object, **options: object
) -> _Advice:
    return method(Scheduler(policy, list(_unpack(packed))), *arguments, **options)
