"""Domain events: what the outbox tells the rest of the system. They hold ids, never content."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from callboard.domain.runlog import Status

Threshold = Literal["warning", "hard"]


class Published(Struct, frozen=True, kw_only=True, tag=True):
    """`seq` is the event's place in the outbox."""

    workspace: str
    agent: str
    at: datetime
    seq: int = 0


class AgentRunCompleted(Published, frozen=True, kw_only=True):
    """A run closed. It is `final` unless a successor goes on with its work.

    `own_nanocents` leaves out what its subagents spent, since each of those has its own event.
    """

    conversation_id: str
    run_id: str
    status: Status
    delivered: bool
    final: bool
    own_nanocents: int
    top_level: bool = True
    goal_id: str | None = None
    ticket_id: str | None = None
    pipeline_run_id: str | None = None


class MessageReceived(Published, frozen=True, kw_only=True):
    """An agent finished, and its reply is stored as this message."""

    conversation_id: str
    run_id: str
    message_seq: int


class BudgetThresholdCrossed(Published, frozen=True, kw_only=True):
    """An agent's spend crossed a threshold, for the first time in this month."""

    threshold: Threshold
    month: str
    spent_cents: float
    cap_cents: float


DomainEvent = AgentRunCompleted | MessageReceived | BudgetThresholdCrossed
