"""Running one shell command to its end."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from callboard.domain.errors import InvalidInput
from callboard.domain.text import scrub
from callboard.isolation.child import Child
from callboard.isolation.launcher import Launcher
from callboard.isolation.output import Output
from callboard.isolation.tasks import task_group
from callboard.isolation.workplace import Finished

if TYPE_CHECKING:
    from callboard.isolation.site import Site

MAX_COMMAND_BYTES = 130_000  # Linux takes 128 KiB in one argument.
_LAST_READS = 32  # More than a pipe holds.


async def run_shell(
    site: "Site",
    launcher: Launcher,
    command: str,
    *,
    cwd: Path,
    read_only: bool,
    timeout_s: float,
    on_output: Callable[[str], None] | None = None,
) -> Finished:
    command = scrub(command)
    if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
        raise InvalidInput(
            f"A command has at most {MAX_COMMAND_BYTES:,} bytes and no NUL. "
            "Write a long script to a file, and run that."
        )
    output = Output(site.secrets.along_with(launcher.token), on_output)

    async def read(child: Child) -> None:
        while chunk := await child.stdout.receive():
            output.feed(chunk)

    async def expire(scope: anyio.CancelScope) -> None:
        deadline = launcher.clock() + timeout_s
        while (left_s := deadline - launcher.clock()) > 0:  # noqa: ASYNC110
            await anyio.sleep(max(left_s, 0.05))
        scope.cancel()

    argv = ["bash", "-c", "--", command]
    async with launcher.launch(argv, cwd=cwd, read_only=read_only) as child:
        async with task_group() as tasks:
            tasks.start_soon(read, child)
            tasks.start_soon(expire, tasks.cancel_scope)
            await child.wait()
            tasks.cancel_scope.cancel()
        code = child.exit_code
        # Take what is there without waiting for the end: a daemon may still hold the pipe.
        for _ in range(_LAST_READS):
            output.feed(child.stdout.receive_nowait() or b"")
    text = output.finish()
    launcher.report_denials(text)
    return Finished(text, code, timed_out=code is None)
