"""`callboard approve`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from callboard.cli import options, setup_options
from callboard.cli.reading import reading
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic
from callboard.domain.approval import Answer
from callboard.domain.errors import NotFound
from callboard.store.catalog import Catalog

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("approve")
@click.argument("approval")
@click.argument("answer", type=click.Choice(get_args(Answer), case_sensitive=False), default="once")
@setup_options.config_options
@setup_options.leave_options
@options.workspace_option
@options.data_option
@options.json_option
def command(
    approval: str,
    answer: Answer,
    setup: Setup,
    leave: Leave,
    workspace: str,
    data: Path,
    as_json: bool,
) -> None:
    """Answer a question, by default with once, and follow its run as `run` does.

    APPROVAL is an id from `callboard approvals`, or the start of one.
    """
    from callboard.cli.visit import Visit

    start = approval.strip().lower()
    with reading(data) as store:
        found = [
            each for each in Catalog(store, workspace).approvals() if each.id.startswith(start)
        ]
    if not start or len(found) != 1:
        raise NotFound(f"{approval!r:.60} is not one pending approval. See `callboard approvals`.")
    visit = Visit.plan(data, workspace, Topic(found[0].conversation), setup, leave)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        async with visit.begin(runtime, console) as chat:
            await runtime.workspace(workspace).approve(found[0].id, answer)
        return await visit.attend(runtime, console, chat)

    sys.exit(visit.perform(job, as_json))
