"""Opening the runtime for a command, and closing it in good order."""

import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any

import trio

from callboard.cli.console import Console, unless
from callboard.cli.following import Follower
from callboard.cli.options import command_line, leave_given
from callboard.cli.reading import reading
from callboard.cli.screen import Screen
from callboard.cli.served import Served
from callboard.domain.approval import Approval
from callboard.runtime import Runtime
from callboard.store.catalog import Catalog
from callboard.store.feeds import stored_events

Job = Callable[[Runtime, Console], Awaitable[bool]]
Steps = Sequence[tuple[Job, dict[str, Any] | Served]]


def perform(
    job: Job,
    data: Path,
    *,
    as_json: bool,
    unattended: bool = False,
    server: Served | None = None,
    **options: Any,
) -> int:
    """Run `job` through `server` or in a runtime opened with `options`. Return the exit code.

    The job says whether it succeeded. SIGTERM and SIGHUP cancel it, and leave its runs to `resume`.
    """
    return perform_each([(job, server or options)], data, as_json=as_json, unattended=unattended)


def perform_each(steps: Steps, data: Path, *, as_json: bool, unattended: bool = False) -> int:
    """The same for several jobs in turn, each in a runtime of its own."""
    with Screen(as_json) as screen:
        return trio.run(_perform, steps, data, Console(screen, unattended))


def ending_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


async def _perform(steps: Steps, data: Path, console: Console) -> int:
    succeeded = True
    with trio.open_signal_receiver(*ending_signals()) as signals:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(console.hear_signals, signals)
            for job, options in steps:
                if console.leaving.is_set() or console.interrupted.is_set():
                    succeeded = False
                    break
                async with _open(data, options, console) as runtime:
                    succeeded &= bool(await unless(console.leaving, partial(job, runtime, console)))
                    if console.leaving.is_set() and not console.served:
                        await console.say("Closing. A tool that is running may finish first.")
            tasks.cancel_scope.cancel()
    if console.leaving.is_set() and console.served:
        console.screen.notice("The work goes on in the server.")
        return 128 + signal.SIGTERM
    if console.leaving.is_set():
        if console.follower is not None:
            _show_the_rest(data, console.follower)
        console.screen.notice(f"To go on: {command_line('resume', data, *leave_given())}")
        return 128 + signal.SIGTERM
    return 0 if succeeded else 128 + signal.SIGINT if console.interrupted.is_set() else 1


def _open(
    data: Path, how: dict[str, Any] | Served, console: Console
) -> AbstractAsyncContextManager[Runtime]:
    if isinstance(how, Served):
        console.served = console.has_approver = True
        return how.connect()
    options = {"approver": _leave_pending if console.can_ask else None, **how}
    console.has_approver = options["approver"] is not None
    return Runtime.open(data, recover=False, **options)


async def _leave_pending(_approval: Approval) -> None:
    """The console asks once it has shown all that led to the question."""


def _show_the_rest(data: Path, follower: Follower) -> None:
    """What the runs did while the runtime closed."""
    with reading(data) as store:
        shelf = Catalog(store, follower.chat.workspace).shelf(follower.chat.id)
        for run_id in follower.unfinished():
            follower.show(run_id, stored_events(shelf, run_id))
