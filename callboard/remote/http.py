"""The client's side of HTTP: h11 on kept-alive sockets, since a call should cost little."""

import select
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final
from urllib.parse import urlencode, urlsplit

import anyio
import h11
import msgspec
from anyio.abc import ByteStream, SocketAttribute

from callboard.domain.errors import CallboardError, InvalidInput, Overloaded, RuntimeClosed
from callboard.remote.errors import Problem, Unreachable
from callboard.remote.transport import Dropped, Frame, Frames

CONNECT_TIMEOUT_S: Final = 10
CALL_SILENCE_S: Final = 300
STREAM_SILENCE_S: Final = 45  # Three heartbeats.
MAX_IDLE: Final = 128

_BROKEN: Final = (
    OSError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    h11.RemoteProtocolError,
)


class _Connection:
    def __init__(self, stream: ByteStream) -> None:
        self.stream = stream
        self.http = h11.Connection(h11.CLIENT)
        self.status = 0
        self._poll = select.poll()
        self._poll.register(stream.extra(SocketAttribute.raw_socket), select.POLLIN)

    @property
    def stale(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return bool(self._poll.poll(0))

    @property
    def answered(self) -> bool:
        return self.http.their_state not in (h11.SEND_RESPONSE, h11.SEND_BODY)

    async def send(self, request: h11.Request, body: bytes) -> None:
        events: list[h11.Event] = [request, h11.Data(body), h11.EndOfMessage()]
        self.status = 0
        with _breaking(CALL_SILENCE_S):
            await self.stream.send(b"".join([self.http.send(each) or b"" for each in events]))

    async def receive(self, silence_s: float) -> bytes:
        """What the next read brings of the answer's body."""
        parts: list[bytes | bytearray] = []
        with _breaking(silence_s):
            try:
                self.http.receive_data(await self.stream.receive())
            except anyio.EndOfStream:
                self.http.receive_data(b"")
            while not self.answered and (event := self.http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Data):
                    parts.append(event.data)
                elif isinstance(event, h11.Response):
                    self.status = event.status_code
        return b"".join(parts)


class HttpTransport:
    def __init__(self, url: str, token: str) -> None:
        try:
            parts = urlsplit(url.strip())
            self._port = parts.port or {"http": 80, "https": 443}[parts.scheme]
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
                raise ValueError
            self._headers = [("host", parts.netloc), ("authorization", f"Bearer {token}")]
            self._root = f"{parts.path.rstrip('/')}/v1/"
            h11.Request(method="GET", target=self._root, headers=self._headers)
        except (ValueError, KeyError, h11.LocalProtocolError):
            raise InvalidInput("A server's URL is like http://127.0.0.1:7433.") from None
        self._url = f"{parts.scheme}://{parts.netloc}{parts.path}"
        self._host = parts.hostname
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._idle: list[_Connection] = []
        self._open: set[_Connection] = set()
        self._closed = False

    async def call(self, operation: str, arguments: bytes) -> bytes:
        headers = [("content-type", "application/json"), ("content-length", str(len(arguments)))]
        request = self._request("POST", operation, headers)
        connection = await self._take()
        try:
            await connection.send(request, arguments)
            return await self._rest(connection)
        finally:
            await self._put_back(connection)

    async def stream(self, operation: str, arguments: bytes, cursor: str | None) -> Frames:
        given = msgspec.json.decode(arguments)
        query = urlencode({name: value for name, value in given.items() if value is not None})
        headers = [] if cursor is None else [("last-event-id", cursor)]
        request = self._request("GET", f"{operation}?{query}", headers)
        connection = await self._take()
        try:
            await connection.send(request, b"")
            unparsed = bytearray()
            while not connection.status:
                unparsed += await connection.receive(STREAM_SILENCE_S)
            if connection.status != 200:
                await self._rest(connection, bytes(unparsed))
            searched = 0
            while True:
                frames, ending = _messages(unparsed, searched)
                searched = max(len(unparsed) - 1, 0)
                while ending is not None and not connection.answered:
                    await connection.receive(STREAM_SILENCE_S)
                if connection.answered:
                    break
                for frame in frames:
                    yield frame
                unparsed += await connection.receive(STREAM_SILENCE_S)
        finally:
            await self._put_back(connection)
        for frame in frames:  # A reader that leaves at the last event has cost no connection.
            yield frame
        if ending is None:
            raise Dropped("the stream broke off")
        if (problem := msgspec.json.decode(ending, type=Problem | None)) is not None:
            raise problem.exception()

    async def aclose(self) -> None:
        self._closed = True
        self._idle.clear()
        while self._open:
            await anyio.aclose_forcefully(self._open.pop().stream)

    def _request(self, method: str, path: str, headers: list[tuple[str, str]]) -> h11.Request:
        return h11.Request(method=method, target=self._root + path, headers=self._headers + headers)

    async def _rest(self, connection: _Connection, start: bytes = b"") -> bytes:
        parts = [start]
        while not connection.answered:
            parts.append(await connection.receive(CALL_SILENCE_S))
        body, status = b"".join(parts), connection.status
        if status == 200:
            return body
        try:
            error: Exception = msgspec.json.decode(body, type=Problem).exception()
        except msgspec.DecodeError:  # It is a proxy's answer, or another program's.
            kind = {429: Overloaded, 502: Dropped, 503: Dropped, 504: Dropped}
            error = kind.get(status, CallboardError)(f"{self._url} answered with status {status}.")
        raise error

    async def _take(self) -> _Connection:
        while self._idle:
            if not (connection := self._idle.pop()).stale:
                return connection
            await self._close(connection)
        if self._closed:
            raise RuntimeClosed("The client is closed.")
        try:
            with anyio.fail_after(CONNECT_TIMEOUT_S):
                stream: ByteStream = await (
                    anyio.connect_tcp(self._host, self._port)
                    if self._tls is None
                    else anyio.connect_tcp(
                        self._host, self._port, ssl_context=self._tls, tls_standard_compatible=False
                    )
                )
            raw = stream.extra(SocketAttribute.raw_socket)
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        except (*_BROKEN, anyio.EndOfStream) as error:
            cause = error.__cause__ or error
            raise Unreachable(f"No server answers at {self._url}: {cause!r}.") from error
        self._open.add(connection := _Connection(stream))
        return connection

    async def _put_back(self, connection: _Connection) -> None:
        http = connection.http
        whole = http.our_state is http.their_state is h11.DONE
        if whole and len(self._idle) < MAX_IDLE and not self._closed:
            http.start_next_cycle()
            self._idle.append(connection)
        else:
            await self._close(connection)

    async def _close(self, connection: _Connection) -> None:
        self._open.discard(connection)
        await anyio.aclose_forcefully(connection.stream)


@contextmanager
def _breaking(silence_s: float) -> Iterator[None]:
    try:
        with anyio.fail_after(silence_s):
            yield
    except _BROKEN as error:
        raise Dropped(f"the connection broke ({type(error).__name__})") from error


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
