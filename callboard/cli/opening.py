"""Opening the runtime for a command, and closing it in good order."""

import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import trio

from callboard.cli.console import Console
from callboard.cli.options import command_line
from callboard.cli.reading import find_run, reading
from callboard.cli.screen import Screen
from callboard.domain.events import Done, Event
from callboard.runtime import Runtime
from callboard.store.catalog import Catalog
from callboard.store.feeds import stored_events

Job = Callable[[Runtime, Console], Awaitable[bool]]


def perform(job: Job, data: Path, *, as_json: bool, **options: Any) -> int:
    """Run `job` on trio, in a runtime opened with `options`. Return the command's exit code.

    The job says whether it succeeded. SIGTERM and SIGHUP cancel it, and leave its runs to `resume`.
    """
    with Screen(as_json) as screen:
        return trio.run(_perform, job, data, Console(screen), options)


async def _perform(job: Job, data: Path, console: Console, options: dict[str, Any]) -> int:
    heard: list[int] = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        heard.append(signal.SIGHUP)
    working, succeeded = trio.CancelScope(), False
    with trio.open_signal_receiver(*heard) as signals:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(console.hear_signals, signals, working.cancel)
            async with Runtime.open(data, recover=False, **options) as runtime:
                with working:
                    succeeded = await job(runtime, console)
                if working.cancelled_caught:
                    await console.say("Closing. A tool that is running may finish first.")
            tasks.cancel_scope.cancel()
    if working.cancelled_caught:
        if console.latest is not None and not isinstance(console.latest, Done):
            _show_the_rest(data, console, console.latest)
        console.screen.notice(f"To go on: {command_line('resume', data)}")
        return 128 + signal.SIGTERM
    return 0 if succeeded else 128 + signal.SIGINT if console.interrupted.is_set() else 1


def _show_the_rest(data: Path, console: Console, latest: Event) -> None:
    """What the run did while the runtime closed."""
    with reading(data) as store:
        shelf, run_id = find_run(Catalog(store, console.workspace), latest.run_id)
        for event in stored_events(shelf, run_id):
            if event.seq > latest.seq:
                console.display.show(event)


async def start_up_line(runtime: Runtime) -> str:
    """Which sandbox and which kind of worktree the runs get."""
    site = runtime._stage.site
    return await site.blocking(site.describe)
