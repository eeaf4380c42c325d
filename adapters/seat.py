"""What an adapter needs from the actors around a run."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Final, Protocol

from callboard.adapters.program import Program
from callboard.adapters.recorder import Recorder
from callboard.domain.action import Action
from callboard.domain.events import ToolCall, ToolResult
from callboard.domain.history import UserMessage
from callboard.domain.limits import Limits
from callboard.harness.kit import Kit
from callboard.isolation.gateway.server import Route
from callboard.isolation.workplace import Paths

# These are filled in when the program starts.
GATEWAY_URL: Final = "${CALLBOARD_GATEWAY_URL}"
GATEWAY_TOKEN: Final = "${CALLBOARD_GATEWAY_TOKEN}"

ActionOf = Callable[[dict[str, Any] | str], Action]


class Seat(Protocol):
    """An adapter's `work(seat)` returns when the program has answered.

    It raises `ModelError` if the program reports a failure. The program finds its model at
    `GATEWAY_URL/model` and Callboard's tools at `GATEWAY_URL/mcp`.
    """

    recorder: Recorder
    kit: Kit
    limits: Limits
    paths: Paths

    @property
    def model_name(self) -> tuple[str, str] | None:
        """The vendor and the model, unless the program is to choose."""

    @property
    def vendor(self) -> str | None:
        """Whose format the gateway forwards, if it forwards any."""

    @property
    def session_id(self) -> str | None:
        """The session to resume."""

    def use_session(self, session_id: str | None) -> None:
        """Keep the id for later runs. With None, the stored session is given up."""

    def brief(self, *, with_instructions: bool) -> UserMessage:
        """All that the session has not been told."""

    async def instructions_file(self) -> Path:
        """The prompt's stable sections, for a program that takes a system prompt."""

    def start(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        routes: Mapping[str, Route] = {},
        readable: Sequence[Path] = (),
    ) -> AbstractAsyncContextManager[Program]:
        """Run the agent's command with these further arguments."""

    async def vet(self, call: ToolCall, action_of: ActionOf) -> ToolCall | ToolResult:
        """Record a call to one of the program's own tools, and put it to the guardrails."""
