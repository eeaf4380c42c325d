"""What a run asks of its conversation."""

from typing import Literal

from msgspec import Struct

from callboard.actors.dispatch import Dispatch
from callboard.domain.approval import Answer, Approval
from callboard.supervision import Ask, Promise

Outcome = Answer | Literal["expired"]


class Finish(Ask[bool], frozen=True):
    """May this run end? If so, the conversation steers it no more."""

    dispatch: Dispatch


class Amended(Struct, frozen=True):
    """The run has added to its log what others should see while it is open."""

    dispatch: Dispatch


class Delegate(Ask[str], frozen=True):
    """The answer is the id of the subagent for this call, which may exist already."""

    parent: Dispatch
    call_id: str
    prompt: str


class Raise(Ask[tuple[Approval, Promise[Outcome]] | None], frozen=True):
    """Store a question, or find it again. None if it is new and there is no approver."""

    approval: Approval


class Decide(Ask[None], frozen=True):
    approval_id: str
    outcome: Outcome
