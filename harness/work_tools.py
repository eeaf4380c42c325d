"""The tools through which an agent makes work. It has them only if it asks for them.

They are safe to rerun after a crash, and so count as read-only. The effect that they declare keeps
them out of the read-only modes, and lets a rule deny them.
"""

from datetime import datetime
from typing import Any, Final, Protocol

from callboard.domain.deliverables import Words
from callboard.domain.followup import FollowUp, Schedule
from callboard.domain.prompt import line
from callboard.domain.text import clip
from callboard.domain.ticket import Ticket, headline, report
from callboard.harness.context import Context
from callboard.harness.tool import MAX_RESULT_CHARS, Tool, tool


class Clerk(Protocol):
    """What these tools need from the run."""

    async def create_ticket(
        self, context: Context, title: str, description: str, assignee: str | None
    ) -> Ticket: ...

    async def delegate_ticket(self, context: Context, ticket_id: str, assignee: str) -> Ticket: ...

    def tickets(self) -> list[Ticket]: ...

    async def schedule(self, context: Context, text: str, when: Schedule) -> FollowUp: ...

    async def cancel_follow_up(self, follow_up_id: str) -> FollowUp: ...

    def follow_ups(self) -> list[FollowUp]: ...


@tool(read_only=True, effects=["workspaceMutation"])
async def create_ticket(
    title: Words, context: Context, description: str = "", assignee: str | None = None
) -> str:
    """Make a ticket. If you hold one, this is its child, and you are woken when it finishes.

    Args:
        description: All that its agent needs to know, since it does not see this conversation.
        assignee: The name of another agent, who starts at once.
    """
    return headline(await context.host.clerk.create_ticket(context, title, description, assignee))


@tool(read_only=True, effects=["workspaceMutation"])
async def delegate_ticket(ticket_id: str, assignee: str, context: Context) -> str:
    """Give another agent a ticket that you made, or a child of yours. If it ended, it reopens."""
    return headline(await context.host.clerk.delegate_ticket(context, ticket_id, assignee))


@tool(read_only=True)
async def list_tickets(context: Context) -> str:
    """See where your ticket, its children and the tickets made in this conversation stand."""
    found = context.host.clerk.tickets()
    room = max(MAX_RESULT_CHARS // max(len(found), 1) - 2, 200)
    return "\n\n".join(clip(report(ticket), room) for ticket in found) or "No tickets."


@tool(read_only=True, effects=["workspaceMutation"])
async def schedule_follow_up(
    text: Words,
    context: Context,
    after_s: float | None = None,
    at: datetime | None = None,
    every_s: float | None = None,
    cron: str | None = None,
    timezone: str = "UTC",
) -> str:
    """Have yourself woken later in this conversation, once or again and again.

    Args:
        text: The message that wakes you.
        after_s: Seconds from now.
        every_s: Seconds between wakes.
        cron: Five fields, such as `0 9 * * 1-5`. It takes none of the other times.
        timezone: An IANA name, for `cron` and for an `at` without an offset.
    """
    when = Schedule(at, after_s, every_s, cron, timezone)
    return _shown(await context.host.clerk.schedule(context, text, when))


@tool(read_only=True, effects=["workspaceMutation"])
async def cancel_follow_up(follow_up_id: str, context: Context) -> str:
    """Cancel a follow-up that you scheduled."""
    return _shown(await context.host.clerk.cancel_follow_up(follow_up_id))


@tool(read_only=True)
async def list_follow_ups(context: Context) -> str:
    """See the follow-ups that you have scheduled in this conversation."""
    return "\n".join(map(_shown, context.host.clerk.follow_ups())) or "No follow-ups."


def _shown(follow_up: FollowUp) -> str:
    due_at = follow_up.due_at
    state = follow_up.status if due_at is None else f"due {due_at.isoformat(timespec='seconds')}"
    return f"{follow_up.id} ({state}): {clip(line(follow_up.text), 500)}"


ticket_tools: Final[tuple[Tool[..., Any], ...]] = (create_ticket, delegate_ticket, list_tickets)
follow_up_tools: Final[tuple[Tool[..., Any], ...]] = (
    schedule_follow_up,
    cancel_follow_up,
    list_follow_ups,
)
WORK_TOOLS: Final = (*ticket_tools, *follow_up_tools)
