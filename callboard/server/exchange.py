"""One HTTP request and its answer."""

from collections.abc import Callable
from typing import Final

import anyio
import msgspec
from starlette.types import Receive, Scope, Send

from callboard.domain.errors import InvalidInput
from callboard.remote.errors import Problem, TooLarge

BODY_TIMEOUT_S: Final = 120
DRAIN_TIMEOUT_S: Final = 10

Headers = list[tuple[bytes, bytes]]

_ALWAYS: Final = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_STREAM: Final = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no"), *_ALWAYS]
_ADVICE: Final[dict[int, Headers]] = {
    401: [(b"www-authenticate", b"Bearer")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.send = send
        self.streaming = False
        self._receive = receive
        self._unread = True
        self._headers: dict[bytes, bytes] = dict(scope["headers"])

    def header(self, name: bytes) -> str | None:
        value = self._headers.get(name)
        return None if value is None else value.decode("latin-1")

    def body_size(self, most: int) -> int:
        """As much as the body may take up, known before it is read."""
        if b"transfer-encoding" in self._headers:
            return most
        if (size := int(self._headers.get(b"content-length", 0))) > most:
            raise TooLarge(f"The request has {size:,} bytes; the limit is {most:,}.")
        return size

    async def body(self, most: int) -> bytes:
        body = bytearray()
        with anyio.move_on_after(BODY_TIMEOUT_S):
            while self._unread:
                message = await self._receive()
                self._unread = message.get("more_body", False)
                body += message.get("body", b"")
                if len(body) > most:
                    raise TooLarge(f"The request is larger than the limit of {most:,} bytes.")
            if message["type"] == "http.request":
                return bytes(body)
        raise InvalidInput("The request's body did not arrive whole.")

    async def when_gone(self, then: Callable[[], object]) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        then()

    async def answer(self, body: bytes, status: int = 200, *more: tuple[bytes, bytes]) -> None:
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        headers += (*_ALWAYS, *_ADVICE.get(status, ()), *more)
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body", "body": body, "more_body": self._unread})
        if self._unread:
            # A client that is still writing would otherwise see a reset, and not the refusal.
            with anyio.move_on_after(DRAIN_TIMEOUT_S):
                while (await self._receive()).get("more_body"):
                    pass
            await self.finish(b"")

    async def refuse(self, problem: Problem) -> None:
        await self.answer(msgspec.json.encode(problem), problem.status)

    async def start_stream(self) -> None:
        self.streaming = True
        await self.send({"type": "http.response.start", "status": 200, "headers": _STREAM})

    async def finish(self, body: bytes) -> None:
        await self.send({"type": "http.response.body", "body": body})
