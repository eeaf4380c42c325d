"""`callboard proposals`."""

import sys
from typing import Any, get_args

import click

from callboard.cli import setup_options
from callboard.cli.logs import dollars
from callboard.cli.reading import find_run
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic
from callboard.cli.work import Place, Session, acting, limit_option, looking, outcome, status_option
from callboard.domain.errors import InvalidInput
from callboard.domain.orchestration import OrchestrationStatus
from callboard.store.board import ORCHESTRATIONS


@click.group("proposals")
def command() -> None:
    """Read, approve and reject what runs in the orchestrate and plan modes hand in."""


@command.command("list")
@status_option(get_args(OrchestrationStatus))
@limit_option
@looking
def list_(place: Place, status: str | None, limit: int | None) -> None:
    """List orchestrations, newest first."""
    with place.board() as board:
        place.table(
            board.rows(ORCHESTRATIONS, status=status),
            "RUN STATUS BUDGET GOAL",
            lambda o: (
                o.id,
                outcome(o.status, o.delivered),
                dollars(o.proposal.budget_cents),
                o.proposal.goal,
            ),
            limit,
        )


@command.command()
@click.argument("run")
@looking
def show(place: Place, run: str) -> None:
    """Print the orchestration that a run proposed."""
    with place.board() as board:
        place.show(board.need(ORCHESTRATIONS, run))


@command.command()
@click.argument("run")
@click.option("--cast", "pairs", multiple=True, metavar="ROLE=AGENT", help="Repeatable.")
@acting
def approve(session: Session, run: str, pairs: tuple[str, ...]) -> None:
    """Carry out a run's orchestration. The exit code is 0 only if all of it is delivered."""
    if not all("=" in pair for pair in pairs):
        raise InvalidInput("--cast takes ROLE=AGENT.")
    cast = dict(pair.split("=", 1) for pair in pairs)
    session.act(
        lambda w: w.approve_orchestration(run, cast=cast),
        lambda w, same: w.wait_for_orchestration(same),
        lambda w, same: w.orchestration(same),
    )


@command.command()
@click.argument("run")
@acting
def reject(session: Session, run: str) -> None:
    """Reject a run's orchestration."""
    session.act(lambda w: w.reject_orchestration(run))


@command.command("approve-plan")
@click.argument("run")
@click.option("--note", default="", help="What else the agent should know.")
@setup_options.config_options
@setup_options.leave_options
@looking
def approve_plan(place: Place, run: str, note: str, setup: Setup, leave: Leave) -> None:
    """Go back to chat mode, and follow the agent as it carries out a run's plan."""
    from callboard.cli.planning import plan_visit

    with place.board() as board:
        shelf, run_id = find_run(board.catalog, run)
        topic = Topic(shelf.info().name)
    visit = plan_visit(place.data, place.workspace, topic, setup, leave)

    async def job(runtime: Any, console: Any) -> bool:
        async with visit.begin(runtime, console) as chat:
            await runtime.workspace(place.workspace).approve_plan(run_id, note=note)
        return await visit.attend(runtime, console, chat)

    sys.exit(visit.perform(job, place.as_json))
