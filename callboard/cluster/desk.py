"""Where a shard's owner takes calls."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, aclosing, asynccontextmanager, suppress
from typing import Final, cast

import msgspec
from nats.aio.msg import Msg

from callboard.cluster.address import OUTAGE
from callboard.cluster.log import Log
from callboard.cluster.wire import POLL_S, Ask, Call, Reply, decode_ask, encode
from callboard.domain.errors import CallboardError, InvalidInput, RuntimeClosed
from callboard.remote.errors import Problem, TooLarge
from callboard.remote.operations import OPERATIONS
from callboard.remote.tokens import OWNER, Keyring, Tokens
from callboard.runtime import Runtime
from callboard.server.api import problem_of
from callboard.server.capacity import Capacity, ServerLimits
from callboard.server.dispatcher import Dispatcher

FORGET_AFTER_S: Final = 20.0
CLOSING_GRACE_S: Final = 3.0
MOVING: Final = RuntimeClosed("The workspace's shard is moving to another worker. Try again.")


class Room:
    """What one worker takes on, over all its shards."""

    def __init__(self, limits: ServerLimits) -> None:
        self.request_bytes = limits.request_bytes
        self.exchanges = Capacity("calls and streams", limits.calls + limits.streams, 1)
        self.bytes = Capacity("bytes in progress", limits.buffered_bytes, 1)


class _Exchange:
    def __init__(self) -> None:
        self.body = bytearray()
        self.held = ExitStack()
        self.replies: AsyncGenerator[Reply, None] | None = None
        self.next: asyncio.Future[Reply] | None = None
        self.acts = False
        self.heard_at = time.monotonic()


class Desk:
    def __init__(self, runtime: Runtime, log: Log, room: Room) -> None:
        # Tokens are the affair of `callboard serve`, and `_start` refuses their operations.
        self._dispatcher = Dispatcher(runtime, cast(Keyring, None))
        self._log = log
        self._room = room
        self._exchanges: dict[str, _Exchange] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._closing = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Calls come to this tenure's own subject, so no call ever reaches two owners."""
        cluster, log = self._log.cluster, self._log
        subscriptions = [
            await cluster.nats.subscribe(cluster.subject("call", log.owner), cb=self._hear),
            await cluster.nats.subscribe(cluster.subject("owner", log.shard), cb=self._introduce),
        ]
        try:
            yield
        finally:
            self._closing = True
            for name, exchange in list(self._exchanges.items()):
                if not exchange.acts:
                    self._forget(name)
            if self._answering and log.failure is None:
                await asyncio.wait(self._answering, timeout=CLOSING_GRACE_S)
            for name, exchange in list(self._exchanges.items()):
                exchange.acts = False
                self._forget(name)
            for subscription in subscriptions:
                with suppress(*OUTAGE):
                    await asyncio.wait_for(subscription.drain(), 1)  # type: ignore[no-untyped-call]
            if self._answering:
                await asyncio.wait(self._answering, timeout=1)

    def sweep(self) -> None:
        """Forget the clients that have stopped asking. One that comes back resumes by cursor."""
        oldest = time.monotonic() - FORGET_AFTER_S
        for name, exchange in list(self._exchanges.items()):
            if exchange.heard_at < oldest and not (exchange.acts and _busy(exchange)):
                self._forget(name)

    async def _introduce(self, message: Msg) -> None:
        if self._log.current and not self._closing:
            await message.respond(self._log.owner.encode())

    async def _hear(self, message: Msg) -> None:
        task = asyncio.create_task(self._answer(message))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def _answer(self, message: Msg) -> None:
        name = ""
        try:
            ask = decode_ask(message.data)
            name = ask.id
            reply = await self._reply(ask)
        except msgspec.DecodeError as error:
            reply = _error(Problem.of(InvalidInput(f"This is no call of Callboard's: {error}")))
        except CallboardError as error:
            reply = _error(Problem.of(error))
        if reply.kind in ("result", "end", "error", "dropped"):
            self._forget(name)
        if message.reply:
            with suppress(*OUTAGE):
                await message.respond(encode(reply))

    async def _reply(self, ask: Ask) -> Reply:
        if ask.kind in ("piece", "start"):
            self._take(ask)
            if ask.kind == "piece":
                return Reply("wait")
        exchange = self._exchanges.get(ask.id)
        if exchange is None or exchange.replies is None:
            return Reply("dropped")
        if ask.kind == "cancel":
            return Reply("wait" if exchange.acts and _busy(exchange) else "dropped")
        exchange.heard_at = time.monotonic()
        coming = exchange.next = exchange.next or asyncio.ensure_future(anext(exchange.replies))
        await asyncio.wait([coming], timeout=POLL_S)
        if coming.cancelled() or not (exchange.acts or self._log.current):
            return Reply("dropped")
        if not coming.done():
            return Reply("wait")
        exchange.next = None
        return coming.result()

    def _take(self, ask: Ask) -> None:
        if self._closing or not self._log.current:
            raise MOVING.with_traceback(None)
        if (exchange := self._exchanges.get(ask.id)) is None:
            exchange = self._exchanges[ask.id] = _Exchange()
            exchange.held.enter_context(self._room.exchanges.held(OWNER))
        if ask.at != len(exchange.body) or exchange.replies is not None:
            raise RuntimeClosed("A part of the request was lost. Try again.")
        if ask.at + len(ask.data) > self._room.request_bytes:
            raise TooLarge(f"A request may have up to {self._room.request_bytes:,} bytes.")
        exchange.held.enter_context(self._room.bytes.held(OWNER, len(ask.data)))
        exchange.body += ask.data
        exchange.heard_at = time.monotonic()
        if ask.kind == "start":
            operation = OPERATIONS.get(ask.call.operation) if ask.call else None
            if ask.call is None or operation is None or operation.handle is Tokens:
                raise InvalidInput("The worker has no such operation. Is its Callboard older?")
            exchange.acts = operation.manner not in ("reads", "waits")
            exchange.replies = self._replies(ask.call, bytes(exchange.body), operation.streams)
            exchange.body.clear()

    async def _replies(self, call: Call, body: bytes, streams: bool) -> AsyncGenerator[Reply, None]:
        dispatcher, size = self._dispatcher, self._log.cluster.piece_bytes
        try:
            if not streams:
                result = await dispatcher.call(call.grant, call.operation, body, call.key)
                for reply in _in_pieces(Reply("result", result), size):
                    yield reply
                return
            frames = await dispatcher.stream(call.grant, call.operation, body, call.cursor)
            yield Reply("open")
            async with aclosing(frames):
                async for frame in frames:
                    for reply in _in_pieces(Reply("frame", frame.items, frame.cursor), size):
                        yield reply
            yield Reply("end")
        except Exception as error:  # noqa: BLE001 - `problem_of` logs a bug
            # The next owner knows whether the call took effect, and this one does not.
            lost = self._log.failure is not None
            yield Reply("dropped") if lost else _error(problem_of(call.grant, error))

    def _forget(self, name: str) -> None:
        if (exchange := self._exchanges.pop(name, None)) is not None:
            exchange.held.close()
            if exchange.next is not None:
                exchange.next.cancel()


def _busy(exchange: _Exchange) -> bool:
    return exchange.next is not None and not exchange.next.done()


def _error(problem: Problem) -> Reply:
    return Reply("error", encode(problem))


def _in_pieces(reply: Reply, size: int) -> list[Reply]:
    *pieces, last = [reply.data[at : at + size] for at in range(0, len(reply.data) or 1, size)]
    return [*(Reply("piece", piece) for piece in pieces), Reply(reply.kind, last, reply.cursor)]
