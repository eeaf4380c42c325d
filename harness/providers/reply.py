"""What the three stream parsers have in common."""

import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from msgspec import Struct

from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.domain.history import Sealed
from callboard.domain.model import ModelError, Part
from callboard.domain.text import scrub

EventT = TypeVar("EventT", bound=Struct)


class Reply(ABC, Generic[EventT]):
    """Turns the events of one stream into `parts`, which the reader takes away as they come.

    `stop_reason` is set once the server has said why the model stopped, and `ended` once no more
    events will follow. `progress` counts the events that are more than keep-alives.
    """

    decoder: ClassVar[msgspec.json.Decoder[Any]]

    def __init__(self, origin: str) -> None:
        self.parts: list[Part] = []
        self.stop_reason: str | None = None
        self.ended = False
        self.progress = 0
        self._origin = origin
        self._half_pair = ""

    @abstractmethod
    def on_event(self, event: EventT) -> None: ...

    @abstractmethod
    def on_whole(self) -> None:
        """Add the parts that were held back until the reply was known to be whole."""

    def on_done(self) -> None:
        """Hear `[DONE]`."""
        self.ended = True

    def feed(self, data: bytes) -> None:
        if self.ended:
            return
        try:
            event = self.decoder.decode(data)
        except (ValueError, RecursionError):
            if data == b"[DONE]":
                self.on_done()
            else:
                self._feed_split_characters(data)
        else:
            self.on_event(event)

    def finish(self) -> None:
        """Raise `ModelError` unless the reply is whole."""
        match self.stop_reason and self.stop_reason.lower():
            case None:
                raise ModelError("the stream ended before the reply was whole.", code="cut")
            case "length" | "max_tokens" | "max_output_tokens":
                raise ModelError(
                    "the reply was cut off at the output limit. "
                    "Raise max_output_tokens, or ask for less at a time.",
                    "refused",
                    code="outputLimit",
                )
            case "model_context_window_exceeded" | "model_length":
                raise ModelError("the reply ran out of context.", "tooLong", code="contextFull")
            case "refusal" | "content_filter" | "safety" | "recitation" | "sensitive":
                raise ModelError(
                    "the provider's content filter stopped the reply.",
                    "rejected",
                    code="contentFilter",
                )
            case reason if reason in _BROKEN_OFF or "error" in reason or "malformed" in reason:
                raise ModelError(f"the server broke the reply off ({reason}).", code="cut")
        self.on_whole()

    def seal(self, state: object) -> None:
        # The standard encoder escapes lone surrogates, where msgspec refuses them.
        self.parts.append(Sealed(self._origin, json.dumps(state, separators=(",", ":"))))

    def _feed_split_characters(self, data: bytes) -> None:
        """Take an event that holds half of a surrogate pair, which msgspec does not parse."""
        try:
            event = msgspec.convert(json.loads(data), self.decoder.type)
        except (ValueError, RecursionError):
            raise garbled(data.decode(errors="replace")) from None
        start = len(self.parts)
        try:
            self.on_event(event)
        finally:
            for index, part in enumerate(self.parts[start:], start):
                if isinstance(part, Text | Thinking):
                    text = self._half_pair + part.text
                    self._half_pair = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
                    self.parts[index] = type(part)(scrub(text.removesuffix(self._half_pair)))


_BROKEN_OFF = frozenset(
    (
        "abort",
        "cancelled",
        "incomplete",
        "insufficient_system_resource",
        "pause_turn",
        "schema_enforcement_failed",
    )
)


def garbled(what: str) -> ModelError:
    return ModelError(f"the server sent something that is no reply: {what}", code="garbled")


def parse_arguments(text: str) -> dict[str, Any] | str:
    """Give the object that the text holds, or the text if it holds none that can be stored."""
    text = scrub(text)
    if text.strip() in ("", "null"):
        return {}
    try:
        value = msgspec.json.decode(text)
        if isinstance(value, str):  # Encoded twice.
            value = msgspec.json.decode(value)
        msgspec.msgpack.encode(value)
    except (ValueError, OverflowError, RecursionError):
        return text
    return value if isinstance(value, dict) else text


def arguments_text(arguments: object) -> str:
    """Some servers send the arguments as an object, where the format has text."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def tool_call(call_id: str | None, name: str | None, arguments: str) -> ToolCall:
    return ToolCall(scrub(call_id or ""), scrub(name or ""), parse_arguments(arguments))


def count(tokens: float | None) -> int:
    return int(tokens) if tokens and 0 < tokens < 2**40 else 0


class CacheCounts(Struct):
    cached_tokens: float | None = None
    cache_write_tokens: float | None = None


def openai_usage(
    prompt: float | None, output: float | None, cache: CacheCounts, cents: float | None = None
) -> Usage:
    """OpenAI counts cached tokens as part of the prompt."""
    read, written = count(cache.cached_tokens), count(cache.cache_write_tokens)
    return Usage(max(count(prompt) - read - written, 0), count(output), read, written, cents)
