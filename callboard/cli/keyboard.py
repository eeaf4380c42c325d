"""The lines that a person types."""

import os
import signal
import sys
import threading
from contextlib import suppress

import trio

from callboard.domain.limits import MAX_MESSAGE_CHARS


def at_keyboard() -> bool:
    """Whether stdin is a terminal that this process may read, which a background job's is not."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return os.isatty(0)


def typed_lines() -> trio.MemoryReceiveChannel[str]:
    """The lines of stdin that are not blank. Call it once: a thread reads until the input ends."""
    send, receive = trio.open_memory_channel[str](0)
    arguments = (send, trio.lowlevel.current_trio_token())
    threading.Thread(target=_read, args=arguments, name="keyboard", daemon=True).start()
    return receive


def _read(send: trio.MemorySendChannel[str], token: trio.lowlevel.TrioToken) -> None:
    # A background job that reads its terminal is suspended, unless it blocks this signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})
    with suppress(trio.RunFinishedError, trio.Cancelled, trio.BrokenResourceError):
        if sys.stdin is not None:
            # Python aborts at exit if a thread is still inside `sys.stdin` itself.
            with (
                suppress(OSError),
                open(0, encoding="utf-8-sig", errors="replace", closefd=False) as stdin,
            ):
                while line := stdin.readline(MAX_MESSAGE_CHARS):
                    if line.strip():
                        trio.from_thread.run(send.send, line.removesuffix("\n"), trio_token=token)
        trio.from_thread.run_sync(send.close, trio_token=token)
