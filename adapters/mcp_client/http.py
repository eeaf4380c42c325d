"""A server that is reached over streamable HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Final

import httpx2
from mcp.client.streamable_http import streamable_http_client

from callboard.domain.mcp import McpFailure, McpServer

_TIMEOUT: Final = httpx2.Timeout(30, read=None)  # A call has a time-out of its own.


class HttpLink:
    """A broken connection fails its own call only, since each call has one to itself."""

    def __init__(self, server: McpServer, max_bytes: int) -> None:
        self._server = server
        self._max_bytes = max_bytes
        self._refusal = ""

    def evidence(self) -> str:
        """What is known of why the server failed."""
        return self._refusal

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        server = self._server
        for name, value in server.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise McpFailure(f"The header {name} holds a character that cannot be sent.")
        client = httpx2.AsyncClient(
            # Without compression, the bytes that are counted are the bytes that are kept.
            headers={"Accept-Encoding": "identity", **server.headers},
            timeout=_TIMEOUT,
            event_hooks={"response": [self._inspect]},
        )
        transport = streamable_http_client(
            server.url or "",
            http_client=client,
            max_sse_event_size=self._max_bytes,
            keep_open_on_network_error=True,
        )
        async with client, transport as streams:
            yield streams

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._refusal = f"It answered HTTP {response.status_code}." if response.is_error else ""
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream, self._max_bytes)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, max_bytes: int) -> None:
        self._stream = stream
        self._max_bytes = max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        count = 0
        async for chunk in self._stream:
            if (count := count + len(chunk)) > self._max_bytes:
                raise httpx2.ReadError(f"It sent more than {self._max_bytes:,} bytes.")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
