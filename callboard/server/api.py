"""The operations over HTTP: a call is a POST of JSON, and a stream is a GET."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Final
from urllib.parse import parse_qsl

import anyio
import msgspec

from callboard.domain.errors import (
    CallboardError,
    InvalidInput,
    IsolationError,
    RuntimeClosed,
    StoreError,
    Unconfirmed,
)
from callboard.remote.errors import Problem, Unauthorized
from callboard.remote.operations import Operation
from callboard.remote.tokens import Grant
from callboard.server.capacity import Capacity, ServerLimits
from callboard.server.dispatcher import Dispatching
from callboard.server.exchange import Exchange
from callboard.server.sse import EventStream, failure

SMALL_REQUEST_BYTES: Final = 2**20
CLOSING: Final = "The server is not running its runtime at the moment. Try again."

logger = logging.getLogger("callboard.server")


class Api:
    def __init__(self, dispatcher: Dispatching, limits: ServerLimits) -> None:
        self.keyring = dispatcher.keyring
        self._dispatcher = dispatcher
        self._request_bytes = limits.request_bytes
        self._calls = Capacity("calls in progress", limits.calls, limits.user_share)
        self._streams = Capacity("open streams and waits", limits.streams, limits.user_share)
        self._bytes = Capacity("bytes in progress", limits.buffered_bytes, limits.user_share)
        self._open_ended: set[anyio.CancelScope] = set()
        self._closed = False

    def close(self) -> None:
        """End the streams and the waits, which clients take up again. Calls go on to their end."""
        self._closed = True
        for scope in self._open_ended:
            scope.cancel()

    async def handle(self, exchange: Exchange, operation: Operation) -> None:
        grant = None
        try:
            grant = self._grant(exchange)
            with (self._streams if operation.manner == "waits" else self._calls).held(grant):
                serve = self._stream if operation.streams else self._call
                await serve(exchange, grant, operation)
        except Exception as error:  # noqa: BLE001 - `problem_of` logs a bug
            problem = problem_of(grant, error)
            if exchange.streaming:
                await exchange.finish(failure(problem))
            else:
                await exchange.refuse(problem)

    def _grant(self, exchange: Exchange) -> Grant:
        scheme, _, token = (exchange.header(b"authorization") or "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("Send a token in the header Authorization: Bearer TOKEN.")
        return self.keyring.grant(token.strip())

    async def _call(self, exchange: Exchange, grant: Grant, operation: Operation) -> None:
        most = self._request_bytes
        if operation.manner in ("reads", "waits") or not grant.reaches(operation.role):
            most = min(most, SMALL_REQUEST_BYTES)
        with self._bytes.held(grant, exchange.body_size(most)):
            body, key = await exchange.body(most), exchange.header(b"idempotency-key")
            if self._closed:
                raise RuntimeClosed(CLOSING)
            call = partial(self._dispatcher.call, grant, operation.name, body, key)
            if operation.manner == "waits":
                async with self._while_wanted(exchange):
                    result = await call()
                self._grant(exchange)
            else:
                result = await call()
            await exchange.answer(result)

    async def _stream(self, exchange: Exchange, grant: Grant, operation: Operation) -> None:
        try:
            query = parse_qsl(exchange.scope["query_string"].decode(), True, errors="strict")
            given = msgspec.convert(dict(query), operation.arguments, strict=False)
        except ValueError as error:
            raise InvalidInput(error) from None
        cursor = exchange.header(b"last-event-id") or None
        body = msgspec.json.encode(given)
        frames = await self._dispatcher.stream(grant, operation.name, body, cursor)
        stream = EventStream(frames, partial(problem_of, grant))
        async with self._while_wanted(exchange) as tasks:
            tasks.start_soon(stream.read)
            await exchange.start_stream()
            last = await stream.write(exchange.send, partial(self._grant, exchange))
        await exchange.finish(last)

    @asynccontextmanager
    async def _while_wanted(self, exchange: Exchange) -> AsyncIterator[anyio.abc.TaskGroup]:
        """Raises `RuntimeClosed` if the client leaves or the server closes."""
        finished = False
        try:
            async with anyio.create_task_group() as tasks:
                self._open_ended.add(scope := tasks.cancel_scope)
                tasks.start_soon(exchange.when_gone, scope.cancel)
                if self._closed:
                    scope.cancel()
                yield tasks
                finished = True
                scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self._open_ended.discard(scope)
        if not finished:
            raise RuntimeClosed(CLOSING)


def problem_of(grant: Grant | None, error: Exception) -> Problem:
    if not isinstance(error, CallboardError):
        logger.error("A request failed.", exc_info=error)
        return Problem.of(Unconfirmed("The server failed during the call. Its log says why."))
    if isinstance(error, StoreError | IsolationError) and not (grant and grant.role == "owner"):
        logger.warning("A request failed: %s", error)  # It names paths of the host.
        error = type(error)("The server's store or worktrees refused this. Its log says why.")
    return Problem.of(error)
