"""Live mode: follows the cluster at all times, and acts on it while it holds the Lease and every watch."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress

from slicewright.controller import own_annotations
from slicewright.controller.actuators.extender import LiveVerbs
from slicewright.controller.actuators.launch import Crew
from slicewright.controller.actuators.slice_reconciler import Keeper
from slicewright.controller.cache.gang_cache import Roster
from slicewright.controller.change_signal import Pulse
from slicewright.controller.eviction.evictor import Stopper
from slicewright.controller.kinds import SLICE, SUSPENDABLE, path_of
from slicewright.controller.metrics import Metrics
from slicewright.controller.policy import LivePolicy
from slicewright.controller.scheduling_loop import Leader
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


class Live:
    def __init__(self, engine: Engine, rules: LivePolicy) -> None:
        self.roster = Roster(engine, rules, Pulse())
        self.verbs = LiveVerbs(self.roster, lambda: self.leader)
        self.lease: Lease | None = None
        self.leader: Leader | None = None
        self.is_ready = False
        self._thinking = asyncio.Lock()
        self._preemptions = deque[float]()

    async def run(self, api: Api, metrics: Metrics, address: str) -> None:
        rules = self.roster.rules
        self.lease = lease = Lease(*rules.lease_in(api.namespace), rules.lease_seconds, address)
        while not self.roster.mirror.synced:
            await asyncio.sleep(_POLL_SECONDS)
        self.roster.refresh()
        self.is_ready = True
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            tasks.create_task(lease.run(api))
            while True:
                if lease.held and not self.roster.mirror.stale:
                    await self._serve_term(api, lease, metrics)
                await asyncio.sleep(_POLL_SECONDS)

    async def _follow(self) -> None:
        """Each change costs its whole gang, so they are taken in batches, about a fifth of the time."""
        roster, ticked = self.roster, 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await roster.feed.is_due.wait()
            async with self._thinking:
                if (began := time.monotonic()) >= ticked + _TICK_SECONDS:
                    ticked = began
                    roster.tick()
                roster.refresh()
            # Capped, so that one long batch, as after a new list, does not leave the engine behind.
            await asyncio.sleep(min(max(_BATCH_SECONDS, 4 * (time.monotonic() - began)), _MAX_LAG_SECONDS))

    async def _serve_term(self, api: Api, lease: Lease, metrics: Metrics) -> None:
        """What a term keeps only in memory ends with it: the next starts from the cluster's own records."""
        roster, mirror, term = self.roster, self.roster.mirror, lease.term
        try:
            roster.signer.key = await own_annotations.fetch_key(
                api, *roster.rules.lease_in(api.namespace), create=True
            )
        except ApiError as error:
            log.warning("cannot lead without the signing key: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
            return
        # The last leader's final writes may not have reached our watches.
        mirror.relist(POD, SLICE, *SUSPENDABLE)
        while mirror.stale:
            await asyncio.sleep(_POLL_SECONDS)
        lists = mirror.lists

        def may_write() -> bool:
            return lease.held and lease.term == term and not mirror.stale and mirror.lists == lists

        async def guard() -> None:
            while may_write():
                await asyncio.sleep(_POLL_SECONDS)
            raise TermEnded

        try:
            async with asyncio.TaskGroup() as tasks:
                writer = Writer(api, tasks, may_write, path_of)
                stopper = Stopper(roster, writer, metrics, self._preemptions)
                leader = Leader(
                    Crew(roster, writer, stopper, Keeper(roster, writer, metrics), metrics), self._thinking
                )
                leader.take_over()
                self.leader = leader
                log.info("scheduling")
                for work in (guard(), leader.decide(), leader.do_chores()):
                    tasks.create_task(work)
        except* TermEnded:
            has_lapsed = not lease.held or lease.term != term
            log.warning(
                "not scheduling: %s", "the Lease ran out" if has_lapsed else "a watch was interrupted"
            )
        finally:
            self.leader = None
            for track in list(roster.tracks.values()):
                if track.hold is not None or track.stopping:
                    track.stopping = False
                    roster.end(track)
