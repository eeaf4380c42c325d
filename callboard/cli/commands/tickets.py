"""`callboard tickets`."""

from typing import get_args

import click

from callboard.cli.work import Place, Session, acting, limit_option, looking, outcome, status_option
from callboard.domain.ticket import TicketStatus
from callboard.store.board import TICKETS


@click.group("tickets")
def command() -> None:
    """List, create, assign and cancel tickets."""


@command.command("list")
@status_option(get_args(TicketStatus))
@click.option("--assignee", metavar="AGENT")
@limit_option
@looking
def list_(place: Place, status: str | None, assignee: str | None, limit: int | None) -> None:
    """List tickets, newest first."""
    with place.board() as board:
        place.table(
            map(board.ticket, board.rows(TICKETS, status=status, assignee=assignee)),
            "TICKET STATUS ASSIGNEE CHILDREN TITLE",
            lambda t: (t.id, outcome(t.status, t.delivered), t.assignee, len(t.children), t.title),
            limit,
        )


@command.command()
@click.argument("ticket")
@looking
def show(place: Place, ticket: str) -> None:
    """Print a ticket, with the summary of its latest run."""
    with place.board() as board:
        place.show(board.ticket(board.need(TICKETS, ticket)))


@command.command()
@click.argument("title")
@click.argument("description", default="")
@click.option("--assignee", metavar="AGENT", help="Wake this agent, and wait for the outcome.")
@click.option("--parent", metavar="TICKET")
@click.option("--repo", "repos", multiple=True, metavar="PATH", help="A git checkout. Repeatable.")
@acting
def create(
    session: Session,
    title: str,
    description: str,
    assignee: str | None,
    parent: str | None,
    repos: tuple[str, ...],
) -> None:
    """Create a ticket. With an assignee, the exit code is 0 only if it is delivered."""
    session.act(
        lambda w: w.create_ticket(
            title, description, assignee=assignee, parent_id=parent, repos=session.repos(repos)
        ),
        None if assignee is None else lambda w, made: w.wait_for_ticket(made),
        None if assignee is None else lambda w, made: w.ticket(made),
    )


@command.command()
@click.argument("ticket")
@click.argument("agent")
@acting
def assign(session: Session, ticket: str, agent: str) -> None:
    """Wake an agent with a ticket. The exit code is 0 only if it is delivered."""
    session.act(
        lambda w: w.assign_ticket(ticket, agent),
        lambda w, same: w.wait_for_ticket(same),
        lambda w, same: w.ticket(same),
    )


@command.command()
@click.argument("ticket")
@acting
def cancel(session: Session, ticket: str) -> None:
    """Cancel a ticket and those below it."""
    session.act(lambda w: w.cancel_ticket(ticket))


@command.command()
@click.argument("ticket")
@click.option("--force", is_flag=True, help="Even if their worktrees have unpushed work.")
@acting
def delete(session: Session, ticket: str, force: bool) -> None:
    """Erase a ticket, those below it, and their conversations."""
    session.act(lambda w: w.delete_ticket(ticket, force=force))
