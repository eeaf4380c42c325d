"""`callboard pipelines`."""

from typing import get_args

import click
import msgspec

from callboard.cli.logs import dollars
from callboard.cli.work import Place, Session, acting, limit_option, looking, outcome, status_option
from callboard.domain.errors import InvalidInput
from callboard.domain.pipeline import PipelineStatus
from callboard.store.board import PIPELINE_RUNS


@click.group("pipelines")
def command() -> None:
    """Start pipelines, and see and cancel their runs."""


@command.command("list")
@status_option(get_args(PipelineStatus))
@click.option("--pipeline", metavar="NAME")
@limit_option
@looking
def list_(place: Place, status: str | None, pipeline: str | None, limit: int | None) -> None:
    """List pipeline runs, newest first."""
    with place.board() as board:
        place.table(
            (each.run for each in board.rows(PIPELINE_RUNS, status=status, pipeline=pipeline)),
            "RUN STARTED STATUS COST PIPELINE",
            lambda r: (
                r.id,
                r.started_at,
                outcome(r.status, r.delivered),
                dollars(r.cost_cents),
                r.pipeline,
            ),
            limit,
        )


@command.command()
@click.argument("run")
@looking
def show(place: Place, run: str) -> None:
    """Print a pipeline run, with each step's state and output."""
    with place.board() as board:
        place.show(board.pipeline_run(board.need(PIPELINE_RUNS, run)))


@command.command()
@click.argument("name")
@click.option("--input", "text", default="null", metavar="JSON", help="What every step is given.")
@acting
def start(session: Session, name: str, text: str) -> None:
    """Run a declared pipeline. The exit code is 0 only if every step delivered."""
    try:
        given = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"--input is not JSON ({error}). Put text in double quotes.") from error
    session.act(
        lambda w: w.start_pipeline(name, given),
        lambda w, run: w.wait_for_pipeline_run(run),
        lambda w, run: w.pipeline_run(run),
    )


@command.command()
@click.argument("run")
@acting
def cancel(session: Session, run: str) -> None:
    """Cancel a pipeline run."""
    session.act(lambda w: w.cancel_pipeline_run(run))
