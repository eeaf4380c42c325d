"""`callboard tail`."""

import sys
from pathlib import Path

import click

from callboard.cli import options
from callboard.cli.finding import conversation_meant
from callboard.cli.served import server_for


@click.command("tail")
@click.argument("conversation", required=False)
@click.option("-f", "--follow", is_flag=True, help="Stay for later runs, until Ctrl-C.")
@options.workspace_option
@options.server_options
@options.json_option
def command(
    conversation: str | None, follow: bool, workspace: str, data: Path, as_json: bool
) -> None:
    """Watch a conversation's open runs from their start, or else print its last run.

    By default, the conversation of the newest run. It changes nothing, and needs no server.
    The exit code is 0 only if the runs delivered.
    """
    from callboard.cli.tailing import tail

    server = server_for(data)
    info = conversation_meant(server, data, workspace, conversation)
    sys.exit(tail(server, data, info, follow=follow, as_json=as_json))
