"""Calls and streams that outlast a server's restart, over any transport."""

import random
from contextlib import suppress
from typing import Any, Final, Self
from weakref import WeakSet

import anyio

from callboard.domain.errors import NotFound, Overloaded, RuntimeClosed, Unconfirmed
from callboard.remote.errors import Unreachable
from callboard.remote.operations import OPERATIONS, Operation
from callboard.remote.transport import Dropped, Frames, Transport
from callboard.run import Run
from callboard.store.feeds import Page

CURSOR: Final = OPERATIONS["chat/cursor"]
FIRST_PAUSE_S: Final = 0.05
LONGEST_PAUSE_S: Final = 1.0
# A try that lasted this long had reached a server, so an outage after it is a new one.
HEALTHY_S: Final = 15.0


class Client:
    """Each call tries for `patience_s` to get through an outage."""

    def __init__(self, transport: Transport, patience_s: float) -> None:
        self.patience_s = patience_s
        self.closed = False
        self.transport = transport
        self.unplaced = WeakSet[Batches]()

    async def call(self, operation: Operation, arguments: bytes, *, once: bool = False) -> Any:
        # A feed starts where it was made. Making it is no call, so the next call asks where.
        if self.unplaced and operation is not CURSOR:
            for batches in list(self.unplaced):
                with suppress(NotFound):
                    await batches.place()
                self.unplaced.discard(batches)
        outage, doubt = _Outage(self), None
        while True:
            try:
                return operation.decode_result(await self.transport.call(operation.name, arguments))
            except (Dropped, Unconfirmed) as error:
                if operation.manner not in ("reads", "waits"):
                    doubt = error
                if once or (isinstance(error, Unconfirmed) and outage.tries):
                    raise _unconfirmed(error) from None
                failure: Exception = error
            except (Unreachable, RuntimeClosed, Overloaded) as error:
                failure = error
            if not await outage.pause(failure):
                raise outage.verdict(failure) if doubt is None else _unconfirmed(doubt)

    async def aclose(self) -> None:
        self.closed = True
        await self.transport.aclose()


class Batches:
    """Its cursor moves only as it returns a batch, so it is safe to cancel, like a local feed.

    With `address`, it starts where that conversation's feed stands now.
    """

    def __init__(
        self, client: Client, operation: Operation, arguments: bytes, address: bytes | None
    ) -> None:
        self._client = client
        self._operation = operation
        self._arguments = arguments
        self._address = address
        self._cursor: str | None = None
        self._frames: Frames | None = None
        self._ended = False
        if address is not None:
            client.unplaced.add(self)

    def __aiter__(self) -> Self:
        return self

    async def place(self) -> None:
        if self._cursor is None and self._address is not None:
            cursor = await self._client.call(CURSOR, self._address)
            self._cursor = self._cursor or cursor

    async def __anext__(self) -> Page[Any]:
        await self.place()
        client, operation, outage = self._client, self._operation, _Outage(self._client)
        while not self._ended:
            frames = self._frames or client.transport.stream(
                operation.name, self._arguments, self._cursor
            )
            self._frames = None  # Any exception, a cancellation too, finishes a generator.
            try:
                cursor, items = await anext(frames)
            except (Dropped, Unreachable, RuntimeClosed, Overloaded) as error:
                if not await outage.pause(error):
                    raise outage.verdict(error) from None
                continue
            page = Page(operation.decode_result(items))
            self._frames, self._cursor, page.cursor = frames, cursor, cursor
            if page:
                if operation.handle is Run and page[-1].type == "done":
                    self._ended = True
                    with anyio.CancelScope(shield=True):
                        await frames.aclose()
                return page
        raise StopAsyncIteration


class _Outage:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._began = self._tried = 0.0
        self.tries = 0

    async def pause(self, error: Exception) -> bool:
        """Whether to try again. Overload is the caller's to handle, unless an outage caused it."""
        if self._client.closed or (isinstance(error, Overloaded) and not self.tries):
            return False
        now = anyio.current_time()
        if not self.tries or now - self._tried > HEALTHY_S:
            self._began, self.tries = now, 0
        if now - self._began >= self._client.patience_s:
            return False
        pause_s = min(FIRST_PAUSE_S * 2 ** min(self.tries, 10), LONGEST_PAUSE_S)
        self.tries += 1
        await anyio.sleep(pause_s * random.uniform(0.5, 1))
        self._tried = anyio.current_time()
        return True

    def verdict(self, error: Exception) -> Exception:
        if self._client.closed:
            return RuntimeClosed("The client is closed.")
        if isinstance(error, Dropped):
            return Unreachable(f"The server does not answer: {error}.")
        return error


def _unconfirmed(error: Exception) -> Exception:
    if isinstance(error, Unconfirmed):
        return error
    return Unconfirmed(f"The call may or may not have taken effect, because {error}.")
