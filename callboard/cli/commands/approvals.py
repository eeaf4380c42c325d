"""`callboard approvals`."""

from pathlib import Path

import click

from callboard.cli import options
from callboard.cli.finding import pending_approvals
from callboard.cli.questions import print_approval
from callboard.cli.screen import Screen
from callboard.cli.served import server_for
from callboard.cli.text import one_line


@click.command("approvals")
@options.workspace_option
@options.server_options
@options.json_option
def command(workspace: str, data: Path, as_json: bool) -> None:
    """List the questions that wait for a person. It works beside a running runtime."""
    approvals = pending_approvals(server_for(data), data, workspace)
    with Screen(as_json) as screen:
        for approval in approvals:
            if as_json:
                screen.record(approval)
                continue
            until = f"until {approval.expires_at.astimezone():%Y-%m-%d %H:%M}"
            screen.line(f"{approval.id} in {one_line(approval.conversation)}, {until}", bold=True)
            print_approval(screen, approval)
        if not approvals:
            screen.notice("No approval is pending.")
