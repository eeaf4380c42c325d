"""What a run tells its telemetry. A run has no trace unless the user has turned that on."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from callboard.domain.events import ToolCall, ToolResult, Usage
from callboard.domain.model import Model, Part, Request

Reply = TypeVar("Reply", bound=Sequence[Part])


class Trace(Protocol):
    """Each method passes on what it is given, and any error, unchanged."""

    async def model_call(
        self, reply: Awaitable[Reply], model: Model, request: Request, usages: list[Usage]
    ) -> Reply:
        """One attempt. `usages` ends up with what it used, even if it fails."""

    def timed(self, stream: AsyncIterator[Part]) -> AsyncIterator[Any]:
        """The stream of the model call under way."""

    async def tool_call(
        self, answer: Callable[[], Awaitable[ToolResult]], call: ToolCall, call_id: str, runs: bool
    ) -> ToolResult:
        """`call_id` is that of the call's `Context`. A call that was refused never `runs`."""
