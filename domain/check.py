"""A second agent's review of a run."""

from collections.abc import Iterable
from datetime import datetime
from typing import Final, Literal

import msgspec
from msgspec import Struct

from callboard.domain.deliverables import Severity
from callboard.domain.events import Event, ToolCall
from callboard.domain.prompt import bullets, line
from callboard.domain.runlog import AgentRunLog
from callboard.domain.text import clip

CALL_CHARS: Final = 300
LISTED_CALLS: Final = 50
REPLY_CHARS: Final = 20_000
CALLED_OFF: Final = "The work was cancelled before it was reviewed."
CAP_SPENT: Final = "Nothing was left of the message's cost cap for a review."

CheckStatus = Literal["pending", "passed", "objected", "failed"]


class Finding(Struct, frozen=True):
    summary: str
    severity: Severity = "major"
    path: str | None = None
    line: int | None = None
    detail: str = ""


class Check(Struct, frozen=True, kw_only=True):
    """Its `id` is that of the run under review, and `run_id` that of the checker's.

    It has `objected` if a finding is major or worse, and `failed` if no review was finished.
    """

    id: str
    conversation: str
    agent: str
    checker: str
    status: CheckStatus = "pending"
    findings: tuple[Finding, ...] = ()
    summary: str = ""
    run_id: str | None = None
    ticket_id: str | None = None
    started_at: datetime


def verdict(
    delivered: bool, findings: Iterable[Finding]
) -> Literal["passed", "objected", "failed"]:
    if not delivered:
        return "failed"
    return "objected" if any(f.severity in ("blocker", "major") for f in findings) else "passed"


def request(log: AgentRunLog, checker: str, events: Iterable[Event]) -> str:
    """It names the checker, since the conversation's other agents overhear it."""
    calls = [event for event in events if isinstance(event, ToolCall)]
    listed = bullets(
        clip(f"{call.name} {msgspec.json.encode(call.arguments).decode()}", CALL_CHARS)
        for call in calls[-LISTED_CALLS:]
    )
    done = f"It made {len(calls)} tool calls, ending with:\n{listed}" if calls else ""
    return "\n\n".join(
        (
            f"[For {line(checker)} alone.] Review what {line(log.agent)} did in the run {log.id}.",
            done or "It called no tool.",
            f"It ended with:\n{clip(log.summary, REPLY_CHARS)}",
        )
    )
