"""`callboard resume`."""

import sys
from functools import partial
from pathlib import Path

import click

from callboard.cli import options, setup_options
from callboard.cli.setup import Leave, Setup


@click.command("resume")
@setup_options.config_options
@setup_options.leave_options
@options.data_option
@options.json_option
def command(setup: Setup, leave: Leave, data: Path, as_json: bool) -> None:
    """Finish the runs and goals that a crash or a shutdown left, and name those that cannot start.

    A typed line steers the run on screen, and Ctrl-C stops that one and leaves the others for
    next time. The exit code is 0 only if all delivered.
    """
    from callboard.cli.opening import perform_each
    from callboard.cli.resuming import left_open, resume, steps, work_is_owed
    from callboard.cli.served import server_for

    if (server := server_for(data)) is not None:  # It has recovered them, so this only follows.
        server.refuse_options(setup, leave)
    code = 0
    if left := left_open(data):
        planned = [(partial(resume, left), server)] if server else steps(data, left, setup, leave)
        code = perform_each(planned, data, as_json=as_json, unattended=leave.unattended)
    if server is None and work_is_owed(data):
        work = options.command_line("work", data)
        click.echo(f"Wakes, pipeline steps or follow-ups are owed. To do them: {work}", err=True)
    elif not left:
        click.echo("There is nothing to resume.", err=True)
    sys.exit(code)
