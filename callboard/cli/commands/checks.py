"""`callboard checks`."""

from typing import get_args

import click

from callboard.cli.work import Place, limit_option, looking, status_option
from callboard.domain.check import CheckStatus
from callboard.store.board import CHECKS


@click.command("checks")
@click.argument("run", required=False)
@status_option(get_args(CheckStatus))
@limit_option
@looking
def command(place: Place, run: str | None, status: str | None, limit: int | None) -> None:
    """List the checkers' reviews, newest first, or print the review of one run."""
    with place.board() as board:
        if run is not None:
            place.show(board.need(CHECKS, run))
            return
        place.table(
            board.rows(CHECKS, status=status),
            "RUN AGENT CHECKER STATUS FINDINGS",
            lambda c: (c.id, c.agent, c.checker, c.status, len(c.findings)),
            limit,
        )
