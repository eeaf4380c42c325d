"""`callboard approvals`."""

from pathlib import Path

import click

from callboard.cli import options
from callboard.cli.questions import print_approval
from callboard.cli.reading import reading
from callboard.cli.screen import Screen
from callboard.cli.text import one_line
from callboard.store.catalog import Catalog


@click.command("approvals")
@options.workspace_option
@options.data_option
@options.json_option
def command(workspace: str, data: Path, as_json: bool) -> None:
    """List the questions that wait for a person. It works beside a running runtime."""
    with reading(data) as store, Screen(as_json) as screen:
        approvals = sorted(Catalog(store, workspace).approvals(), key=lambda a: a.expires_at)
        for approval in approvals:
            if as_json:
                screen.record(approval)
                continue
            until = f"until {approval.expires_at.astimezone():%Y-%m-%d %H:%M}"
            screen.line(f"{approval.id} in {one_line(approval.conversation)}, {until}", bold=True)
            print_approval(screen, approval)
        if not approvals:
            screen.notice("No approval is pending.")
