"""`callboard export-branch`."""

import re
from functools import partial
from pathlib import Path

import click
import trio

from callboard.cli import options
from callboard.cli.patches import work_of
from callboard.cli.reading import find_conversation
from callboard.cli.screen import Screen


@click.command("export-branch")
@click.argument("conversation", required=False)
@click.option("--branch", metavar="NAME", help="By default, callboard/CONVERSATION.")
@click.option("--force", is_flag=True, help="Replace the branch even if that drops commits.")
@options.workspace_option
@options.data_option
def command(
    conversation: str | None, branch: str | None, force: bool, workspace: str, data: Path
) -> None:
    """Put a conversation's work on a branch of your checkout. None of your files changes.

    What is uncommitted becomes one last commit. CONVERSATION is by default that of the newest run.
    """
    info = find_conversation(data, workspace, conversation)
    if branch is None:
        branch = "callboard/" + re.sub(r"[^\w-]+", "-", info.name)[:60]
    work = work_of(data, info)
    exports = trio.run(partial(work.export_branch, branch, force=force))
    with Screen() as screen:
        for each in exports:
            screen.line(f"{each.source}: the branch {each.branch} is at {each.commit[:12]}.")
        if left := trio.run(work.unpushed):
            screen.notice(f"Not exported: {'; '.join(left)}.")
        elif not exports:
            screen.notice("Nothing has changed, so no branch was made.")
