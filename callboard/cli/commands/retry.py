"""`callboard retry`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from callboard.cli import options, setup_options
from callboard.cli.reading import find_run, reading
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic
from callboard.store.catalog import Catalog

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("retry")
@click.argument("run", required=False)
@setup_options.agent_options
@setup_options.leave_options
@options.workspace_option
@options.data_option
@options.json_option
def command(
    run: str | None, setup: Setup, leave: Leave, workspace: str, data: Path, as_json: bool
) -> None:
    """Send the message that woke RUN again, perhaps to another --model. By default, the newest."""
    from callboard.cli.visit import Visit

    with reading(data) as store:
        shelf, run_id = find_run(Catalog(store, workspace), run)
        log = shelf.run(run_id).log
        while run is None and log.spawned_by_run_id:
            log = shelf.run(log.spawned_by_run_id).log
    if setup.agent not in (None, log.agent):
        raise click.UsageError("A retry goes to the agent of the run. Leave out --agent.")
    setup = replace(setup, agent=log.agent)
    visit = Visit.plan(data, workspace, Topic(log.conversation), setup, leave)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        async with visit.begin(runtime, console) as chat:
            await (await runtime.workspace(workspace).run(log.id)).retry()
        return await visit.attend(runtime, console, chat)

    sys.exit(visit.perform(job, as_json))
