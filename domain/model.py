"""The protocol between a run and a model."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from callboard.domain.errors import CallboardError, InvalidInput
from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.domain.history import HistoryItem, Sealed
from callboard.domain.limits import check_range

Part = Text | Thinking | ToolCall | Sealed | Usage


class ToolSpec(Struct, frozen=True):
    """A tool as the model sees it. `parameters` is the JSON Schema of an object."""

    name: str
    description: str
    parameters: dict[str, Any]


class ModelSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How an agent's model is called. What is left unset is up to the provider."""

    max_output_tokens: int | None = None
    temperature: float | None = None
    thinking: Literal["low", "medium", "high"] | None = None
    extra_body: Mapping[str, Any] = {}

    def __post_init__(self) -> None:
        if self.max_output_tokens is not None:
            check_range("max_output_tokens", self.max_output_tokens, 1, 1e9)
        if self.temperature is not None:
            check_range("temperature", self.temperature, 0, 100)
        if self.thinking not in (None, "low", "medium", "high"):
            raise InvalidInput(f"thinking is low, medium or high, not {self.thinking!r:.40}.")


class Request(Struct, frozen=True):
    """One model call.

    `turn` counts from 0 in each run. The `system` prompt is in two parts, so that all of an agent's
    runs share the first, here and in a provider's cache. `memo` belongs to the model: it gets the
    same dict for as long as `system` and `tools` stay the same and `messages` only grows, so it can
    keep what it has already encoded there.
    The `purpose` is `summary` when the history is being compacted.
    """

    stable_system: str
    messages: Sequence[HistoryItem]
    tools: Sequence[ToolSpec] = ()
    turn: int = 0
    settings: ModelSettings = ModelSettings()
    workspace: str = ""
    conversation: str = ""
    agent: str = ""
    varying_system: str = ""
    memo: dict[str, Any] = {}
    purpose: Literal["turn", "summary"] = "turn"

    @property
    def system(self) -> str:
        return self.stable_system + self.varying_system


class Model(Protocol):
    """Anything that can answer a request.

    `stream` ends normally only when the reply is whole, and raises `ModelError` otherwise. Each
    `Usage` that it yields is the total of the call so far, and replaces the one before.
    """

    @property
    def name(self) -> str: ...

    def stream(self, request: Request) -> AsyncIterator[Part]: ...


FailureKind = Literal["transient", "tooLong", "rejected", "refused"]


class ModelError(CallboardError):
    """A model call failed. The `kind` decides what the run does next.

    - `transient`: worth repeating (429, 5xx, a cut or silent stream, garbage).
    - `tooLong`: the request does not fit the model's window.
    - `rejected`: something in the messages is unacceptable, so later runs leave it out.
    - `refused`: no change to the messages would help (key, billing, model name, a setting).
    """

    def __init__(
        self,
        message: str,
        kind: FailureKind = "transient",
        *,
        code: str | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        self.retry_after_s = retry_after_s
