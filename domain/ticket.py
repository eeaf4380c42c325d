"""Tickets: pieces of work that wake the agents who are given them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final, Literal

from msgspec import Struct

from callboard.domain.errand import Cause
from callboard.domain.prompt import bullets, line
from callboard.domain.published import AgentRunCompleted
from callboard.domain.summons import Setting
from callboard.domain.text import clip

MAX_DEPTH: Final = 5
MAX_CHILDREN: Final = 500
REPORT_CHARS: Final = 20_000
LISTED_CHILDREN: Final = 50

TicketStatus = Literal["open", "inProgress", "waiting", "completed", "failed", "cancelled"]


class Ticket(Struct, frozen=True, kw_only=True):
    """Nobody is at work on an `open` ticket, and one that is `waiting` waits for its children.

    `run_id` is its latest run to have ended. `delivered` and `summary` are that run's.
    `created_by` names the agent that made it, if one did. It is worked on in `conversation`.
    """

    id: str
    title: str
    description: str = ""
    status: TicketStatus = "open"
    delivered: bool = False
    summary: str = ""
    assignee: str | None = None
    parent_id: str | None = None
    children: tuple[str, ...] = ()
    created_by: str | None = None
    conversation: str
    run_id: str | None = None
    pipeline_run_id: str | None = None
    created_at: datetime
    updated_at: datetime

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")


class TicketRecord(Struct, frozen=True, omit_defaults=True):
    """`awaited` are the errands whose runs have not ended. Their cost goes to `step`."""

    ticket: Ticket
    cause: Cause
    setting: Setting = Setting()
    awaited: tuple[str, ...] = ()
    step: str | None = None


def status_after(run: AgentRunCompleted, *, more_runs: bool, open_children: bool) -> TicketStatus:
    if run.stop_reason == "stopped":
        return "open"
    if more_runs:
        return "inProgress"
    if run.status == "error":
        return "failed"
    return "waiting" if open_children else "completed"


def headline(ticket: Ticket) -> str:
    outcome = ", not delivered" if ticket.status == "completed" and not ticket.delivered else ""
    holder = line(ticket.assignee or "unassigned")
    return f"{ticket.id} ({holder}; {ticket.status}{outcome}): {line(ticket.title)}"


def report(ticket: Ticket) -> str:
    return f"{headline(ticket)}\n{clip(ticket.summary, REPORT_CHARS)}".strip()


def briefing(ticket: Ticket, children: Sequence[Ticket], news: str = "") -> str:
    """What the ticket's agent is woken with."""
    paragraphs = [f"Your ticket is {ticket.id}: {ticket.title}", ticket.description, news]
    if children:
        left = sum(not child.finished for child in children)
        listed = bullets(map(headline, children[:LISTED_CHILDREN]))
        paragraphs.append(f"Of its {len(children)} children, {left} are unfinished.\n{listed}")
        if left:
            paragraphs.append("You are woken as each finishes, so end your turn to wait for them.")
    return "\n\n".join(filter(None, paragraphs))
