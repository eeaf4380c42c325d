"""Domain events: what the outbox tells the rest of the system. They hold ids, never content."""

from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from callboard.domain.errand import Cause, Errand
from callboard.domain.errors import InvalidInput
from callboard.domain.modes import Mode
from callboard.domain.runlog import Status, StopReason

Threshold = Literal["warning", "hard"]
Outcome = Literal["completed", "failed", "cancelled"]


class Published(Struct, frozen=True, kw_only=True, tag=True):
    """`seq` is the event's place in the outbox. `cause` is the chain of work that led to it."""

    workspace: str
    agent: str
    at: datetime
    seq: int = 0
    cause: Cause | None = None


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
    mode: Mode = "chat"
    stop_reason: StopReason | None = None
    errand: Errand | None = None

    @property
    def concludes(self) -> bool:
        """Whether the work that a wake began is now over."""
        return self.final and self.top_level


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


class TicketFinished(Published, frozen=True, kw_only=True):
    """`agent` is the ticket's assignee, and empty if it had none."""

    ticket_id: str
    status: Outcome
    delivered: bool
    parent_id: str | None = None
    pipeline_run_id: str | None = None


class PipelineFinished(Published, frozen=True, kw_only=True):
    """Every step of a pipeline run has ended. `agent` is empty."""

    pipeline: str
    pipeline_run_id: str
    status: Outcome
    delivered: bool


class OrchestrationFinished(Published, frozen=True, kw_only=True):
    """The work of an approved proposal has ended. `agent` proposed it."""

    orchestration_id: str
    status: Outcome
    delivered: bool


class CheckCompleted(Published, frozen=True, kw_only=True):
    """The `checker` has reviewed this run of `agent`'s."""

    conversation_id: str
    run_id: str
    checker: str
    status: Literal["passed", "objected", "failed"]
    ticket_id: str | None = None


DomainEvent = (
    AgentRunCompleted
    | MessageReceived
    | BudgetThresholdCrossed
    | TicketFinished
    | PipelineFinished
    | OrchestrationFinished
    | CheckCompleted
)


def event_type(wanted: type | str) -> type[Published]:
    """The class of a domain event, from itself or its name."""
    kinds: tuple[type[Published], ...] = get_args(DomainEvent)
    for kind in kinds:
        if wanted in (kind, kind.__name__):
            return kind
    names = ", ".join(kind.__name__ for kind in kinds)
    raise InvalidInput(f"There is no domain event {wanted!r:.60}. There are {names}.")
