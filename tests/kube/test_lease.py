"""Leader election, against a Lease in memory that refuses a stale write as the API server does."""

import asyncio
from contextlib import asynccontextmanager
from copy import deepcopy

from slicewright.kube.api import ApiError
from slicewright.kube.lease import Lease
from tests.runtime.harness import until


class Connection:
    """One replica's connection to the store."""

    def __init__(self, store):
        self.store, self.is_cut = store, False

    async def call(self, method, path, body=None):
        await asyncio.sleep(0)
        store = self.store
        if self.is_cut:
            raise ApiError(0, "cut off")
        if method != "POST" and not store:
            raise ApiError(404, "not found")
        if method != "GET":
            version = store.get("metadata", {}).get("resourceVersion")
            if body["metadata"].get("resourceVersion") != version:
                raise ApiError(409, "conflict")
            store.update(deepcopy(body))
            store["metadata"]["resourceVersion"] = (version or 0) + 1
        return deepcopy(store)


@asynccontextmanager
async def candidate(store, address):
    lease, connection = Lease("system", "lease", 2, address), Connection(store)
    running = asyncio.create_task(lease.run(connection))
    try:
        yield lease, connection
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_a_leader_that_is_cut_off_stops_before_the_standby_starts():
    store = {}
    async with candidate(store, "https://one") as (first, connection):
        await until(lambda: first.held)
        async with candidate(store, "https://two") as (second, _):
            await until(lambda: second.leader_address == "https://one")
            connection.is_cut = True
            await until(lambda: second.held)
            assert not first.held
            connection.is_cut = False
            await until(lambda: first.leader_address == "https://two")
            assert not first.held
        assert store["spec"]["leaseDurationSeconds"] == 1, "a leader that stops gives up most of its term"
        await until(lambda: first.held)
        assert first.term > 1


async def test_a_deleted_lease_is_made_again():
    store = {}
    async with candidate(store, "https://one") as (lease, _):
        await until(lambda: lease.held)
        store.clear()
        await until(lambda: store and lease.held)
