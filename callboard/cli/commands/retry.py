"""`callboard retry`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from callboard.cli import options, setup_options
from callboard.cli.finding import run_meant
from callboard.cli.served import server_for
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("retry")
@click.argument("run", required=False)
@setup_options.agent_options
@setup_options.leave_options
@options.workspace_option
@options.server_options
@options.json_option
def command(
    run: str | None, setup: Setup, leave: Leave, workspace: str, data: Path, as_json: bool
) -> None:
    """Send the message that woke RUN again, perhaps to another --model. By default, the newest."""
    from callboard.cli.planning import plan_visit

    server = server_for(data)
    if server is not None:  # A retry keeps the cap of its run.
        server.refuse_options(setup, leave)
    log = run_meant(server, data, workspace, run)
    if setup.agent not in (None, log.agent):
        raise click.UsageError("A retry goes to the agent of the run. Leave out --agent.")
    setup = replace(setup, agent=log.agent)
    visit = plan_visit(data, workspace, Topic(log.conversation), setup, leave)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        async with visit.begin(runtime, console) as chat:
            await (await runtime.workspace(workspace).run(log.id)).retry()
        return await visit.attend(runtime, console, chat)

    sys.exit(visit.perform(job, as_json))
