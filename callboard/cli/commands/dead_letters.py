"""`callboard dead-letters`."""

import click

from callboard.cli.work import Place, limit_option, looking
from callboard.store.board import DEAD_LETTERS


@click.command("dead-letters")
@click.option("--subscriber", metavar="NAME")
@limit_option
@looking
def command(place: Place, subscriber: str | None, limit: int | None) -> None:
    """List the events that a program's subscribers gave up on. That program can retry them."""
    with place.board() as board:
        place.table(
            board.rows(DEAD_LETTERS, subscriber=subscriber),
            "LETTER AT SUBSCRIBER EVENT ERROR",
            lambda d: (d.id, d.at, d.subscriber, type(d.event).__name__, d.error),
            limit,
        )
