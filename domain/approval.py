"""A question that the guardrails put to a person."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from callboard.domain.effects import Effect
from callboard.domain.events import ToolCall
from callboard.domain.policy import Rule

Answer = Literal["once", "always", "deny"]


class Approval(Struct, frozen=True, kw_only=True):
    """It belongs to a chain of runs, so it is still there for the run that recovers `run_id`.

    `detail` is the shell line, the refs of a push or the host. Answering `always` adds `remedy` to
    the conversation's rules.
    """

    id: str
    workspace: str
    conversation: str
    agent: str
    run_id: str
    chain_id: str
    call: ToolCall | None
    effects: tuple[Effect, ...]
    detail: str
    reason: str
    remedy: tuple[Rule, ...]
    expires_at: datetime
    answer: Answer | Literal["expired"] | None = None
