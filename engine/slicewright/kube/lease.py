"""Leader election on a Kubernetes Lease."""

import asyncio
import logging
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

from slicewright.kube.api import Api, ApiError
from slicewright.kube.kinds import LEASE
from slicewright.kube.objects import Json, annotations_of

log = logging.getLogger(__name__)

ADDRESS_ANNOTATION = "slicewright.dev/v1-leader-url"
_TRIES_PER_TERM = 7
# The leader stops writing well before anyone else may start.
_SAFE_SHARE_OF_TERM = 2 / 3


class Lease:
    """One replica's part in a leader election.

    Expiry is timed from when this process last saw the Lease change, so clocks need not agree.
    """

    def __init__(
        self,
        namespace: str,
        name: str,
        seconds: int,
        address: str,
        on_elected: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_elected = on_elected
        self._namespace, self._name, self._seconds, self._address = namespace, name, seconds, address
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self._observed: Json = {}
        self._observed_at = 0.0
        self._is_current = False
        """Whether our last write succeeded, so that there is no need to read before the next."""
        self._held_until = 0.0
        self.term = 0
        """A counter that rises each time this process starts to lead, even after the shortest gap."""

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    @property
    def leader_address(self) -> str:
        """The extender address of another replica that holds the Lease. It is empty if none does."""
        address = (
            annotations_of(self._observed).get(ADDRESS_ANNOTATION, "") if self._held_by_another() else ""
        )
        return "" if address == self._address else address

    async def run(self, api: Api) -> None:
        """Keep trying to acquire or renew the Lease, and release it when cancelled."""
        last_error = ""
        try:
            while True:
                pause = self._seconds / _TRIES_PER_TERM
                try:
                    async with asyncio.timeout(self._seconds / 2):
                        await self._try_acquire_or_renew(api)
                    last_error = ""
                except (ApiError, TimeoutError) as error:
                    pause = max(pause, error.retry_after if isinstance(error, ApiError) else 0)
                    lost_a_race = isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
                    if not lost_a_race and last_error != (last_error := str(error) or "timed out"):
                        log.warning("Lease %s/%s: %s", self._namespace, self._name, last_error)
                await asyncio.sleep(pause)
        finally:
            await self._release(api)

    async def _try_acquire_or_renew(self, api: Api) -> None:
        # A renewal takes one call, so that a slow API server costs as little of the term as it can.
        is_current, self._is_current = self._is_current, False
        if not is_current:
            await self._read(api)
        if self._held_by_another():
            self._held_until = 0.0
            return
        started = time.monotonic()
        await self._write(api, self._seconds)
        self._is_current = True
        if not self.held:
            self.term += 1
            self._on_elected()
            log.info("leading, with Lease %s/%s", self._namespace, self._name)
        self._held_until = started + self._seconds * _SAFE_SHARE_OF_TERM

    async def _read(self, api: Api) -> None:
        try:
            self._observe(await api.call("GET", LEASE.path("", self._namespace, self._name)))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            # If it was deleted under a leader, that one may still be writing.
            if not self._held_by_another():
                self._observed = {}

    async def _release(self, api: Api) -> None:
        """Give up the Lease. One second is left on it, so that the standby's watches show our last writes."""
        if self.held:
            self._held_until = 0.0
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._write(api, 1)

    async def _write(self, api: Api, seconds: int) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = dict(self._observed.get("spec") or {})
        if spec.get("holderIdentity") != self._identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {"holderIdentity": self._identity, "renewTime": now, "leaseDurationSeconds": seconds}
        # The resource version in the metadata makes this a compare-and-swap.
        metadata = self._observed.get("metadata") or {"name": self._name}
        annotations = (metadata.get("annotations") or {}) | {ADDRESS_ANNOTATION: self._address}
        body = {"metadata": metadata | {"annotations": annotations}, "spec": spec}
        method, name = ("PUT", self._name) if self._observed else ("POST", "")
        self._observe(await api.call(method, LEASE.path("", self._namespace, name), body))

    def _observe(self, lease: Json) -> None:
        if lease.get("spec") != self._observed.get("spec"):
            self._observed_at = time.monotonic()
        self._observed = lease

    def _held_by_another(self) -> bool:
        spec = self._observed.get("spec") or {}
        if spec.get("holderIdentity") in (None, "", self._identity):
            return False
        return bool(time.monotonic() < self._observed_at + spec.get("leaseDurationSeconds", self._seconds))
