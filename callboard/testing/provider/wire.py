"""What the mock's three formats have in common."""

import base64
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from callboard.domain.attachments import Attachment
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult, Usage
from callboard.domain.history import AssistantMessage, HistoryItem, UserMessage

Json = dict[str, Any]
Said = Text | Thinking | ToolCall

_MAGIC = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
    "application/pdf": b"%PDF",
}


@dataclass
class Received:
    """One request, as it was sent and in the terms of a history.

    `format` is the prefix of the model's name. `error` is what the mock answered with, if anything.
    """

    format: str
    headers: dict[str, str] = field(repr=False)
    body: Json = field(default_factory=dict, repr=False)
    model: str = ""
    system: str = ""
    messages: list[HistoryItem] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def turn(self) -> int:
        """How many answers the history holds."""
        return sum(isinstance(item, AssistantMessage) for item in self.messages)

    @property
    def attachments(self) -> list[Attachment]:
        return [
            attachment
            for item in self.messages
            if isinstance(item, UserMessage | ToolResult)
            for attachment in item.attachments
        ]


class Refusal(Exception):
    """An error response."""

    def __init__(
        self,
        message: str,
        status: int = 400,
        code: str | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after_s = retry_after_s


@dataclass
class Answer:
    """What to stream. With a `stop_early` reason, the last part is cut in half."""

    parts: list[Said]
    usage: Usage
    delta_chars: int
    stop_early: str | None = None

    @property
    def calls_tools(self) -> bool:
        return any(isinstance(part, ToolCall) for part in self.parts)

    def is_cut(self, index: int) -> bool:
        return self.stop_early is not None and index == len(self.parts) - 1

    def deltas(self, index: int) -> list[str]:
        text = text_of(self.parts[index])
        if self.is_cut(index):
            text = text[: len(text) // 2]
        return [text[at : at + self.delta_chars] for at in range(0, len(text), self.delta_chars)]


class Format(ABC):
    """Reads one request as strictly as the real API does, and writes its answer."""

    name: ClassVar[str]
    known_fields: ClassVar[frozenset[str]]

    def __init__(self, request: Received, *, bind_reasoning: bool) -> None:
        self.request = request
        self.bind_reasoning = bind_reasoning

    @abstractmethod
    def read(self, body: Json) -> None:
        """Fill in the request, or raise `Refusal`."""

    @abstractmethod
    def events(self, answer: Answer) -> Iterator[bytes]: ...

    def whole(self, answer: Answer) -> Json:
        raise Refusal("This mock only streams here. Send stream: true.")

    def error(self, refusal: Refusal) -> Json:
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(refusal), "type": kind, "code": refusal.code}}

    def too_long(self, tokens: int, window: int) -> Refusal:
        return Refusal(
            f"This model's maximum context length is {window} tokens; the request has {tokens}.",
            code="context_length_exceeded",
        )

    def offer(self, where: str, name: str, schema: Json) -> None:
        check_name(where, name)
        need(schema.get("type") == "object", f"{where}: the schema must be of type 'object'")
        need(name not in self.request.tools, f"{where}: Tool names must be unique.")
        self.request.tools.append(name)

    def sign(self, reasoning: str) -> str:
        """A signature that needs no state, so it holds across restarts of the mock."""
        return f"{_digest(self.request.model + reasoning)}.{_digest(self.request.system)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def need(condition: object, message: str, code: str | None = None) -> None:
    if not condition:
        raise Refusal(message, code=code)


def check_name(where: str, name: str) -> None:
    need(re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name), f"{where}.name: does not match the pattern")


def check_pairs(history: list[HistoryItem], field_name: str) -> None:
    """Each call has one result, straight after its turn."""
    waiting: list[str] = []
    for index, item in enumerate([*history, UserMessage("")]):
        where = f"{field_name}.{index}"
        if isinstance(item, ToolResult):
            need(item.id in waiting, f"{where}: the result {item.id} answers no call before it")
            waiting.remove(item.id)
            continue
        need(not waiting, f"{where}: calls without a result immediately after: {waiting}")
        if isinstance(item, AssistantMessage):
            waiting = [call.id for call in item.calls]


def read_attachment(where: str, media_type: str, encoded: str) -> Attachment:
    data = base64.b64decode(encoded, validate=True)
    need(
        media_type in _MAGIC and data.startswith(_MAGIC[media_type]),
        f"{where}: Could not process the image or PDF as {media_type}",
    )
    return Attachment(data, media_type)


def read_data_url(where: str, url: str) -> Attachment:
    media_type, _, encoded = url.removeprefix("data:").partition(";base64,")
    return read_attachment(where, media_type, encoded)


def read_call(where: str, call_id: str, function: Json, max_id_chars: int) -> ToolCall:
    need(0 < len(call_id) <= max_id_chars, f"{where}.id: expected 1 to {max_id_chars} characters")
    check_name(where, function["name"])
    return ToolCall(call_id, function["name"], json.loads(function["arguments"]))


def text_of(part: Said) -> str:
    if not isinstance(part, ToolCall):
        return part.text
    return part.arguments if isinstance(part.arguments, str) else json.dumps(part.arguments)


def openai_counts(usage: Usage, prompt: str, output: str) -> Json:
    cached, written = usage.cache_read_tokens, usage.cache_write_tokens
    total = usage.input_tokens + cached + written
    return {
        f"{prompt}_tokens": total,
        f"{prompt}_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
        f"{output}_tokens": usage.output_tokens,
        f"{output}_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": total + usage.output_tokens,
    }


def event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
