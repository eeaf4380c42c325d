"""`callboard stop`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from callboard.cli import options
from callboard.cli.controls import at_work, only_one
from callboard.cli.finding import conversation_meant
from callboard.cli.reading import refuse_if_owned
from callboard.cli.served import server_for
from callboard.domain.text import counted

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("stop")
@click.argument("conversation", required=False)
@options.workspace_option
@options.server_options
def command(conversation: str | None, workspace: str, data: Path) -> None:
    """Stop a conversation's runs, and pause its goal. Name it if several are at work.

    With no server, it closes the runs that a crash or a shutdown left open.
    """
    from callboard.cli.opening import perform
    from callboard.cli.resuming import left_open

    if (server := server_for(data)) is None:
        refuse_if_owned(data, "Press Ctrl-C in its terminal")
    if conversation is not None:
        name = conversation_meant(server, data, workspace, conversation).name
    elif server is None or server.here:
        name = only_one([e.info.name for e in left_open(data) if e.info.workspace == workspace])
    else:
        name, _ = server.ask(workspace, lambda remote: at_work(remote, None))

    async def job(runtime: "Runtime", console: "Console") -> bool:
        chat = await runtime.workspace(workspace).conversation(name)
        live = [log for log in await chat.runs() if not (log.closed or log.spawned_by_run_id)]
        goal = await chat.goal()
        await chat.stop()
        paused = " Its goal is paused." if goal is not None and goal.status == "active" else ""
        await console.say(f"Stopped {counted(len(live), 'run')} in {name}.{paused}")
        return True

    sys.exit(perform(job, data, as_json=False, unattended=True, server=server))
