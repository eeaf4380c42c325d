"""Listening, with Hypercorn on trio."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Final

import trio
from hypercorn.config import Config
from hypercorn.trio.worker_context import WorkerContext

from callboard.domain.errors import InvalidInput
from callboard.remote.finding import announced
from callboard.runtime import Runtime
from callboard.server.app import Server
from callboard.server.connection import Connection
from callboard.server.dispatcher import Elsewhere, data_of

CLOSING_GRACE_S: Final = 3
IDLE_S: Final = 75
_LOOPBACK_FOR: Final = {"0.0.0.0": "127.0.0.1", "::": "::1"}

logger = logging.getLogger("callboard.server")


@asynccontextmanager
async def serve(
    runtime: Runtime | Elsewhere,
    server: Server | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
) -> AsyncIterator[str]:
    """Serve for as long as the block lasts, and give the URL. Port 0 is any free port."""
    server = server or Server()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, OverflowError) as error:
        raise InvalidInput(f"Cannot listen on {host}, port {port}: {error}.") from error
    host = _LOOPBACK_FOR.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{bound.getsockname()[1]}"
    server.allow_host(url.removeprefix("http://"))
    connections = _Connections(server)
    with bound:
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(bound))
        async with server.serving(runtime), trio.open_nursery() as tasks:
            tasks.start_soon(connections.accept, listener)
            try:
                with announced(data_of(runtime), url, server.keyring.owner_token):
                    yield url
            finally:
                server.close()
                with trio.CancelScope(shield=True):
                    await connections.close()


class _Connections:
    """Hypercorn's own accept loop is not used: it waits for ever on a reader that has stalled."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._context = WorkerContext(None)
        self._config = config = Config()
        config.errorlog = logger
        config.include_server_header = config.include_date_header = False
        config.keep_alive_timeout = IDLE_S
        config.keep_alive_max_requests = 2**31
        config.h11_max_incomplete_size = 64 * 1024
        self._open: set[Connection] = set()
        self._accepting = trio.CancelScope()
        self._handling = trio.CancelScope(shield=True)
        self._closed = trio.Event()

    async def accept(self, listener: trio.SocketListener) -> None:
        try:
            with self._handling:
                async with trio.open_nursery() as tasks:
                    with self._accepting:
                        await trio.serve_listeners(self._handle, [listener], handler_nursery=tasks)
        finally:
            self._closed.set()

    async def close(self) -> None:
        """Calls in progress get a moment to answer."""
        self._accepting.cancel()
        await self._context.terminated.set()
        with trio.move_on_after(CLOSING_GRACE_S):
            while any(each.requests for each in self._open):  # noqa: ASYNC110 - once, and briefly
                await trio.sleep(0.005)
        for connection in self._open:
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)
        self._handling.cancel()
        await self._closed.wait()

    async def _handle(self, stream: trio.SocketStream) -> None:
        self._open.add(connection := Connection(self._server, self._config, self._context, stream))
        try:
            await connection.run()
        except Exception:
            logger.exception("A connection failed.")
        finally:
            self._open.remove(connection)
