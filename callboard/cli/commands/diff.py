"""`callboard diff`."""

import os
import sys
from functools import partial
from pathlib import Path

import click
import trio

from callboard.cli import options
from callboard.cli.patches import print_patches, work_of
from callboard.cli.reading import find_conversation
from callboard.cli.screen import Screen
from callboard.domain.errors import NotFound


@click.command("diff")
@click.argument("conversation", required=False)
@click.option("--stat", is_flag=True, help="Only list the files.")
@click.option("--repo", metavar="NAME", help="Only this one of its repos.")
@options.workspace_option
@options.data_option
def command(
    conversation: str | None, stat: bool, repo: str | None, workspace: str, data: Path
) -> None:
    """Print all that changed since the base commit, with uncommitted and untracked files.

    CONVERSATION is by default that of the newest run. It works beside a running runtime.
    """
    work = work_of(data, find_conversation(data, workspace, conversation))
    patches = trio.run(partial(work.diff, stat=stat, binary=not sys.stdout.isatty()))
    if repo is not None:
        if repo not in patches:
            raise NotFound(f"There is no repo {repo!r:.80}. Repos: {', '.join(patches)}.")
        patches = {repo: patches[repo]}
    with Screen() as screen:
        if not any(patches.values()) and (elsewhere := trio.run(work.unpushed)):
            screen.notice(f"The checked-out files are unchanged, but: {'; '.join(elsewhere)}.")
            return
        if screen.is_terminal or not any(patches.values()):
            print_patches(screen, patches)
            return
        for name, patch in patches.items():  # Unchanged, for `git apply`.
            heading = f"# {name}\n" if patch and len(patches) > 1 else ""
            sys.stdout.buffer.write(os.fsencode(heading + patch))
