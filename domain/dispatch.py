"""One run as the store keeps it, and the rules for how it ends and what follows it."""

from datetime import datetime
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from callboard.domain.conversation import Finishing
from callboard.domain.cost import to_cents
from callboard.domain.errand import Errand
from callboard.domain.modes import Mode
from callboard.domain.runlog import AgentRunLog, ErrorFamily, Liveness, StopReason
from callboard.domain.text import counted

MAX_BARREN_RUNS: Final = 3
MAX_SUBAGENT_DEPTH: Final = 2

UNKNOWN_OUTCOME: Final = (
    "The runtime crashed while this call was running, so its outcome is unknown. It may or may "
    "not have taken effect. Check before you repeat it."
)
INTERRUPTED: Final = (
    "The run ended while this call was running, so its outcome is unknown: it may have partly run."
)
NOT_RUN: Final = "The run ended before this call started. It did not run."


class Progress(Struct, omit_defaults=True, gc=False):
    """What a live run has done so far.

    `started` counts the calls of the latest turn that may have begun, and `effects` says whether
    the last of those has effects. `nanocents` includes `delegated_nanocents`, what subagents spent.
    """

    turns: int = 0
    whole_turns: int = 0
    started: int = 0
    effects: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    nanocents: int = 0
    delegated_nanocents: int = 0
    unpriced: bool = False
    spoke: bool = False
    looping: bool = False
    stalled: bool = False
    blocked: int = 0
    traceparent: str | None = None

    @property
    def liveness(self) -> Liveness:
        if self.blocked:
            return "blocked"
        if self.stalled:
            return "stalled"
        if self.looping:
            return "looping"
        return "productive" if self.spoke else "alive"


class Delegation(Struct, frozen=True):
    """What makes a run a subagent: the chain that it works for, and what that asked of it."""

    parent_chain_id: str
    depth: int
    prompt: str
    metadata_seq: int


class RunRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A run's log, with what the runtime needs to start, resume or follow it.

    A run and the runs that recover it form a chain. They share `chain_id`, the id of the
    first, and `message_seq`, the message that woke it. `after_seq` is the newest message that the
    conversation had when this run was made. `spent_nanocents` is the cost of the chain's closed
    runs. `allowance_nanocents` is the cap that its message gave, which also covers whom it wakes.
    """

    log: AgentRunLog
    conversation_id: str
    thread_id: str
    chain_id: str
    message_seq: int
    after_seq: int
    cap_nanocents: int | None = None
    allowance_nanocents: int | None = None
    spent_nanocents: int = 0
    recoveries: int = 0
    barren: int = 0
    not_before: float = 0
    stop_requested: bool = False
    paused: bool = False
    compact: bool = False
    finish: Finishing | None = None
    goal_completed: bool = False
    delegation: Delegation | None = None
    errand: Errand | None = None

    def mode_in(self, conversation_mode: Mode) -> Mode:
        return (self.errand and self.errand.mode) or conversation_mode

    @property
    def cap_cents(self) -> float | None:
        return None if self.cap_nanocents is None else to_cents(self.cap_nanocents)

    def share_cents(self, among: int) -> float | None:
        """What each of the agents that this closed run wakes may spend."""
        if self.allowance_nanocents is None:
            return None
        return to_cents(max(self.allowance_nanocents - self.spent_nanocents, 0) // among)

    @property
    def depth(self) -> int:
        return 0 if self.delegation is None else self.delegation.depth

    @property
    def parent_chain_id(self) -> str | None:
        return None if self.delegation is None else self.delegation.parent_chain_id


class Ending(Struct, frozen=True):
    """Why a run is closing. `missing` names the deliverable that a finished run owes.

    If it `resumes`, a successor takes the work up at the cost of no attempt.
    """

    reason: StopReason
    summary: str
    family: ErrorFamily | None = None
    code: str | None = None
    output: Any = None
    missing: str | None = None
    reply: str | None = None
    resumes: bool = False

    @property
    def failed(self) -> bool:
        return self.reason not in ("finished", "stopped", "shutdown")


STOPPED: Final = Ending("stopped", "The run was stopped.")
SHUT_DOWN: Final = Ending(
    "shutdown", "The runtime closed. The work goes on at the next open.", resumes=True
)
SET_ASIDE: Final = Ending(
    "stopped", "A person took over or paused the run, so its program was stopped.", resumes=True
)
LOST: Final = Ending("crash", "The run was lost: its actor or its process died.", "processLost")


def live_log(log: AgentRunLog, progress: Progress, **changes: Any) -> AgentRunLog:
    return replace(
        log,
        traceparent=progress.traceparent,
        turns=progress.turns,
        input_tokens=progress.input_tokens,
        output_tokens=progress.output_tokens,
        cache_read_tokens=progress.cache_read_tokens,
        cache_write_tokens=progress.cache_write_tokens,
        cost_cents=None if progress.unpriced else to_cents(progress.nanocents),
        **(changes or {"liveness": progress.liveness}),
    )


def closed_log(log: AgentRunLog, progress: Progress, ending: Ending, at: datetime) -> AgentRunLog:
    liveness: Liveness = "failed" if ending.failed else "completed"
    summary, family = ending.summary, ending.family
    if ending.missing is not None:
        liveness, family = "empty", "silentRun"
        summary = f"The run ended without {ending.missing}."
    elif ending.reason == "watchdog":
        liveness = "stalled"
    elif family == "processLost":
        liveness = "dead"
    return live_log(
        log,
        progress,
        status="error" if ending.failed else "completed",
        liveness=liveness,
        delivered=ending.reason == "finished" and ending.missing is None,
        stop_reason=ending.reason,
        error_family=family,
        summary=summary,
        output=ending.output,
        ended_at=at,
    )


def barren_after(record: RunRecord, progress: Progress, ending: Ending) -> int:
    """How many runs in a row have now died without finishing a turn and its tools."""
    if progress.whole_turns:
        return 0
    return record.barren + (not ending.resumes)


def recovers(record: RunRecord, progress: Progress, ending: Ending) -> bool:
    if record.stop_requested:
        return False
    if ending.resumes:
        return True
    transient = ending.family in ("processLost", "transientUpstream")
    return transient and barren_after(record, progress, ending) < MAX_BARREN_RUNS


def successor(
    record: RunRecord, progress: Progress, ending: Ending, run_id: str, at: datetime
) -> RunRecord:
    """The pending run that takes up where `record` left off."""
    log = record.log
    turns = counted(progress.turns, "turn")
    return replace(
        record,
        log=AgentRunLog(
            id=run_id,
            workspace=log.workspace,
            conversation=log.conversation,
            agent=log.agent,
            adapter=log.adapter,
            mode=log.mode,
            wake_reason="recovery",
            goal_id=log.goal_id,
            ticket_id=log.ticket_id,
            pipeline_run_id=log.pipeline_run_id,
            started_at=at,
            spawned_by_run_id=log.spawned_by_run_id,
            parent_run_id=log.id,
            attempt=log.attempt + (not ending.resumes),
            continuation_summary=f"The run before this one ended after {turns}. {ending.summary}",
        ),
        spent_nanocents=record.spent_nanocents + progress.nanocents,
        recoveries=record.recoveries + (not ending.resumes),
        barren=barren_after(record, progress, ending),
        not_before=0,
    )
