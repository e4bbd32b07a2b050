"""Live mode, in which the controller acts on the cluster."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress

from slicewright.controller import own_annotations
from slicewright.controller.actuators.extender import LiveExtender
from slicewright.controller.actuators.launch import LeaderContext
from slicewright.controller.actuators.slice_reconciler import SliceReconciler
from slicewright.controller.cache.gang_cache import GangCache
from slicewright.controller.change_signal import ChangeSignal
from slicewright.controller.eviction.evictor import Evictor
from slicewright.controller.kinds import SLICE, SUSPENDABLE, path_of
from slicewright.controller.metrics import Metrics
from slicewright.controller.policy import LivePolicy
from slicewright.controller.scheduling_loop import SchedulingLoop
from slicewright.kube.api import Api, ApiError
from slicewright.kube.kinds import POD
from slicewright.kube.lease import Lease
from slicewright.kube.writer import TermEnded, Writer
from slicewright.runtime import Engine

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_BATCH_SECONDS = 0.02
_MAX_LAG_SECONDS = 0.5
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 2


class LiveMode:
    """One replica in live mode.

    It keeps its cache current at all times, and schedules only while it holds the Lease and every watch is
    running.
    """

    def __init__(self, engine: Engine, rules: LivePolicy) -> None:
        self.cache = GangCache(engine, rules, ChangeSignal())
        self.verbs = LiveExtender(self.cache, lambda: self.loop)
        self.lease: Lease | None = None
        self.loop: SchedulingLoop | None = None
        """The scheduling loop, or None while this replica does not schedule."""
        self.is_ready = False
        self._cycle_lock = asyncio.Lock()
        self._preemptions = deque[float]()

    async def run(self, api: Api, metrics: Metrics, address: str) -> None:
        rules = self.cache.rules
        self.lease = lease = Lease(*rules.lease_in(api.namespace), rules.lease_seconds, address)
        while not self.cache.informers.synced:
            await asyncio.sleep(_POLL_SECONDS)
        self.cache.refresh()
        self.is_ready = True
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._refresh_cache())
            tasks.create_task(lease.run(api))
            while True:
                if lease.held and not self.cache.informers.stale:
                    await self._lead(api, lease, metrics)
                await asyncio.sleep(_POLL_SECONDS)

    async def _refresh_cache(self) -> None:
        """Apply the informers' changes to the cache, for ever.

        A change costs a read of its whole gang, so changes are batched to take about a fifth of the time.
        """
        cache, ticked = self.cache, 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await cache.feed.has_pending.wait()
            async with self._cycle_lock:
                if (began := time.monotonic()) >= ticked + _TICK_SECONDS:
                    ticked = began
                    cache.tick()
                cache.refresh()
            # The pause is capped, so that a long batch, as after a relist, does not leave the engine behind.
            await asyncio.sleep(min(max(_BATCH_SECONDS, 4 * (time.monotonic() - began)), _MAX_LAG_SECONDS))

    async def _lead(self, api: Api, lease: Lease, metrics: Metrics) -> None:
        """Schedule for one term, until the Lease or a watch is lost.

        What a term keeps only in memory ends with it. The next term starts from the annotations in the
        cluster.
        """
        cache, informers, term = self.cache, self.cache.informers, lease.term
        try:
            cache.signer.key = await own_annotations.fetch_key(
                api, *cache.rules.lease_in(api.namespace), create=True
            )
        except ApiError as error:
            log.warning("cannot lead without the signing key: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
            return
        # The last leader's final writes may not have reached our watches.
        informers.relist(POD, SLICE, *SUSPENDABLE)
        while informers.stale:
            await asyncio.sleep(_POLL_SECONDS)
        list_count = informers.list_count

        def may_write() -> bool:
            return (
                lease.held
                and lease.term == term
                and not informers.stale
                and informers.list_count == list_count
            )

        async def end_when_unsafe() -> None:
            while may_write():
                await asyncio.sleep(_POLL_SECONDS)
            raise TermEnded

        try:
            async with asyncio.TaskGroup() as tasks:
                writer = Writer(api, tasks, may_write, path_of)
                evictor = Evictor(cache, writer, metrics, self._preemptions)
                loop = SchedulingLoop(
                    LeaderContext(cache, writer, evictor, SliceReconciler(cache, writer, metrics), metrics),
                    self._cycle_lock,
                )
                loop.recover()
                self.loop = loop
                log.info("scheduling")
                for work in (end_when_unsafe(), loop.run_cycles(), loop.run_housekeeping()):
                    tasks.create_task(work)
        except* TermEnded:
            has_lapsed = not lease.held or lease.term != term
            log.warning(
                "not scheduling: %s", "the Lease ran out" if has_lapsed else "a watch was interrupted"
            )
        finally:
            self.loop = None
            for state in list(cache.states.values()):
                if state.hold is not None or state.stopping:
                    state.stopping = False
                    cache.end_plan(state)
