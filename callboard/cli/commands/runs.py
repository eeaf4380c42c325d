"""`callboard runs`."""

from itertools import islice
from pathlib import Path

import click

from callboard.cli import options
from callboard.cli.logs import print_table
from callboard.cli.reading import reading
from callboard.cli.screen import Screen
from callboard.domain.errors import NotFound
from callboard.store.catalog import Catalog

TABLE_ROWS = 50


@click.command("runs")
@click.option("--conversation", metavar="NAME", help="Only this conversation's runs.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"Only the newest N. By default {TABLE_ROWS}, and all with --json.",
)
@options.workspace_option
@options.data_option
@options.json_option
def command(
    conversation: str | None, limit: int | None, workspace: str, data: Path, as_json: bool
) -> None:
    """List runs, newest first. It changes nothing, and works beside a running runtime."""
    with reading(data) as store, Screen(as_json) as screen:
        catalog = Catalog(store, workspace)
        if conversation is None:
            logs = catalog.logs()
        elif shelf := catalog.named(conversation):
            logs = map(shelf.log, shelf.runs(reverse=True))
        else:
            raise NotFound(f"There is no conversation {conversation!r}. Leave it out to see all.")
        if as_json:
            for log in islice(logs, limit):
                screen.record(log)
                screen.flush()
        elif page := list(islice(logs, limit or TABLE_ROWS)):
            print_table(screen, page)
            if next(logs, None):
                screen.notice("There are older runs. A higher --limit lists them.")
        else:
            screen.notice(f"Workspace {workspace!r} has no runs.")
