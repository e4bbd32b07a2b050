"""The faults of a watch that a real API server cannot be made to show on demand."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from slicewright.controller.kinds import SLICE, WATCHED
from slicewright.controller.redaction import redact
from slicewright.kube.api import connect
from slicewright.kube.informers import Informers
from slicewright.kube.kinds import NODE
from slicewright.model import InputError
from tests.runtime.harness import until


def node(name):
    return {"metadata": {"name": name, "resourceVersion": "1"}}


class FakeApiServer:
    """An API server with no CRDs. It serves only the lists and events of nodes that a test queues."""

    def __init__(self):
        self.lists, self.events = asyncio.Queue(), asyncio.Queue()
        self.watched_from = []
        self.informers = Informers(WATCHED, redact, lambda *_: None)

    def list(self, *names, status=200, **metadata):
        page = {"metadata": {"resourceVersion": "1"} | metadata, "items": list(map(node, names))}
        self.lists.put_nowait(web.json_response(page, status=status))

    async def handle(self, request):
        if request.path not in [kind.path() for kind in WATCHED if not kind.optional]:
            raise web.HTTPNotFound
        is_nodes = request.path == NODE.path()
        if "watch" not in request.query:
            empty = {"metadata": {"resourceVersion": "1"}, "items": []}
            return await self.lists.get() if is_nodes else web.json_response(empty)
        response = web.StreamResponse()
        await response.prepare(request)
        self.watched_from += [request.query["resourceVersion"]] * is_nodes
        while event := await (self.events if is_nodes else asyncio.Queue()).get():
            await response.write(json.dumps(event).encode() + b"\n")
            if event["type"] == "ERROR":
                break
        return response

    async def shows(self, *names):
        await until(lambda: list(self.informers[NODE]) == list(names) and not self.informers.stale)


@pytest.fixture
async def api_server(tmp_path):
    api_server, app = FakeApiServer(), web.Application()
    app.router.add_get("/{path:.*}", api_server.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": str(server.make_url(""))}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with connect(tmp_path / "kubeconfig") as api:
            running = asyncio.create_task(api_server.informers.run(api))
            yield api_server
            running.cancel()
            await asyncio.wait([running])


async def test_after_410_the_kind_is_stale_until_a_new_list_has_shown_what_was_missed(api_server):
    api_server.list("kept", "deleted")
    await api_server.shows("kept", "deleted")
    assert SLICE not in api_server.informers.versions
    api_server.events.put_nowait({"type": "ERROR", "object": {"code": 410, "message": "too old"}})
    await until(lambda: api_server.informers.stale == {NODE})
    api_server.list("kept", "added")
    await api_server.shows("kept", "added")


async def test_a_list_that_expires_between_pages_is_never_half_applied(api_server):
    api_server.list("first", **{"continue": "token"})
    api_server.list(status=410)
    await until(lambda: api_server.lists.empty() and api_server.informers.stale == {NODE})
    assert (api_server.informers[NODE], api_server.informers.synced) == ({}, False)
    api_server.list("second", **{"continue": "token"})
    api_server.list("third")
    await api_server.shows("second", "third")


async def test_a_watch_that_ends_goes_on_from_its_last_bookmark(api_server):
    api_server.list("kept")
    api_server.events.put_nowait({"type": "ADDED", "object": node("added")})
    api_server.events.put_nowait({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}})
    api_server.events.put_nowait(None)
    await until(lambda: api_server.watched_from == ["1", "7"])
    await api_server.shows("kept", "added")


@pytest.mark.parametrize("text", [None, "", "users: [{user: {token: hunter2}", "hunter2", "{}"])
async def test_a_bad_kubeconfig_is_named_but_never_quoted(tmp_path, text):
    file = tmp_path / "kubeconfig"
    if text is not None:
        file.write_text(text)
    with pytest.raises(InputError, match=str(file)) as refusal:
        async with connect(file):
            pass
    assert "hunter2" not in str(refusal.value)
