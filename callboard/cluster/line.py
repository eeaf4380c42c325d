"""A client's connection to NATS. Under trio, nats-py gets an asyncio loop on another thread."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Final, TypeVar

import anyio
import sniffio
from anyio.from_thread import start_blocking_portal
from nats.aio.client import Client

from callboard.cluster.address import OUTAGE, Address
from callboard.cluster.layout import Cluster
from callboard.remote.errors import Unreachable

T = TypeVar("T")

# How long to ask for the cluster. Any longer wait is for the client's own patience to allow.
ELECTION_S: Final = 5.0


class Line:
    """It connects at its first use, so that a client's patience covers that too."""

    def __init__(self, address: Address, loop: asyncio.AbstractEventLoop | None) -> None:
        self._address = address
        self._loop = loop
        self._closed = False
        self._stack = AsyncExitStack()
        self._connecting = anyio.Lock()
        self._nats: Client | None = None
        self._cluster: Cluster | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, address: Address) -> AsyncIterator["Line"]:
        async with AsyncExitStack() as stack:
            loop = None
            if sniffio.current_async_library() != "asyncio":
                portal = stack.enter_context(start_blocking_portal("asyncio"))
                loop = portal.call(asyncio.get_running_loop)
            line = cls(address, loop)
            try:
                yield line
            finally:
                with anyio.CancelScope(shield=True):
                    await line._run(line._stack.aclose)
                line._nats, line._closed = None, True

    async def cluster(self) -> Cluster:
        if self._closed:
            raise Unreachable("The client is closed.")
        if self._nats is not None and self._nats.is_closed:  # NATS has turned it away.
            self._nats = self._cluster = None
        if self._cluster is None:
            async with self._connecting:
                self._cluster = self._cluster or await self._run(self._find)
        return self._cluster

    async def request(self, subject: str, payload: bytes, timeout_s: float) -> bytes:
        nats = (await self.cluster()).nats
        if not nats.is_connected:  # It would keep the request, and send it who knows when.
            raise Unreachable(f"The connection to {self._address} is down.")
        return (await self._run(partial(nats.request, subject, payload, timeout_s))).data

    async def tell(self, subject: str, payload: bytes) -> None:
        if (nats := self._nats) is not None and nats.is_connected:
            with anyio.move_on_after(1, shield=True), suppress(*OUTAGE):
                await self._run(partial(nats.publish, subject, payload))

    async def _find(self) -> Cluster:
        if self._nats is None:
            self._nats = await self._stack.enter_async_context(self._address.connected())
        return await Cluster.find(self._nats, self._address.name, ELECTION_S)

    async def _run(self, function: Callable[[], Awaitable[T]]) -> T:
        if self._loop is None:
            return await function()
        import trio

        done, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        async def call() -> T:
            return await function()

        # In a context of its own, or anyio would take that task for one of trio's.
        future = Context().run(asyncio.run_coroutine_threadsafe, call(), self._loop)
        future.add_done_callback(wake)
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()
