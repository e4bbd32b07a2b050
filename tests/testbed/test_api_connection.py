"""The test bed's clock and network do what the scenes rely on."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from slicewright.controller.kinds import WATCHED
from slicewright.kube.api import ApiError
from slicewright.kube.informers import Informers
from slicewright.kube.kinds import NODE
from tests.e2e.objects import rack
from tests.testbed import clock
from tests.testbed.api_server import ApiServer, Fault


@asynccontextmanager
async def informed(server):
    connection, informers = server.connect("a"), Informers(WATCHED, lambda _, obj: obj, lambda *_: None)
    task = asyncio.create_task(informers.run(connection.api))
    await asyncio.sleep(1)
    yield connection, informers
    task.cancel()


def node_lists(server):
    return sum(call.path == NODE.path() and call.params.keys() == {"limit"} for _, call, _ in server.calls)


def test_the_clock_jumps_to_each_timer_and_stands_still_for_a_thread():
    async def scene():
        started = time.monotonic()
        await asyncio.sleep(86_400)
        async with asyncio.timeout(0.001):
            await asyncio.to_thread(time.sleep, 0.02)
        return time.monotonic() - started, time.time()

    real = time.time
    assert clock.run(scene()) == pytest.approx((86_400, clock.EPOCH + 86_400), abs=1e-6)
    assert time.time is real


def test_a_deadlock_is_an_error():
    with pytest.raises(RuntimeError, match="deadlock"):
        clock.run(asyncio.Event().wait())


def test_a_livelock_is_an_error():
    async def spin():
        for _ in range(100_000):
            await asyncio.sleep(0)

    with pytest.raises(RuntimeError, match="livelock"):
        clock.run(spin())


def test_informers_page_and_follow_without_listing_again():
    async def scene():
        server = ApiServer(without=("Slice",))
        nodes = [server.create(node) for node in rack("a", 1200)]
        async with informed(server) as (_, informers):
            assert not informers.stale
            assert {kind.name for kind in WATCHED if kind not in informers.versions} == {"Slice"}
            await asyncio.sleep(300)
            server.delete(nodes[0])
            await asyncio.sleep(0.1)
            assert (len(informers[NODE]), node_lists(server)) == (1199, 1)

    clock.run(scene())


def test_late_events_keep_their_order_and_a_gone_watch_is_listed_again():
    async def scene():
        server, delays = ApiServer(), [5, 0, 100]
        async with informed(server) as (connection, informers):
            connection.watch_delay = lambda _: delays.pop(0)
            for node in rack("a", 3):
                server.create(node)
            await asyncio.sleep(4)
            assert not informers[NODE]
            await asyncio.sleep(2)
            assert list(informers[NODE]) == ["a-0", "a-1"]
            connection.break_watches("Node", gone=True)
            await asyncio.sleep(1)
            assert (len(informers[NODE]), node_lists(server)) == (3, 2)

    clock.run(scene())


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("status", [0, 500])
def test_a_failed_write_takes_effect_only_if_the_fault_says_so(status, applied):
    async def scene():
        server = ApiServer()
        connection = server.connect("a")
        connection.intercept = lambda _: Fault(status, applied=applied)
        with pytest.raises(ApiError) as caught:
            await connection.api.call("POST", NODE.path(), rack("a", 1)[0])
        assert caught.value.status == status
        assert bool(server.get("Node", "a-0")) == applied
        assert [(name, call.method, code) for name, call, code in server.calls] == [("a", "POST", status)]

    clock.run(scene())


def test_nothing_passes_a_closed_connection():
    async def scene():
        server, [first, second] = ApiServer(), rack("a", 2)
        async with informed(server) as (connection, informers):
            connection.close()
            server.create(first)
            with pytest.raises(ApiError):
                await connection.api.call("POST", NODE.path(), second)
            await asyncio.sleep(60)
            assert (len(informers[NODE]), len(server.list("Node"))) == (0, 1)

    clock.run(scene())


def test_subscribers_see_writes_in_order_even_if_one_of_them_writes():
    server, seen = ApiServer(), []
    server.subscribe(lambda change, obj, _: change == "ADDED" and server.delete(obj))
    server.subscribe(lambda change, _, old: seen.append((change, old is None)))
    server.create(rack("a", 1)[0])
    assert seen == [("ADDED", True), ("DELETED", False)]
