"""The `bash` tool. The workplace owns the process, its environment and its sandbox."""

import re
from typing import Annotated, Final

from msgspec import Meta

from callboard.domain.action import Action
from callboard.harness.context import Context
from callboard.harness.tool import ToolError, tool

MAX_REPORTED_CHARS: Final = 64_000
_SEARCH: Final = re.compile(r"\b(?:[ef]?grep|rg|find|fd)\b")


@tool(
    effects=["processSpawn"],
    timeout_s=None,
    max_result_chars=30_000,
    action=lambda arguments: Action(command=arguments["command"]),
)
async def bash(
    command: Annotated[str, Meta(min_length=1)],
    timeout_s: Annotated[float, Meta(gt=0, le=3600)] = 120,
    *,
    context: Context,
) -> str:
    """Run a shell command in the working directory, and get its stdout and stderr together.

    Each call starts a new shell with no input, so `cd` and variables do not carry over, and
    background processes end with the call. Of a long output you get the start and the end.

    Args:
        timeout_s: Seconds after which the command is killed.
    """
    room = MAX_REPORTED_CHARS

    def report(text: str) -> None:
        nonlocal room
        if room > 0:
            context.report(text if len(text) < room else f"{text[:room]}\n[... more output ...]\n")
            room -= len(text)

    workplace = context.host.workplace
    finished = await workplace.shell(command, timeout_s=timeout_s, on_output=report)
    output = finished.output
    if _SEARCH.search(command):
        for path, worktree in workplace.linked_checkouts().items():
            if re.search(rf"{re.escape(path)}(?![\w.-])", command.replace(str(worktree), "")):
                output += f"[{path} holds links, which a search skips. Search {worktree}.]\n"
    if finished.timed_out:
        ending = f"Killed after {timeout_s:g} s. The command may have partly run."
    elif finished.exit_code == 0:
        return output or "[No output.]"
    else:
        ending = "Killed." if finished.exit_code is None else f"Exit code {finished.exit_code}."
    raise ToolError(f"{output.rstrip()}\n[{ending}]".lstrip("\n"))
