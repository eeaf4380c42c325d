"""The client's side of HTTP, on the kept-alive connections that model providers are called over."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Final
from urllib.parse import urlencode

import httpx2
import msgspec

from callboard.domain.errors import CallboardError, InvalidInput, Overloaded, RuntimeClosed
from callboard.harness.providers import link
from callboard.harness.providers.connections import Connections
from callboard.harness.providers.response import Response
from callboard.remote.errors import Problem, Unreachable
from callboard.remote.transport import Dropped, Frame, Frames

CALL_SILENCE_S: Final = 300
STREAM_SILENCE_S: Final = 45  # Three heartbeats.

# What it means when a proxy in between answers for itself.
_PROXY_ERRORS: Final = {429: Overloaded, 502: Dropped, 503: Dropped, 504: Dropped}


class HttpTransport:
    def __init__(self, url: str, token: str) -> None:
        self._url = url.strip().rstrip("/")
        self._connections = Connections(_root(self._url))
        self._headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        self._closed = False

    async def call(self, operation: str, arguments: bytes) -> bytes:
        async with self._answer("POST", operation, {}, arguments, CALL_SILENCE_S) as response:
            return await _rest(response)

    async def stream(self, operation: str, arguments: bytes, cursor: str | None) -> Frames:
        given = msgspec.json.decode(arguments)
        query = urlencode({name: value for name, value in given.items() if value is not None})
        path, headers = f"{operation}?{query}", {"last-event-id": cursor} if cursor else {}
        unparsed = bytearray()
        async with self._answer("GET", path, headers, b"", STREAM_SILENCE_S) as response:
            while True:
                if not (more := await response.read()):
                    raise Dropped("the stream broke off")
                searched = max(len(unparsed) - 1, 0)
                unparsed += more
                frames, ending = _messages(unparsed, searched)
                if ending is not None:
                    await _rest(response)
                    break
                for frame in frames:
                    yield frame
        for frame in frames:  # A reader that leaves at the last event has cost no connection.
            yield frame
        if (problem := msgspec.json.decode(ending, type=Problem | None)) is not None:
            raise problem.exception()

    async def aclose(self) -> None:
        self._closed = True
        await self._connections.aclose()

    @asynccontextmanager
    async def _answer(
        self, method: str, path: str, headers: dict[str, str], body: bytes, silence_s: float
    ) -> AsyncIterator[Response]:
        if self._closed:
            raise RuntimeClosed("The client is closed.")
        try:
            response = await self._connections.request(
                method, path, self._headers | headers, body, silence_s, resend=False
            )
            try:
                if response.status != 200:
                    raise self._refusal(response.status, await _rest(response))
                yield response
            finally:
                self._connections.release(response)
        except link.Unreachable as error:
            raise Unreachable(f"No server answers at {self._url}: {error}.") from error
        except link.LinkError as error:
            raise Dropped(f"the connection broke ({error})") from error

    def _refusal(self, status: int, body: bytes) -> Exception:
        try:
            return msgspec.json.decode(body, type=Problem).exception()
        except msgspec.DecodeError:
            kind = _PROXY_ERRORS.get(status, CallboardError)
            return kind(f"{self._url} answered with status {status}")


def _root(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        root = httpx2.URL(f"{url}/v1/")
        plain = not (root.userinfo or root.query or root.fragment)
        if root.scheme in ("http", "https") and root.host and (root.port or 0) < 2**16 and plain:
            return root
    raise InvalidInput("A server's URL is like http://127.0.0.1:7433.")


async def _rest(response: Response) -> bytes:
    parts = []
    while part := await response.read():
        parts.append(part)
    return b"".join(parts)


def _messages(unparsed: bytearray, searched: int) -> tuple[list[Frame], bytes | None]:
    """Take out the whole messages that `server/sse.py` wrote: frames, and the data of the last."""
    frames, ending = [], None
    if (end := unparsed.rfind(b"\n\n", searched)) >= 0:
        for message in bytes(unparsed[:end]).split(b"\n\n"):
            head, _, data = message.partition(b"\ndata: ")
            if head.startswith(b"id: "):
                frames.append(Frame(head[4:].decode(), data))
            elif head.startswith(b"event: "):
                ending = data
        del unparsed[: end + 2]
    return frames, ending
