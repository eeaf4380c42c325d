"""`callboard show`."""

from pathlib import Path

import click

from callboard.cli import options
from callboard.cli.display import Display
from callboard.cli.logs import print_fields, print_tree
from callboard.cli.reading import find_run, reading
from callboard.cli.screen import Screen
from callboard.domain.transcript import segments
from callboard.store.catalog import Catalog
from callboard.store.feeds import stored_events


@click.command("show")
@click.argument("run", required=False)
@click.option("--full", is_flag=True, help="Do not abridge long arguments and results.")
@options.workspace_option
@options.data_option
@options.json_option
def command(run: str | None, full: bool, workspace: str, data: Path, as_json: bool) -> None:
    """Print a run's log, transcript and run tree. RUN is its id, or the start of it.

    Without RUN, the newest. It changes nothing, and works beside a running runtime.
    """
    with reading(data) as store, Screen(as_json) as screen:
        shelf, run_id = find_run(Catalog(store, workspace), run)
        record = shelf.run(run_id)
        if not as_json:
            print_fields(screen, shelf.log(record))
            screen.line("\nTranscript", bold=True)
            if message := shelf.message(record.message_seq):
                screen.line(message.text, "» ", fg="magenta")
        display = Display(screen, full=full)
        for event in segments(stored_events(shelf, run_id)):
            display.show(event)
        if not as_json:
            screen.line("\nRun tree", bold=True)
            print_tree(screen, map(shelf.log, shelf.runs()), run_id)
