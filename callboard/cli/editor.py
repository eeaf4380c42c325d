"""A prompt with line editing, which stays below whatever is printed."""

import asyncio
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import trio
from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.shortcuts import CompleteStyle

from callboard.cli.screen import Screen


@contextmanager
def edited_lines(screen: Screen, words: Sequence[str]) -> Iterator[trio.MemoryReceiveChannel[str]]:
    """The lines that are typed until Ctrl-D. Tab completes `words`, and Ctrl-C types `/stop`."""
    send, receive = trio.open_memory_channel[str](1000)
    screen.end_line()
    screen.flush()
    editor = _Editor(send, words)
    screen.divert = editor.print
    try:
        yield receive
    finally:
        screen.end_line()
        screen.flush()
        screen.divert = None
        editor.close()


class _Editor:
    """prompt_toolkit needs asyncio, so it has a loop in a thread of its own."""

    def __init__(self, lines: trio.MemorySendChannel[str], words: Sequence[str]) -> None:
        self._lines = lines
        self._trio = trio.lowlevel.current_trio_token()
        self._unended = ""  # The line that is still being streamed is drawn with the prompt.
        keys = KeyBindings()
        keys.add("c-c")(self._interrupt)
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        self._session = PromptSession[str](
            lambda: ANSI(f"{self._unended}\n> " if self._unended else "> "),
            completer=WordCompleter(list(words), WORD=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            complete_style=CompleteStyle.READLINE_LIKE,
            key_bindings=keys,
            erase_when_done=True,
        )
        self._closed: Future[None] = Future()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="editor", daemon=True)
        self._thread.start()

    def print(self, text: str) -> None:
        asyncio.run_coroutine_threadsafe(self._print(text), self._loop).result()

    def close(self) -> None:
        self._closed.set_result(None)
        self._thread.join()

    def _run(self) -> None:
        async def until_closed() -> None:
            reading = asyncio.create_task(self._read())
            await asyncio.wrap_future(self._closed)
            reading.cancel()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())

    async def _read(self) -> None:
        try:
            with suppress(EOFError), self._session.input.raw_mode():
                while True:
                    line = await self._session.prompt_async(handle_sigint=False)
                    if line.strip():
                        self._trio.run_sync_soon(self._pass_on, line)
        finally:
            self._trio.run_sync_soon(self._lines.close)

    async def _print(self, text: str) -> None:
        ended, newline, self._unended = (self._unended + text).rpartition("\n")
        if newline:
            # Not `in_terminal`: that leaves raw mode, and mangles what is typed meanwhile.
            self._session.app.renderer.erase()
            sys.stdout.write(ended + newline)
            sys.stdout.flush()
        self._session.app.invalidate()

    def _pass_on(self, line: str) -> None:
        with suppress(trio.WouldBlock):  # A thousand lines behind: it is not echoed either.
            self._lines.send_nowait(line)

    def _interrupt(self, event: KeyPressEvent) -> None:
        event.current_buffer.reset()
        self._trio.run_sync_soon(self._pass_on, "/stop")
