"""Accepting a child's connections, checking the run's token, and picking a route."""

import hmac
import os
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import anyio
import h11
from anyio.abc import SocketStream, TaskStatus, UNIXSocketStream

from callboard.domain.errors import IsolationError
from callboard.isolation.broker import basic
from callboard.isolation.gateway.wire import Refusal, Wire, header
from callboard.isolation.tasks import task_group

MAX_CONNECTIONS = 256
_HEAD_LIMIT_S = 30
_HUNG_UP = (anyio.BrokenResourceError, anyio.ClosedResourceError, h11.ProtocolError, OSError)

# A route answers one request. It gets the target without its own prefix, or the whole of it if it
# is the proxy.
Route = Callable[[Wire, h11.Request, str], Awaitable[None]]


def _listen(path: Path | None) -> socket.socket:
    if path is None:
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    else:
        listener = socket.socket(socket.AF_UNIX)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            listener.bind(f"/proc/self/fd/{folder}/{path.name}")  # An address has 108 bytes.
        finally:
            os.close(folder)
        listener.listen(512)
    listener.setblocking(False)
    return listener


class Gateway:
    """`routes` are keyed by the first part of the path. Without `proxy`, it forwards nothing."""

    def __init__(self, token: str, routes: Mapping[str, Route], proxy: Route | None) -> None:
        self._accepted = [text.encode() for text in (f"Bearer {token}", basic("run", token))]
        self._routes = routes
        self._proxy = proxy

    async def serve(self, path: Path | None, *, task_status: TaskStatus[Path | int]) -> None:
        """Until cancelled, on a Unix socket at `path`, or else on a free loopback port."""
        try:
            with _listen(path) as listener:
                task_status.started(path or listener.getsockname()[1])
                await self._accept(listener)
        finally:
            if path:
                with suppress(FileNotFoundError):
                    os.unlink(path)

    async def _accept(self, listener: socket.socket) -> None:
        slots = anyio.Semaphore(MAX_CONNECTIONS, fast_acquire=True)

        async def attend(connection: socket.socket) -> None:
            try:
                with connection, suppress(*_HUNG_UP):
                    async with await _stream(connection) as stream:
                        await self._answer(Wire(stream, h11.SERVER))
            finally:
                slots.release()

        async with task_group() as tasks:
            while True:
                await slots.acquire()
                await anyio.wait_readable(listener)
                try:
                    tasks.start_soon(attend, listener.accept()[0])
                except OSError:  # The client has gone, or we are out of descriptors for now.
                    slots.release()
                    await anyio.sleep(0.05)

    async def _answer(self, wire: Wire) -> None:
        request = None
        with anyio.move_on_after(_HEAD_LIMIT_S):
            request = await wire.next_event()
        if not isinstance(request, h11.Request):
            return
        try:
            await self._route(wire, request)
        except (Refusal, IsolationError) as error:
            if wire.http.our_state is h11.SEND_RESPONSE:
                status = error.status if isinstance(error, Refusal) else 502
                headers = [(b"content-type", b"text/plain; charset=utf-8")]
                if status == 407:
                    headers.append((b"proxy-authenticate", b'Basic realm="callboard"'))
                await wire.reply(status, f"Callboard: {error}\n".encode(errors="replace"), headers)

    async def _route(self, wire: Wire, request: h11.Request) -> None:
        target = request.target.decode("ascii", "replace")
        proxied = not target.startswith("/")
        shown = header(request, b"proxy-authorization" if proxied else b"authorization")
        if not proxied and (key := header(request, b"x-api-key")):  # As Anthropic's clients do.
            shown = b"Bearer " + key
        if not any(hmac.compare_digest(shown, accepted) for accepted in self._accepted):
            raise Refusal(407 if proxied else 401, "this is not the token of a live run.")
        prefix, _, rest = target[1:].partition("/")
        route = self._proxy if proxied else self._routes.get(unquote(prefix))
        if route is None:
            raise Refusal(404, "the gateway has no such route.")
        await route(wire, request, target if proxied else rest)


async def _stream(connection: socket.socket) -> SocketStream:
    if connection.family == socket.AF_UNIX:
        return await UNIXSocketStream.from_socket(connection)
    return await SocketStream.from_socket(connection)
