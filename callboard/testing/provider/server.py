"""A small HTTP server on loopback that can misbehave on request."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import h11

MAX_REQUEST_BYTES: Final = 256 * 2**20


class Exchange:
    """One request, and the means to answer it. An unended response drops the connection."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, http: h11.Connection
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._http = http
        self.path = ""
        self.headers: dict[str, str] = {}
        self.body = bytearray()

    async def read(self) -> bool:
        """Read the request. False if the client closed the connection instead."""
        while len(self.body) <= MAX_REQUEST_BYTES:
            match self._http.next_event():
                case h11.NEED_DATA:
                    self._http.receive_data(await self._reader.read(2**18))
                case h11.Request(target=target, headers=headers):
                    self.path = target.decode("latin-1").partition("?")[0]
                    self.headers = {name.decode(): text.decode("latin-1") for name, text in headers}
                case h11.Data(data=data):
                    self.body += data
                case other:
                    return isinstance(other, h11.EndOfMessage)
        return False

    def start(self, status: int, headers: dict[str, str]) -> None:
        self._send(h11.Response(status_code=status, headers=list(headers.items())))

    async def write(self, data: bytes) -> None:
        self._send(h11.Data(data))
        await self._writer.drain()

    def end(self) -> None:
        self._send(h11.EndOfMessage())

    async def hung_up(self, within_s: float | None) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._reader.read(1), within_s)
            return True
        return False

    def _send(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")


class Server:
    """Runs on a thread and an event loop of its own, so that any kind of test can use it."""

    def __init__(self, handle: Callable[[Exchange], Awaitable[None]], port: int) -> None:
        self._handle = handle
        self._socket = socket.create_server(("127.0.0.1", port), backlog=4096)
        self.port: int = self._socket.getsockname()[1]
        self.accepted = 0
        self.open: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="mock-provider", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self) -> None:
        server = await asyncio.start_server(self._serve, sock=self._socket, backlog=4096)
        await self._stopping.wait()
        server.close()
        for writer in self.open:
            writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.accepted += 1
        self.open.add(writer)
        http = h11.Connection(h11.SERVER)
        try:
            with suppress(ConnectionError, h11.ProtocolError, asyncio.CancelledError):
                while await (exchange := Exchange(reader, writer, http)).read():
                    await self._handle(exchange)
                    if http.our_state is not h11.DONE:
                        break
                    http.start_next_cycle()
        finally:
            self.open.discard(writer)
            writer.close()
