"""The two things that cost too much through anyio when done for each delta: a read and a timer."""

import asyncio
import socket
from collections.abc import Callable
from typing import Final, Protocol

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

READ_BYTES: Final = 64 * 2**10

Cancel = Callable[[], object]


class Loop(Protocol):
    """The running event loop, as one non-blocking socket uses it."""

    now: Callable[[], float]

    async def receive(self) -> bytes:
        """Wait for bytes and read them. This is a checkpoint. It may raise `BlockingIOError`."""

    def call_at(self, when: float, callback: Callable[[], None]) -> Cancel: ...

    def forget(self) -> None:
        """Wake whoever waits on the socket, which is about to be closed."""


def loop_for(sock: socket.socket) -> Loop:
    native = anyio.lowlevel.current_token().native_token
    return _Asyncio(sock, native) if isinstance(native, asyncio.AbstractEventLoop) else _Trio(sock)


class _Trio:
    def __init__(self, sock: socket.socket) -> None:
        import trio

        self._socket = sock
        self._lowlevel = trio.lowlevel
        self._closed = trio.ClosedResourceError
        self.now: Callable[[], float] = trio.lowlevel.current_clock().current_time

    async def receive(self) -> bytes:
        try:
            await self._lowlevel.wait_readable(self._socket.fileno())
        except self._closed:
            return b""
        return self._socket.recv(READ_BYTES)

    def call_at(self, when: float, callback: Callable[[], None]) -> Cancel:
        import trio

        scope = trio.CancelScope(deadline=when)

        async def wait() -> None:
            with scope:
                await trio.sleep_forever()
            if self.now() >= scope.deadline:
                callback()

        def cancel() -> None:
            scope.deadline = float("inf")
            scope.cancel()

        self._lowlevel.spawn_system_task(wait)
        return cancel

    def forget(self) -> None:
        self._lowlevel.notify_closing(self._socket)


class _Asyncio:
    """Leaves the socket registered between reads, until bytes come that nobody waits for."""

    def __init__(self, sock: socket.socket, loop: asyncio.AbstractEventLoop) -> None:
        self._socket = sock
        self._loop = loop
        self._registered = False
        self._reader: asyncio.Future[bytes] | None = None
        self.now: Callable[[], float] = loop.time

    async def receive(self) -> bytes:
        # anyio cancels only a task that it finds waiting, which one on a busy socket never is.
        await checkpoint_if_cancelled()
        if not self._registered:
            try:
                self._loop.add_reader(self._socket.fileno(), self._on_readable)
            except NotImplementedError:  # The default loop of Windows.
                await anyio.wait_readable(self._socket)
                return self._socket.recv(READ_BYTES)
            self._registered = True
        self._reader = self._loop.create_future()
        return await self._reader

    def call_at(self, when: float, callback: Callable[[], None]) -> Cancel:
        return self._loop.call_at(when, callback).cancel

    def forget(self) -> None:
        self._unregister()
        anyio.notify_closing(self._socket)
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(b"")

    def _on_readable(self) -> None:
        reader = self._reader
        if reader is None or reader.done():
            self._unregister()
            return
        try:
            reader.set_result(self._socket.recv(READ_BYTES))
        except OSError as error:
            reader.set_exception(error)

    def _unregister(self) -> None:
        if self._registered:
            self._registered = False
            self._loop.remove_reader(self._socket.fileno())
