"""What an agent is doing. It is read from run logs, and never stored."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from callboard.domain.runlog import AgentRunLog

Activity = Literal["working", "blocked", "stalled", "queued", "failed", "idle"]


class Presence(Struct, frozen=True):
    """`status` is the agent's lifecycle status, which its budget decides."""

    agent: str
    activity: Activity
    status: Literal["active", "paused"]
    open_run_ids: tuple[str, ...]
    last_run_id: str | None
    last_active_at: datetime | None


def activity(open_runs: Sequence[AgentRunLog], latest: AgentRunLog | None) -> Activity:
    """Of several open runs, the one that most needs a person decides."""
    seen = {log.liveness for log in open_runs}
    if "blocked" in seen:
        return "blocked"
    if "stalled" in seen:
        return "stalled"
    if open_runs:
        return "working" if any(log.status == "running" for log in open_runs) else "queued"
    return "failed" if latest is not None and latest.status == "error" else "idle"
