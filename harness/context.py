"""What a tool can know about the run that calls it."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec import Struct

from callboard.domain.runlog import AgentRunLog
from callboard.domain.skill import Skill

if TYPE_CHECKING:
    from callboard.harness.memory import Memory
    from callboard.harness.work_tools import Clerk
    from callboard.isolation.workplace import Workplace

T = TypeVar("T")


class Host(Protocol):
    """What the built-in tools need from the run."""

    @property
    def workplace(self) -> "Workplace":
        """The run's files and shell."""

    async def in_thread(self, function: Callable[[], T]) -> T:
        """Call `function` in the tool pool. Cancelling abandons the call."""

    def report(self, call_id: str, text: str) -> None:
        """Send watchers a partial result. Safe to call from the tool pool."""

    @property
    def memory(self) -> "Memory":
        """The conversation's messages, and the facts that the agent can see."""

    @property
    def skills(self) -> Mapping[str, Skill]: ...

    @property
    def clerk(self) -> "Clerk":
        """The tickets and follow-ups that the run may reach."""

    async def delegate(self, call_id: str, prompt: str) -> AgentRunLog:
        """Have a subagent do this, or wait for the one that this call has already started."""


class Context(Struct, frozen=True):
    """A tool parameter of this type is filled in by the runtime and hidden from the model.

    `call_id` is unique, and stays the same when a call is rerun after a crash, so it can serve
    as an idempotency key. `metadata` is what was stored with the latest message that had any.
    """

    workspace: str
    conversation: str
    agent: str
    run_id: str
    call_id: str
    metadata: Mapping[str, Any]
    deps: Any
    host: Host

    def report(self, text: str) -> None:
        """Show progress: a `toolResult` event with `partial` set, which the model never sees."""
        self.host.report(self.call_id, text)
