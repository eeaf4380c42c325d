"""`callboard trust`."""

import os
import re
from pathlib import Path

import click

from callboard.cli.screen import Screen
from callboard.cli.text import exact
from callboard.config.document import read_document
from callboard.config.schema import FILE_NAME
from callboard.config.trust import distrust, powers, trust


@click.command("trust")
@click.argument("file", type=click.Path(dir_okay=False), default=FILE_NAME)
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--revoke", is_flag=True, help="Take the trust back.")
def command(file: str, yes: bool, revoke: bool) -> None:
    """List the settings of a callboard.toml that need your trust, and ask for it.

    The trust holds until one of those settings changes.
    """
    if revoke:
        distrust(Path(os.path.abspath(file)))
        click.echo("It is not trusted now.", err=True)
        return
    document = read_document(file)
    with Screen() as screen:
        if not (lines := powers(document)):
            screen.line(f"Nothing in {document.path} needs trust.")
            return
        screen.line(f"{document.path} sets:", bold=True)
        for line in lines:
            screen.line(exact(line), "  ")
        if any(re.search(r"[\w.]:[A-Za-z_]", line) for line in lines):
            screen.line("A module:name is Python code, which runs as you and outside the sandbox.")
    if yes or click.confirm("Trust it?", abort=True):
        trust(document)
        click.echo("Trusted, until one of those settings changes.", err=True)
