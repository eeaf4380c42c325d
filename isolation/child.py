"""One child process, in a process group of its own.

Children start on the event loop's thread. `anyio.open_process` would start them on one of trio's
worker threads, and a sandbox dies with the thread that started it.
"""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

import anyio
import anyio.lowlevel

from callboard.domain.errors import IsolationError

_CHUNK_BYTES = 2**16
_REAP_LIMIT_S = 5


class Pipe:
    """Our end of one of a child's standard streams."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        os.set_blocking(file.fileno(), False)

    def receive_nowait(self) -> bytes | None:
        """Some bytes, `b""` at the end, or None if there are none yet."""
        try:
            return os.read(self._file.fileno(), _CHUNK_BYTES)
        except BlockingIOError:
            return None

    async def receive(self) -> bytes:
        """Some bytes, or `b""` at the end."""
        await anyio.lowlevel.checkpoint()
        while (chunk := self.receive_nowait()) is None:
            await anyio.wait_readable(self._file.fileno())
        return chunk

    async def drain(self) -> None:
        """Read to the end, and keep nothing."""
        while await self.receive():
            pass

    async def send(self, data: bytes) -> None:
        """Write all of `data`. Raises `BrokenPipeError` if the child no longer reads."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._file.fileno(), rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class Child:
    """A started process. Leaving the `async with` block kills its whole group.

    With `interactive`, it has a `stdin` and a `stderr` of its own. Without, its input is closed
    and its errors are merged into `stdout`.
    """

    stdin: Pipe
    stderr: Pipe

    def __init__(
        self, argv: Sequence[str], *, env: Mapping[str, str], cwd: Path | str, interactive: bool
    ) -> None:
        try:
            self._process = process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=subprocess.PIPE if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if interactive else subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise IsolationError(f"Could not start {argv[0]}: {error}") from error
        self.pid = process.pid
        self.env = env
        self._pipes = [Pipe(f) for f in (process.stdout, process.stdin, process.stderr) if f]
        self.stdout = self._pipes[0]
        if interactive:
            self.stdin, self.stderr = self._pipes[1:]

    @property
    def exit_code(self) -> int | None:
        """As a shell reports it (128 + N after signal N), or None before `wait` has returned."""
        code = self._process.returncode
        return code if code is None or code >= 0 else 128 - code

    def kill(self) -> None:
        """Kill the process group. Once its leader is reaped, the number may be somebody else's."""
        if self._process.returncode is None:
            self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    async def wait(self) -> int:
        """Wait for the process to end, and kill what it left in its group."""
        if self._process.returncode is None:
            await self._ended()
            self._kill_group()
            self._process.wait()
        assert self.exit_code is not None
        return self.exit_code

    async def _ended(self) -> None:
        try:
            handle = os.pidfd_open(self.pid)
        except (AttributeError, OSError):  # Not Linux, or a container that forbids the call.
            pause_s = 0.001
            while self._process.poll() is None:
                await anyio.sleep(pause_s)
                pause_s = min(pause_s * 1.5, 0.05)
            return
        try:
            await anyio.wait_readable(handle)
        finally:
            os.close(handle)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.kill()
        try:
            with anyio.move_on_after(_REAP_LIMIT_S, shield=True):
                await self.wait()
        finally:
            for pipe in self._pipes:
                pipe.close()
