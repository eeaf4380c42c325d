"""The pipes of an outside agent's process. Each has a task, so none can block another."""

import os
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final

import anyio
import msgspec

from callboard.adapters.lines import Json, LineSplitter, decode
from callboard.isolation.child import Child
from callboard.isolation.site import Site
from callboard.isolation.tasks import task_group

MAX_LOG_BYTES: Final = 16 * 2**20
STOP_GRACE_S: Final = 1.0
EXIT_GRACE_S: Final = 3.0
_MAX_UNSENT: Final = 256
_TAIL_CHARS: Final = 1_000


class Exited(Exception):
    """The program ended before its answer. It `spoke` if it ever sent a message."""

    def __init__(self, code: int, spoke: bool, last_words: str) -> None:
        super().__init__(f"The program exited with code {code}. {last_words}".strip())
        self.code = code
        self.spoke = spoke


class Log:
    """What the program prints that is not a message, redacted, up to a bound."""

    def __init__(self, path: Path, site: Site) -> None:
        self.path = path
        self.tail = ""
        self._site = site
        self._room = MAX_LOG_BYTES

    async def write(self, lines: list[bytes]) -> None:
        text = self._site.redact(b"".join(line + b"\n" for line in lines).decode(errors="replace"))
        self.tail = (self.tail + text)[-_TAIL_CHARS:]
        if self._room > 0:
            data = text.encode()[: self._room]
            self._room -= len(data)
            await self._site.blocking(lambda: self._append(data))

    def _append(self, data: bytes) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with suppress(OSError), open(os.open(self.path, flags, 0o600), "ab") as file:
            file.write(data)


class Program:
    """If it is cut short, it is sent `interruption`, and has a moment to save its session."""

    def __init__(self, child: Child, log: Log, on_message: Callable[[], None]) -> None:
        self.env = child.env
        self.interruption: Json | None = None
        self._child = child
        self._log = log
        self._on_message = on_message
        self._splitter = LineSplitter()
        self._lines: deque[bytes] = deque()
        self._spoke = self._ended = self._gone = False
        self._reading = anyio.CancelScope()
        self._errors_read = anyio.Event()
        self._outbox, self._unsent = anyio.create_memory_object_stream[Json](_MAX_UNSENT)

    @asynccontextmanager
    async def attended(self) -> AsyncIterator["Program"]:
        try:
            with self._outbox, self._unsent:
                async with task_group() as tasks:
                    for job in (self._write, self._read_errors, self._watch):
                        tasks.start_soon(job)
                    yield self
                    tasks.cancel_scope.cancel()
        except BaseException:
            with anyio.move_on_after(STOP_GRACE_S, shield=True):
                if self.interruption is not None:
                    await self._part(_line(self.interruption))
            raise
        with anyio.move_on_after(EXIT_GRACE_S):
            await self._part(b"")

    async def send(self, message: Json) -> None:
        await self._outbox.send(message)

    async def receive(self) -> Json:
        """The next message. Raises `Exited` if there will be none."""
        while True:
            other: list[bytes] = []
            message = None
            while self._lines and (message := decode(self._lines[0])) is None:
                other.append(self._lines.popleft())
            if other:
                await self._log.write(other)
            if message is not None:
                self._lines.popleft()
                self._spoke = True
                self._on_message()
                return message
            if self._ended:
                code = await self._child.wait()
                with anyio.move_on_after(STOP_GRACE_S):
                    await self._errors_read.wait()
                raise Exited(code, self._spoke, self._log.tail)
            chunk = await self._read()
            self._ended = not chunk
            self._lines += self._splitter.feed(chunk)

    async def _read(self) -> bytes:
        if not self._gone:
            with anyio.CancelScope() as self._reading:
                return await self._child.stdout.receive()
        return self._child.stdout.receive_nowait() or b""

    async def _watch(self) -> None:
        """A daemon that the program leaves behind may hold its output open."""
        await self._child.wait()
        self._gone = True
        self._reading.cancel()

    async def _write(self) -> None:
        async for message in self._unsent:
            with suppress(BrokenPipeError):
                await self._child.stdin.send(_line(message))

    async def _read_errors(self) -> None:
        splitter = LineSplitter(2**20, in_pieces=True)
        while chunk := await self._child.stderr.receive():
            if lines := splitter.feed(chunk):
                await self._log.write(lines)
        await self._log.write(splitter.feed(b""))
        self._errors_read.set()

    async def _part(self, last_line: bytes) -> None:
        child = self._child
        async with task_group() as tasks:
            tasks.start_soon(child.stdout.drain)
            tasks.start_soon(self._read_errors)
            with suppress(BrokenPipeError):
                await child.stdin.send(last_line)
            child.stdin.close()
            await child.wait()
            tasks.cancel_scope.cancel()


def _line(message: Json) -> bytes:
    return msgspec.json.encode(message) + b"\n"
