"""`callboard run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from callboard.cli import options, setup_options
from callboard.cli.attaching import attachment
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic
from callboard.cli.text import check_decoded
from callboard.domain.conversation import draft
from callboard.domain.limits import MAX_MESSAGE_CHARS

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("run")
@click.argument("prompt")
@setup_options.topic_options
@click.option(
    "--attach",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An image or a PDF to send with the prompt. Repeatable.",
)
@setup_options.agent_options
@setup_options.leave_options
@options.workspace_option
@options.server_options
@options.json_option
def command(
    prompt: str,
    topic: Topic,
    attach: tuple[Path, ...],
    setup: Setup,
    leave: Leave,
    workspace: str,
    data: Path,
    as_json: bool,
) -> None:
    """Give a coding agent a task. With - as PROMPT, read it from stdin.

    PROMPT may be a command, such as '/goal Make the tests pass --budget $5'. A line that you type
    meanwhile steers the agent, and Ctrl-C stops it. The exit code is 0 only if the run delivered,
    or the goal was completed.
    """
    from callboard.cli.planning import plan_visit
    from callboard.cli.sitting import send

    if prompt == "-":
        stdin = click.open_file("-", encoding="utf-8-sig", errors="replace")
        prompt = check_decoded(stdin.read(MAX_MESSAGE_CHARS + 1))
    message = draft(prompt, attachments=[attachment(each) for each in attach])
    visit = plan_visit(data, workspace, topic, setup, leave)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        async with visit.begin(runtime, console) as chat:
            await send(console, chat, message.text, message.attachments)
        return await visit.attend(runtime, console, chat)

    sys.exit(visit.perform(job, as_json))
