"""`callboard follow-ups`."""

from datetime import UTC, datetime
from typing import Any, get_args

import click

from callboard.cli.work import Place, Session, acting, limit_option, looking, status_option
from callboard.domain.followup import FollowUpStatus, Schedule
from callboard.store.board import FOLLOW_UPS


@click.group("follow-ups")
def command() -> None:
    """Schedule, list and cancel follow-ups. They fire under `serve` or `work --watch`."""


@command.command("list")
@status_option(get_args(FollowUpStatus))
@click.option("--conversation", metavar="NAME")
@limit_option
@looking
def list_(place: Place, status: str | None, conversation: str | None, limit: int | None) -> None:
    """List follow-ups, newest first."""
    with place.board() as board:
        found = board.rows(FOLLOW_UPS, status=status, conversation=conversation)
        place.table(
            (each.follow_up for each in found),
            "FOLLOW-UP STATUS DUE FIRED CONVERSATION TEXT",
            lambda f: (f.id, f.status, f.due_at, f.fired, f.conversation, f.text),
            limit,
        )


@command.command()
@click.argument("conversation")
@click.argument("text")
@click.option("--agent", "woken", metavar="NAME", help="Needed if the conversation is new.")
@click.option("--at", type=datetime.fromisoformat, metavar="TIME", help="Like 2031-04-01T09:00.")
@click.option("--after", "after_s", type=float, metavar="SECONDS")
@click.option("--every", "every_s", type=float, metavar="SECONDS")
@click.option("--cron", metavar="FIELDS", help="Like '0 9 * * 1-5'.")
@click.option("--timezone", default="UTC", show_default=True, help="For --at and --cron.")
@acting
def add(session: Session, conversation: str, text: str, woken: str | None, **when: Any) -> None:
    """Wake an agent in a conversation with TEXT when the time comes."""

    async def schedule(workspace: Any) -> Any:
        Schedule(**when).first(datetime.now(UTC))  # So that a wrong time makes no conversation.
        await workspace.conversation(conversation, agent=woken)
        return await workspace.schedule_follow_up(conversation, text, agent=woken, **when)

    session.act(schedule)


@command.command()
@click.argument("follow_up")
@acting
def cancel(session: Session, follow_up: str) -> None:
    """Cancel a follow-up."""
    session.act(lambda w: w.cancel_follow_up(follow_up))
