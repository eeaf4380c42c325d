"""A server that is a child process.

The SDK's own transport cannot bound a message, and its child could outlive a killed runtime.
"""

import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Final

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from callboard.domain.limits import plain_json
from callboard.domain.mcp import McpServer
from callboard.isolation.child import Child
from callboard.isolation.site import Site
from callboard.isolation.strays import MARK_VARIABLE, sweep
from callboard.isolation.tasks import task_group

EXIT_GRACE_S: Final = 1.0
_STDERR_KEPT_BYTES: Final = 16_000
_STDERR_SHOWN_CHARS: Final = 1_500
_OF_THE_USER: Final = ("HOME", "TMPDIR", "SHELL")  # Package runners keep their caches there.


class StdioLink:
    """`lost` is called once the server can answer no more."""

    def __init__(
        self, server: McpServer, site: Site, max_bytes: int, lost: Callable[[], None]
    ) -> None:
        self._server = server
        self._site = site
        self._max_bytes = max_bytes
        self._lost = lost
        self._stderr = b""
        self._fate = ""

    def evidence(self) -> str:
        """What is known of why the server failed."""
        said = self._site.redact(self._stderr.decode(errors="replace")).strip()
        return f"{self._fate} Its last words: {said[-_STDERR_SHOWN_CHARS:]}" if said else self._fate

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        received, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        with received, incoming, outgoing, to_send:
            async with self._child() as child, task_group() as tasks:
                tasks.start_soon(self._serve, child, received)
                tasks.start_soon(self._write, child, to_send)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _child(self) -> AsyncIterator[Child]:
        site, server = self._site, self._server
        mark = site.strays.new_mark()
        env = {name: site.env[name] for name in _OF_THE_USER if name in site.env}
        env |= {**site.inherited_env, **server.env, MARK_VARIABLE: mark}
        command, cwd = map(os.path.expanduser, (server.command or "", server.cwd or "."))
        child = Child([command, *server.args], env=env, cwd=cwd, interactive=True)
        site.strays.started(child.pid)
        try:
            async with child:
                try:
                    yield child
                finally:
                    child.stdin.close()  # The protocol's way to ask a server to exit.
                    with anyio.move_on_after(EXIT_GRACE_S, shield=True):
                        await child.wait()
        finally:
            site.strays.ended(child.pid)
            with anyio.CancelScope(shield=True):
                await site.blocking(lambda: sweep(mark))

    async def _serve(self, child: Child, received: ObjectSendStream[SessionMessage]) -> None:
        """The stream closes only once the evidence is in, since that is what fails the calls."""

        async def reap() -> None:
            code = await child.wait()
            self._fate = self._fate or f"It exited with code {code}."
            both.cancel_scope.deadline = anyio.current_time() + EXIT_GRACE_S

        async with received:
            async with task_group() as both:
                both.start_soon(reap)
                both.start_soon(self._keep_stderr, child)
                with suppress(anyio.BrokenResourceError):
                    await self._read(child, received)
                both.cancel_scope.deadline = anyio.current_time() + EXIT_GRACE_S
            self._fate = self._fate or "It closed its output."
            self._lost()

    async def _read(self, child: Child, received: ObjectSendStream[SessionMessage]) -> None:
        line = bytearray()
        while chunk := await child.stdout.receive():
            *ends, start = chunk.split(b"\n")
            for end in ends:
                if (message := _message(line + end)) is not None:
                    await received.send(message)
                line.clear()
            line += start
            if len(line) > self._max_bytes:
                self._fate = f"It sent a message of more than {self._max_bytes:,} bytes."
                child.kill()
                return

    async def _keep_stderr(self, child: Child) -> None:
        while chunk := await child.stderr.receive():
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT_BYTES:]

    async def _write(self, child: Child, to_send: ObjectReceiveStream[SessionMessage]) -> None:
        async for each in to_send:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(BrokenPipeError):  # The reader sees the end too, and reports it.
                await child.stdin.send(f"{text}\n".encode())


def _message(line: bytearray) -> SessionMessage | None:
    """None for the banners and log lines that servers print there by mistake."""
    with suppress(ValueError):
        return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
    # A server that cuts text short can leave half a character, which strict JSON does not allow.
    with suppress(ValueError, RecursionError):
        mended = plain_json(json.loads(line.decode(errors="replace")))
        return SessionMessage(jsonrpc_message_adapter.validate_python(mended, by_name=False))
    return None
