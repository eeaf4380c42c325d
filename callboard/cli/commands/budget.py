"""`callboard budget`."""

from datetime import UTC, datetime

import click

from callboard.cli.logs import dollars
from callboard.cli.options import url_option
from callboard.cli.served import server_for
from callboard.cli.work import Place, looking
from callboard.domain.budget import Budget, check_month, month_of
from callboard.domain.errors import NotFound
from callboard.store.standing import stored_budgets


@click.command("budget")
@click.argument("agents", nargs=-1)
@click.option("--month", metavar="YYYY-MM", help="By default this one, in UTC.")
@url_option
@looking
def command(place: Place, agents: tuple[str, ...], month: str | None) -> None:
    """Print what each agent has spent in a month, and its budget incidents.

    With no server, the cap is the one that held when the agent last spent.
    """
    month = month_of(datetime.now(UTC)) if month is None else check_month(month)
    if (server := server_for(place.data)) is not None:
        found = server.ask(place.workspace, lambda remote: remote.budgets(month))
    else:
        with place.board() as board:
            found = stored_budgets(board.catalog, month)
    known = [each.agent for each in found]
    for name in agents:
        if name not in known:
            raise NotFound(
                f"Workspace {place.workspace!r} has no budget for {name!r:.80} in {month}. "
                f"It has one for: {', '.join(known) or 'nobody'}."
            )
    wanted = [each for each in found if not agents or each.agent in agents]
    place.table(wanted, "AGENT MONTH SPENT CAP STATUS INCIDENTS", _cells, len(wanted))


def _cells(budget: Budget) -> tuple[object, ...]:
    cap = dollars(budget.cap_cents) if budget.cap_cents else None
    incidents = ", ".join(f"{i.threshold} {i.at:%m-%d %H:%M}" for i in budget.incidents) or None
    return budget.agent, budget.month, dollars(budget.spent_cents), cap, budget.status, incidents
