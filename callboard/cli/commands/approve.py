"""`callboard approve`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from callboard.cli import options, setup_options
from callboard.cli.finding import pending_approvals
from callboard.cli.reading import refuse_if_owned
from callboard.cli.served import server_for
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic
from callboard.cli.text import one_line
from callboard.domain.approval import Answer
from callboard.domain.errors import NotFound

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("approve")
@click.argument("approval")
@click.argument("answer", type=click.Choice(get_args(Answer), case_sensitive=False), default="once")
@setup_options.config_options
@setup_options.leave_options
@options.workspace_option
@options.server_options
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
    """Answer a question, by default with once. With no server, follow its run as `run` does.

    APPROVAL is an id from `callboard approvals`, or the start of one.
    """
    from callboard.cli.planning import plan_visit

    start = approval.strip().lower()
    server = server_for(data)
    found = [
        each for each in pending_approvals(server, data, workspace) if each.id.startswith(start)
    ]
    if not start or len(found) != 1:
        raise NotFound(f"{approval!r:.60} is not one pending approval. See `callboard approvals`.")
    if server is not None:
        server.refuse_options(setup, leave)
        if leave.unattended:
            raise click.UsageError("On a server, approve only answers. Leave out --unattended.")
        server.ask(workspace, lambda remote: remote.approve(found[0].id, answer))
        tail = options.command_line("tail", data, found[0].conversation, workspace=workspace)
        click.echo(one_line(f"Answered {answer}. To watch: {tail}", 2000), err=True)
        return
    refuse_if_owned(data, "Type the answer into its terminal")
    visit = plan_visit(data, workspace, Topic(found[0].conversation), setup, leave)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        async with visit.begin(runtime, console) as chat:
            await runtime.workspace(workspace).approve(found[0].id, answer)
        return await visit.attend(runtime, console, chat)

    sys.exit(visit.perform(job, as_json))
