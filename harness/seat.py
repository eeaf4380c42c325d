"""What the harness needs from the actors around a run."""

from random import Random
from typing import Protocol

from callboard.domain.dispatch import Ending
from callboard.domain.events import ToolCall, ToolResult
from callboard.domain.limits import Limits
from callboard.domain.model import Request
from callboard.harness.context import Context
from callboard.harness.kit import Kit
from callboard.harness.models import ResolvedModel
from callboard.harness.trace import Trace
from callboard.store.journal import Journal


class Guard(Protocol):
    """The hooks and the guardrails around a call, which is at `place` in the latest turn."""

    async def admit(self, call: ToolCall, place: int) -> ToolCall | ToolResult:
        """The call to run, or the result to give in its stead. It may wait for a person."""

    async def review(self, call: ToolCall, result: ToolResult, place: int) -> ToolResult: ...


class Redacting(Protocol):
    def redact(self, text: str) -> str:
        """Take out every credential that the runtime holds."""


class Seat(Redacting, Protocol):
    """The harness sets `in_tools` while calls run. `winding_down` tells it to start no more."""

    journal: Journal
    kit: Kit
    model: ResolvedModel
    limits: Limits
    random: Random
    in_tools: bool
    winding_down: bool
    compaction_due: bool
    last_call_tokens: int
    trace: Trace | None

    @property
    def guard(self) -> Guard: ...

    @property
    def context_window(self) -> int | None: ...

    @property
    def asked(self) -> bool:
        """False while the run has nothing to do but compact."""

    def request(self) -> Request:
        """The next model call."""

    def context(self, place: int) -> Context:
        """For the call at this place in the latest turn."""

    def fall_back(self) -> bool:
        """Change to the agent's fallback model, if it has one and is not yet using it."""

    async def steer(self) -> None:
        """A turn boundary: move nudges and waiting messages into the history."""

    def may_continue(self) -> Ending | None:
        """Why there must not be another model call, if there must not."""

    async def ready(self) -> bool:
        """Get ready for a model call. False if that took a pause, after which to steer again."""

    async def may_finish(self) -> bool:
        """False if a message has arrived that this run must still answer."""
