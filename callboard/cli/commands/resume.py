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
    from callboard.cli.resuming import left_open, resume, steps
    from callboard.cli.served import server_for

    if (
        server := server_for(data)
    ) is not None:  # It has recovered them, so they are only followed.
        server.refuse_options(setup, leave)
    if not (left := left_open(data)):
        click.echo("There is nothing to resume.", err=True)
        return
    planned = [(partial(resume, left), server)] if server else steps(data, left, setup, leave)
    sys.exit(perform_each(planned, data, as_json=as_json, unattended=leave.unattended))
