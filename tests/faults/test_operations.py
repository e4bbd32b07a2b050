"""What an operator relies on around the controller: its proxy setting and its metrics."""

import asyncio
import json
from contextlib import suppress

import pytest
from prometheus_client import generate_latest

from slicewright.kube.api import ApiError, connect
from tests.e2e.objects import rack
from tests.testbed.cluster import on_testbed


@pytest.mark.parametrize(("no_proxy", "expected"), [("", "proxy"), ("127.0.0.1", "server")])
async def test_the_api_server_is_reached_through_https_proxy(tmp_path, monkeypatch, no_proxy, expected):
    heard = {}

    async def listen(role):
        async def hang_up(reader, writer):
            heard[role] = await reader.read(200)
            writer.close()

        server = await asyncio.start_server(hang_up, "127.0.0.1", 0)
        return server, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    (proxy, proxy_address), (server, address) = await listen("proxy"), await listen("server")
    for name, value in {"https_proxy": f"http://{proxy_address}", "no_proxy": no_proxy}.items():
        monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(name.upper(), value)
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": f"https://{address}"}}],
        "users": [{"name": "test", "user": {"token": "not-for-the-proxy"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    async with proxy, server, connect(kubeconfig) as api:
        with suppress(ApiError):
            await api.call("GET", "/version")
    assert list(heard) == [expected]
    assert heard[expected].startswith(f"CONNECT {address} ".encode()) == (expected == "proxy")
    assert b"not-for-the-proxy" not in heard[expected]


@on_testbed
async def test_full_lists_are_exported_as_a_counter(cluster):
    leader = await cluster.start(rack("a", 1))
    await cluster.settle()
    before = leader.metric("lists_total")
    leader.connection.break_watches("LimitRange", gone=True)
    await cluster.settle()
    assert leader.metric("lists_total") == before + 1
    assert b"# TYPE slicewright_lists_total counter" in generate_latest(leader._registry)
