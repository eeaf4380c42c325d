"""One client's connection: Hypercorn's, with fewer trips through the scheduler for a request."""

import math
import os
from contextlib import suppress
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Event, RawData
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp


class Connection(TCPServer):
    """`requests` is the number in progress."""

    def __init__(
        self, app: ASGIApp, config: Config, context: WorkerContext, stream: trio.SocketStream
    ) -> None:
        state = ConnectionState({})
        super().__init__(ASGIWrapper(self._answer), config, context, state, cast(Any, stream))
        self.requests = 0
        self.socket = stream.socket
        self._app = app
        self._life = trio.CancelScope()
        self.idle_task = cast(Any, _IdleDeadline(self._life, config.keep_alive_timeout))

    async def run(self) -> None:
        with self._life:
            await super().run()

    async def protocol_send(self, event: Event) -> None:
        """What the socket takes at once is written here. Hypercorn waits, or meets the error."""
        if not isinstance(event, RawData) or self.send_lock.locked():
            return await super().protocol_send(event)
        rest = event.data
        with suppress(OSError):
            rest = rest and rest[os.write(self.socket.fileno(), rest) :]
        if rest:
            with trio.CancelScope(shield=True):  # Half a chunk would spoil all that follows it.
                await super().protocol_send(RawData(rest))
        return None

    async def _answer(self, *exchange: Any) -> None:
        self.requests += 1
        try:
            await self._app(*exchange)
        finally:
            self.requests -= 1
            # Hypercorn's reader would wait for ever, if another request came before it closed.
            if not self.requests and self.socket.fileno() < 0:
                self._life.cancel()


class _IdleDeadline:
    """In place of the task that Hypercorn would start after each request."""

    def __init__(self, life: trio.CancelScope, idle_s: float) -> None:
        self._life = life
        self._idle_s = idle_s

    async def restart(self, *_: object) -> None:
        self._life.relative_deadline = self._idle_s

    async def stop(self) -> None:
        self._life.deadline = math.inf
