"""`callboard steer`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from callboard.cli import options
from callboard.cli.author import author
from callboard.cli.controls import at_work
from callboard.cli.served import server_for
from callboard.cli.text import one_line
from callboard.domain.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from callboard.remote.handles import RemoteWorkspace


@click.command("steer")
@click.argument("text")
@click.option("--conversation", metavar="NAME", help="Needed if several are at work.")
@options.workspace_option
@options.server_options
def command(text: str, conversation: str | None, workspace: str, data: Path) -> None:
    """Send TEXT to an agent that is working on a server. It hears it before its next model call."""
    if (server := server_for(data)) is None:
        raise InvalidInput(
            "No server is running. Type the line into the terminal of `run` or `chat`, "
            "or next time start `callboard serve` first."
        )

    async def steer(remote: "RemoteWorkspace") -> str:
        name, live = await at_work(remote, conversation)
        if not live:
            raise NotFound(f"Nothing is running in {name}. `callboard run` starts a run.")
        chat = await remote.conversation(name, agent=live[-1].agent)
        run = await chat.send(text, author=author(), owner=server.here)
        if not run.id:
            return (await run.log()).summary
        if run.id in [log.id for log in live]:
            return f"Queued for the agent's next turn in {name}."
        return f"It started run {run.id} in {name}."

    click.echo(one_line(server.ask(workspace, steer), 2000), err=True)
