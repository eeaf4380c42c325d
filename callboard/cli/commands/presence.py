"""`callboard presence`."""

from datetime import UTC, datetime

import click

from callboard.cli.work import Place, looking
from callboard.domain.budget import month_of
from callboard.store.standing import presence_of, stored_budgets


@click.command("presence")
@looking
def command(place: Place) -> None:
    """Print what each agent that has run is doing."""
    with place.board() as board:
        budgets = stored_budgets(board.catalog, month_of(datetime.now(UTC)))
        place.table(
            presence_of(board.catalog, budgets),
            "AGENT ACTIVITY STATUS OPEN LAST",
            lambda p: (p.agent, p.activity, p.status, len(p.open_run_ids), p.last_active_at),
            len(budgets),
        )
