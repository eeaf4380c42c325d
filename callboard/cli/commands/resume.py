"""`callboard resume`."""

import sys
from pathlib import Path
from typing import Literal

import click

from callboard.cli import options


@click.command("resume")
@options.sandbox_option
@options.data_option
@options.json_option
def command(sandbox: Literal["auto", "off"], data: Path, as_json: bool) -> None:
    """Finish the runs that a crash or a shutdown left open, and name those that cannot start.

    A typed line steers the run on screen, and Ctrl-C stops that one and leaves the others for
    next time. The exit code is 0 only if all delivered.
    """
    from callboard.cli.opening import perform
    from callboard.cli.reading import require_store
    from callboard.cli.resuming import resume_all
    from callboard.isolation.settings import IsolationSettings

    require_store(data)
    isolation = IsolationSettings(sandbox=sandbox)
    sys.exit(perform(resume_all, data, as_json=as_json, isolation=isolation))
