"""The events of a run.

`Text`, `Thinking`, `ToolCall` and `Usage` are also what a model yields. The run numbers them:
`seq` counts from 1 in each run. Outside a run's stream, `seq` is 0 and `run_id` is empty.
"""

from typing import Any, ClassVar, Literal

from msgspec import Struct

from callboard.domain.attachments import Attachment
from callboard.domain.runlog import AgentRunLog


class Text(Struct, frozen=True, tag="text", gc=False, omit_defaults=True):
    """A piece of the reply."""

    type: ClassVar[Literal["text"]] = "text"
    text: str
    seq: int = 0
    run_id: str = ""


class Thinking(Struct, frozen=True, tag="thinking", gc=False, omit_defaults=True):
    """A piece of the model's readable reasoning."""

    type: ClassVar[Literal["thinking"]] = "thinking"
    text: str
    seq: int = 0
    run_id: str = ""


class ToolCall(Struct, frozen=True, tag="toolCall", omit_defaults=True):
    """A whole call. `arguments` is the model's raw text when that is not a storable JSON object."""

    type: ClassVar[Literal["toolCall"]] = "toolCall"
    id: str
    name: str
    arguments: dict[str, Any] | str
    seq: int = 0
    run_id: str = ""


class ToolResult(Struct, frozen=True, tag="toolResult"):
    """The result of the call with this `id`. A `partial` one is output so far, for watchers."""

    type: ClassVar[Literal["toolResult"]] = "toolResult"
    id: str
    content: str
    is_error: bool = False
    partial: bool = False
    attachments: tuple[Attachment, ...] = ()
    seq: int = 0
    run_id: str = ""


class Usage(Struct, frozen=True, tag="usage", gc=False):
    """What one model call used. Each token is in one count: `input_tokens` excludes cached ones."""

    type: ClassVar[Literal["usage"]] = "usage"
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_cents: float | None = None
    seq: int = 0
    run_id: str = ""


class Error(Struct, frozen=True, tag="error"):
    """Why the run is about to fail."""

    type: ClassVar[Literal["error"]] = "error"
    message: str
    code: str | None = None
    seq: int = 0
    run_id: str = ""


class SandboxViolation(Struct, frozen=True, tag="sandboxViolation"):
    """What the sandbox kept a child process from doing."""

    type: ClassVar[Literal["sandboxViolation"]] = "sandboxViolation"
    message: str
    seq: int = 0
    run_id: str = ""


class Debug(Struct, frozen=True, tag="debug"):
    """Something that the runtime did.

    With code `discard`, the events from `discard_from` up to this one are void.
    """

    type: ClassVar[Literal["debug"]] = "debug"
    code: str
    message: str
    discard_from: int | None = None
    seq: int = 0
    run_id: str = ""


class Done(Struct, frozen=True, tag="done"):
    """The last event of a run, sent once its closed log is on disk."""

    type: ClassVar[Literal["done"]] = "done"
    log: AgentRunLog
    seq: int = 0
    run_id: str = ""


Event = Text | Thinking | ToolCall | ToolResult | Usage | Error | SandboxViolation | Debug | Done
