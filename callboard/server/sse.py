"""Writing frames as server-sent events."""

import math
from collections.abc import Callable
from contextlib import aclosing
from typing import Final

import anyio
import msgspec
from starlette.types import Send

from callboard.domain.errors import CallboardError
from callboard.remote.errors import Problem
from callboard.remote.transport import Frames

HEARTBEAT_S: Final = 15
RECHECK_S: Final = 1
WRITE_BYTES: Final = 32 * 1024
# Events that follow a write within this time share the next one, unless that is full or the last.
GATHER_S: Final = 0.01


class EventStream:
    """One message holds all that was ready, as a JSON array, so its `id` covers all or nothing.

    While a reader stalls, at most two writes are held for it, and its feed is not read.
    """

    def __init__(self, frames: Frames, report: Callable[[CallboardError], Problem]) -> None:
        self._frames = frames
        self._report = report
        self._items: list[bytes] = []
        self._size = 0
        self._cursor: str | None = None
        self._ending = b""
        self._ready = anyio.Event()
        self._taken: anyio.Event | None = None
        self._gathering = anyio.CancelScope()

    async def read(self) -> None:
        try:
            async with aclosing(self._frames):
                async for self._cursor, items in self._frames:  # noqa: B020
                    if len(items) > 2:
                        self._items.append(items[1:-1])
                    self._size += len(items)
                    self._ready.set()
                    if self._size >= WRITE_BYTES:
                        self._gathering.cancel()
                        self._taken = anyio.Event()
                        await self._taken.wait()
            self._ending = b"event: end\ndata: null\n\n"
        except CallboardError as error:
            self._ending = failure(self._report(error))
        self._ready.set()
        self._gathering.cancel()

    async def write(self, send: Send, recheck: Callable[[], object]) -> bytes:
        """Return the last bytes. `recheck` raises if the reader may no longer read."""
        checked, written = anyio.current_time(), -math.inf
        while True:
            if not self._ready.is_set():
                with anyio.move_on_after(HEARTBEAT_S):
                    await self._ready.wait()
            rest_s = written + GATHER_S - anyio.current_time()
            if rest_s > 0 and not self._ending and self._size < WRITE_BYTES:
                with anyio.CancelScope() as self._gathering:
                    await anyio.sleep(rest_s)
            written = anyio.current_time()
            if written - checked > RECHECK_S:
                recheck()
                checked = written
            body = self._take()
            if self._ending:
                return body + self._ending
            await send({"type": "http.response.body", "body": body or b":\n\n", "more_body": True})

    def _take(self) -> bytes:
        self._ready = anyio.Event()
        if self._taken is not None:
            self._taken.set()
        if self._cursor is None:
            return b""
        body = b"id: %b\ndata: [%b]\n\n" % (self._cursor.encode(), b",".join(self._items))
        self._items, self._size, self._cursor = [], 0, None
        return body


def failure(problem: Problem) -> bytes:
    return b"event: failure\ndata: %b\n\n" % msgspec.json.encode(problem)
