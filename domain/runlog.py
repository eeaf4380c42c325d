"""The log that every dispatch writes."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from callboard.domain.modes import Mode

WakeReason = Literal[
    "userMessage", "assignment", "pipelineStep", "childCompleted", "followUp", "recovery"
]
Status = Literal["pending", "running", "completed", "error"]
Liveness = Literal[
    "alive", "productive", "looping", "blocked", "stalled", "completed", "empty", "failed", "dead"
]
ErrorFamily = Literal[
    "transientUpstream",
    "sandboxInfrastructure",
    "budgetExceeded",
    "processLost",
    "silentRun",
    "unknown",
]
StopReason = Literal["finished", "stopped", "shutdown", "watchdog", "costCap", "error", "crash"]


class AgentRunLog(Struct, frozen=True, kw_only=True):
    """What one run did. `status` says how it ended; `delivered` says whether it did its job."""

    id: str
    workspace: str
    conversation: str
    agent: str
    adapter: str = "harness"
    model: str | None = None
    credential_source: str | None = None
    pid: int | None = None
    log_path: str | None = None
    mode: Mode = "chat"
    wake_reason: WakeReason = "userMessage"
    goal_id: str | None = None
    ticket_id: str | None = None
    pipeline_run_id: str | None = None
    status: Status = "pending"
    liveness: Liveness = "alive"
    delivered: bool = False
    stop_reason: StopReason | None = None
    error_family: ErrorFamily | None = None
    summary: str = ""
    output: Any = None
    started_at: datetime
    ended_at: datetime | None = None
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_cents: float | None = 0.0
    spawned_by_run_id: str | None = None
    parent_run_id: str | None = None
    successor_run_id: str | None = None
    attempt: int = 0
    continuation_summary: str | None = None
    traceparent: str | None = None

    @property
    def closed(self) -> bool:
        return self.ended_at is not None
