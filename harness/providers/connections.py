"""Kept-alive connections to one server."""

import ssl
import urllib.request
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import cache
from typing import Final, cast

import anyio
import httpx2

_KEEP_ALIVE_S: Final = 50.0
_CONNECT_TIMEOUT_S: Final = 30.0
_LIMITS: Final = httpx2.Limits(max_connections=1, keepalive_expiry=_KEEP_ALIVE_S)
_DROPPED: Final = (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError)

Chunks = AsyncGenerator[bytes, None]


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _proxy_for(url: httpx2.URL) -> str | None:
    if url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class Connections:
    """A stack of transports that hold one connection each.

    The pool of httpx2 walks all its connections as each request starts and ends, which makes many
    streams quadratic. Here both take constant time.
    """

    def __init__(self, url: httpx2.URL) -> None:
        self._url = url
        self._proxy = _proxy_for(url)
        self._idle: deque[tuple[httpx2.AsyncHTTPTransport, float]] = deque()
        self._busy: set[httpx2.AsyncHTTPTransport] = set()

    @asynccontextmanager
    async def post(
        self, headers: dict[str, str], body: bytes, idle_timeout_s: float
    ) -> AsyncIterator[tuple[httpx2.Response, Chunks]]:
        """Send a request. This opens no cancel scope, so a generator may yield inside it."""
        timeout = httpx2.Timeout(idle_timeout_s, connect=_CONNECT_TIMEOUT_S).as_dict()
        request = httpx2.Request(
            "POST", self._url, headers=headers, content=body, extensions={"timeout": timeout}
        )
        reused = bool(self._idle)
        transport = self._idle.pop()[0] if reused else self._open()
        self._busy.add(transport)
        response = None
        try:
            try:
                response = await transport.handle_async_request(request)
            except _DROPPED:
                if not reused:
                    raise
                # The server closed the connection while it lay idle. This opens another.
                response = await transport.handle_async_request(request)
            stream = cast(httpx2.AsyncByteStream, response.stream)
            async with aclosing(cast(Chunks, aiter(stream))) as chunks:
                yield response, chunks
        finally:
            with anyio.CancelScope(shield=True):
                if response is not None:
                    await response.aclose()
                await self._put_back(transport, keep=response is not None)

    async def aclose(self) -> None:
        transports = [*self._busy, *(transport for transport, _ in self._idle)]
        self._busy.clear()
        self._idle.clear()
        with anyio.CancelScope(shield=True):
            for transport in transports:
                await transport.aclose()

    def _open(self) -> httpx2.AsyncHTTPTransport:
        return httpx2.AsyncHTTPTransport(verify=_tls(), limits=_LIMITS, proxy=self._proxy)

    async def _put_back(self, transport: httpx2.AsyncHTTPTransport, *, keep: bool) -> None:
        now = anyio.current_time()
        keep = keep and transport in self._busy
        self._busy.discard(transport)
        if keep:
            self._idle.append((transport, now))
        else:
            await transport.aclose()
        while self._idle and now - self._idle[0][1] > _KEEP_ALIVE_S:
            await self._idle.popleft()[0].aclose()
