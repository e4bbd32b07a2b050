"""Forwarding of extender calls from a standby to the leader, so that a scheduler may call either replica."""

import ssl

import aiohttp
from aiohttp import web

from slicewright.runtime import UnavailableError

_FORWARDED = "X-Slicewright-Forwarded"
# A bind call is held for as long as its gang takes, and ends when its caller hangs up.
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=3)


class Forwarder:
    """A proxy to the leader. It forwards a call at most once, so that two replicas cannot loop."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._session: aiohttp.ClientSession | None = None

    async def forward(self, request: web.Request, body: bytes, leader: str) -> web.Response:
        if _FORWARDED in request.headers:
            raise UnavailableError("the leader is changing; call again")
        if self._tls is not None and not leader.startswith("https://"):
            raise UnavailableError("the leader does not advertise an https address; check its --advertise")
        if self._session is None:
            self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=_TIMEOUT)
        headers = {_FORWARDED: "1", "Content-Type": "application/json"}
        if authorization := request.headers.get("Authorization"):
            headers["Authorization"] = authorization
        url = leader.rstrip("/") + request.path
        try:
            async with self._session.post(
                url, data=body, headers=headers, ssl=self._tls or True, allow_redirects=False
            ) as reply:
                return web.Response(
                    status=reply.status, body=await reply.read(), content_type=reply.content_type
                )
        except (aiohttp.ClientError, TimeoutError):
            raise UnavailableError("the leader does not answer; call again") from None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
