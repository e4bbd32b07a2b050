"""One process's connection to the in-memory API server, with the faults that a network can have.

Only the HTTP session is replaced, so the product's own client does the paging, watching and retrying.
"""

import asyncio
from collections import deque
from types import SimpleNamespace
from typing import NamedTuple

import aiohttp
import msgspec

from slicewright.kube.api import Api, ApiError
from tests.testbed.api_rules import refusal
from tests.testbed.store import Change

_MESSAGES = {429: "Too many requests, please try again later.", 403: "forbidden", 500: "Internal error"}


class Call(NamedTuple):
    """A request, as the client made it."""

    method: str
    path: str
    body: dict | None
    params: dict


class Fault(NamedTuple):
    """What goes wrong with one request."""

    status: int = 0
    """The reply's status. With 0 the reply is lost, and the client times out. With 200 it is only slow."""
    retry_after: int | None = None
    applied: bool = False
    """Whether the write takes effect all the same."""
    delay: float = 0.0
    """The seconds until the server gets to the request. It does so even if the client has given up."""
    message: str = ""


class Connection:
    """The session of a real `Api`."""

    def __init__(self, server, name):
        self.name = name
        self.intercept = None
        """A function of a Call that returns a Fault or None."""
        self.watch_delay = None
        """A function of a kind's name that returns by how many seconds an event is late."""
        self.latency = 0.001
        """The seconds that each request takes. Without any, a client that spins would stop the clock."""
        self.is_closed = False
        self._server = server
        self._watches = []
        self.api = Api(self, None)
        self.api._configuration = _configuration()
        self.api.load_credentials = self._load_credentials

    def break_watches(self, kind=None, gone=False):
        """Cut the watches of one kind, or of all. If `gone`, end them with a 410, which forces a list."""
        for watch in [*self._watches]:
            if kind is None or watch.kind == self._server.kind(kind):
                watch.cut(gone)

    def close(self):
        """Kill the process: no request of it reaches the server any more, and nothing reaches it."""
        self.is_closed = True
        for watch in self._watches:
            watch.silence()

    async def request(self, method, url, *, params, data, timeout, **_):
        call = Call(method, url, None if data is None else msgspec.json.decode(data), dict(params or {}))
        if self.is_closed:
            raise aiohttp.ClientConnectionError("the connection is closed")
        fault = self.intercept(call) if self.intercept else None
        loop = asyncio.get_running_loop()
        reply, delay = loop.create_future(), self.latency + (fault.delay if fault else 0)
        loop.call_later(delay, self._serve, call, fault, reply)
        if fault is None:
            return await reply
        # Python 3.11's wait_for swallows a cancellation that comes with the reply, and aiohttp does not.
        async with asyncio.timeout(timeout.total):
            return await reply

    def _serve(self, call, fault, reply):
        try:
            if self.is_closed:
                raise aiohttp.ClientConnectionError("the connection is closed")
            response = self._respond(call, fault)
        except Exception as error:  # A fault in a stand-in must reach the test.
            if not reply.done():
                reply.set_exception(error)
            return
        self._server.calls.append((self.name, call, response.status))
        if response.status and not reply.done():
            reply.set_result(response)

    def _respond(self, call, fault):
        if fault is None or 200 <= fault.status < 300:
            return self._handle(call)
        if fault.applied:
            self._handle(call)
        message = fault.message or _MESSAGES.get(fault.status, "refused")
        return _failure(refusal(fault.status, message, fault.retry_after))

    def _handle(self, call):
        try:
            if call.params.get("watch"):
                kind, _, namespace, _, _ = self._server.route(call.path)
                return _Watch(self, self._server.store, kind, namespace, call.params)
            return _Response(201 if call.method == "POST" else 200, self._server.request(*call))
        except ApiError as error:
            return _failure(error)

    async def _load_credentials(self):
        self.api._configuration = _configuration()


def _configuration():
    async def no_token(_):
        return None

    return SimpleNamespace(host="", tls_server_name=None, proxy=None, get_api_key_with_prefix=no_token)


def _status(code, message):
    return {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message}


def _failure(error):
    response = _Response(error.status, _status(error.status, str(error)))
    if seconds := getattr(error, "retry_after", 0):
        response.headers["Retry-After"] = str(int(seconds))
    return response


class _Response:
    def __init__(self, status, body):
        self.status, self.ok, self.headers, self._body = status, status < 400, {}, body

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def read(self):
        return msgspec.json.encode(self._body)


class _Watch(_Response):
    """A streamed reply. It follows the store from when the client starts to read it."""

    def __init__(self, connection, store, kind, namespace, params):
        super().__init__(200, None)
        self.kind, self.content = kind, self
        self._connection, self._store, self._namespace, self._params = connection, store, namespace, params
        self._loop = asyncio.get_running_loop()
        self._on_the_way = deque()
        """Pairs of an arrival time and a line. None ends the stream, and an exception breaks it."""
        self._news = asyncio.Event()

    async def __aenter__(self):
        self._end = self._loop.call_later(float(self._params.get("timeoutSeconds", 1800)), self._finish)
        self._store.watchers[self.kind].append(self._on_change)
        self._connection._watches.append(self)
        since = int(self._params["resourceVersion"])
        if self._connection.is_closed:
            self.silence()
        elif since < self._store.compacted:
            self.cut(gone=True)
        else:
            for change in self._store.changes_since(self.kind, since):
                self._on_change(change)
        return self

    async def __aexit__(self, *_):
        self._stop_following()
        self._connection._watches.remove(self)

    async def iter_any(self):
        while True:
            if not self._on_the_way or self._on_the_way[0][0] > self._loop.time() + 1e-6:
                await self._wait()
                continue
            _, line = self._on_the_way.popleft()
            if line is None:
                return
            if isinstance(line, Exception):
                raise line
            yield line

    def silence(self):
        self._stop_following()
        self._on_the_way.clear()

    def cut(self, gone):
        self.silence()
        expired = Change(0, "ERROR", _status(410, "too old resource version"))
        self._send(expired.line if gone else aiohttp.ClientPayloadError("the connection was reset"))

    async def _wait(self):
        self._news.clear()
        timer = self._loop.call_at(self._on_the_way[0][0], self._news.set) if self._on_the_way else None
        await self._news.wait()
        if timer:
            timer.cancel()

    def _on_change(self, change):
        if self._namespace in ("", change.obj["metadata"].get("namespace")):
            delay = self._connection.watch_delay
            self._send(change.line, (delay(self.kind.name) or 0) if delay else 0)

    def _send(self, line, delay=0):
        self._on_the_way.append((self._loop.time() + delay, line))
        self._news.set()

    def _finish(self):
        self._stop_following()
        if self._params.get("allowWatchBookmarks"):
            mark = {"kind": self.kind.name, "metadata": {"resourceVersion": str(self._store.version)}}
            self._send(Change(0, "BOOKMARK", mark).line)
        self._send(None)

    def _stop_following(self):
        self._end.cancel()
        if self._on_change in (watchers := self._store.watchers[self.kind]):
            watchers.remove(self._on_change)
