"""One HTTP/1.1 exchange over a byte stream."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Self

import anyio
import h11
from anyio.abc import ByteStream

Headers = Iterable[tuple[bytes, bytes]]
_HOP_BY_HOP = frozenset(
    (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"upgrade", b"te")
)


class Refusal(Exception):
    """Ends an exchange with this status and a line of text."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def end_to_end(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name.lower() not in _HOP_BY_HOP]


def header(request: h11.Request, name: bytes) -> bytes:
    return next((value for key, value in request.headers if key == name), b"")


class Wire:
    """Either side of it. Iterating gives the body that the other side sends."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, max_incomplete_event_size=2**16)
        self._unread = b""

    async def next_event(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if self.http.they_are_waiting_for_100_continue:
                await self.send(h11.InformationalResponse(status_code=100, headers=[]))
            try:
                self.http.receive_data(await self.stream.receive())
            except anyio.EndOfStream:
                self.http.receive_data(b"")
        return event

    def unread(self, data: bytes) -> None:
        """Put back the start of the body."""
        self._unread = data

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if data := self._unread:
            self._unread = b""
            return data
        if self.http.their_state is h11.SEND_BODY:
            event = await self.next_event()
            if isinstance(event, h11.Data):
                return bytes(event.data)
        raise StopAsyncIteration

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send(data)

    async def start_reply(self, status: int, headers: Headers) -> None:
        reason = next((known.phrase for known in HTTPStatus if known == status), "")
        headers = [*headers, (b"connection", b"close")]
        await self.send(h11.Response(status_code=status, headers=headers, reason=reason))

    async def reply(self, status: int, body: bytes, headers: Headers) -> None:
        """Answer in full. The request is read out first, or its sender would see only a reset."""
        if not self.http.they_are_waiting_for_100_continue:
            async for _ in self:
                pass
        await self.start_reply(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.send(h11.Data(body))
        await self.send(h11.EndOfMessage())
