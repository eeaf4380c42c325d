"""`callboard delete`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from callboard.cli import options
from callboard.cli.finding import conversation_meant
from callboard.cli.served import server_for

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("delete")
@click.argument("conversation")
@click.option("--force", is_flag=True, help="Even with work that is neither pushed nor exported.")
@options.workspace_option
@options.server_options
def command(conversation: str, force: bool, workspace: str, data: Path) -> None:
    """Erase a conversation's messages, runs and worktrees. What it cost stays counted."""
    from callboard.cli.opening import perform

    server = server_for(data)
    info = conversation_meant(server, data, workspace, conversation)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        chat = await runtime.workspace(workspace).conversation(info.name)
        await chat.delete(force=force)
        await console.say(f"Deleted conversation {info.name}.")
        return True

    sys.exit(perform(job, data, as_json=False, unattended=True, server=server))
