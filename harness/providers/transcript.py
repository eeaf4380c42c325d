"""A history in the shape that every provider accepts, encoded once."""

import base64
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from callboard.domain.attachments import Attachment
from callboard.domain.events import Text, ToolCall, ToolResult
from callboard.domain.history import AssistantMessage, HistoryItem, Sealed, UserMessage

Json = dict[str, Any]
Said = Text | ToolCall | Sealed

NO_OUTPUT: Final = "(no output)"
_NO_MESSAGE: Final = UserMessage("(no message)")
_ID: Final = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_NOT_IN_A_NAME: Final = re.compile(r"[^a-zA-Z0-9_-]")


class Transcript(ABC):
    """Encodes a growing history as a strict alternation of prompts and answers.

    A prompt is all that lies between two answers: tool results, then user messages. The newest
    prompt can still grow, and the newest two carry cache breakpoints, so only what lies before them
    is kept. Reasoning state in the first `unsealed` items is left out.
    """

    def __init__(self, origin: str, quirks: frozenset[str], unsealed: int) -> None:
        self.quirks = quirks
        self.unsealed = unsealed
        self._origin = origin
        self._kept = bytearray()
        self._kept_items = 0
        self._kept_ids: dict[str, str] = {}
        self._first_use: dict[str, int] = {}

    @abstractmethod
    def prompt(
        self, results: list[ToolResult], messages: list[UserMessage], *, recent: bool
    ) -> list[Json]: ...

    @abstractmethod
    def answer(self, parts: list[Said]) -> list[Json]: ...

    def accepts_id(self, call_id: str) -> bool:
        return _ID.fullmatch(call_id) is not None

    def encode(self, history: Sequence[HistoryItem]) -> tuple[bytearray, bytes]:
        """Return the items of a JSON array in two pieces: the old ones and the recent ones."""
        start, ids = self._kept_items, self._kept_ids
        answers = [index for index in range(start, len(history)) if _speaks(history[index])]
        recent: list[Json] = []
        for end in answers:
            last = end == answers[-1]
            items = self._prompt(history[start:end], ids, recent=last)
            ids = {}
            items += self.answer(list(self._said(history[end], end, ids)))
            start = end + 1
            if last:
                recent = items
            else:
                self._kept += msgspec.json.encode(items)[1:-1] + b","
                self._kept_items, self._kept_ids = start, ids
        recent += self._prompt(history[start:], ids, recent=True)
        return self._kept, msgspec.json.encode(recent)[1:-1]

    def _prompt(
        self, items: Sequence[HistoryItem], ids: dict[str, str], *, recent: bool
    ) -> list[Json]:
        results = [
            replace(item, id=ids.get(item.id, item.id))
            for item in items
            if isinstance(item, ToolResult)
        ]
        messages = [
            item
            for item in items
            if isinstance(item, UserMessage) and (item.attachments or has_words(item.text))
        ]
        return self.prompt(
            results, messages if results or messages else [_NO_MESSAGE], recent=recent
        )

    def _said(self, answer: HistoryItem, index: int, ids: dict[str, str]) -> Iterator[Said]:
        assert isinstance(answer, AssistantMessage)
        for part in answer.parts:
            match part:
                case Text() if has_words(part.text):
                    yield part
                case Sealed() if part.origin == self._origin and index >= self.unsealed:
                    yield part
                case ToolCall():
                    ids[part.id] = self._wire_id(part.id, index)
                    name = _NOT_IN_A_NAME.sub("_", part.name)[:64] or "unnamed"
                    arguments = part.arguments
                    if isinstance(arguments, str):  # Most servers parse what they are sent back.
                        arguments = {"invalid_json": arguments}
                    yield ToolCall(ids[part.id], name, arguments)

    def _wire_id(self, call_id: str, index: int) -> str:
        if self._first_use.setdefault(call_id, index) == index and self.accepts_id(call_id):
            return call_id
        # Nine letters and digits is the one form that every server takes.
        digest = hashlib.sha256(f"{index}:{call_id}".encode()).digest()
        return base64.b64encode(digest, b"xy")[:9].decode()


def has_words(text: str) -> bool:
    return bool(text) and not text.isspace()


def _speaks(item: HistoryItem) -> bool:
    return isinstance(item, AssistantMessage) and any(
        isinstance(part, ToolCall) or (isinstance(part, Text) and has_words(part.text))
        for part in item.parts
    )


def result_text(result: ToolResult) -> str:
    """A result for the formats that have no error flag."""
    text = result.content if has_words(result.content) else NO_OUTPUT
    return f"Error: {text}" if result.is_error else text


def is_pdf(attachment: Attachment) -> bool:
    return attachment.media_type == "application/pdf"


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{base64.b64encode(attachment.data).decode()}"


def file_fields(attachment: Attachment) -> Json:
    return {"filename": attachment.name or "document.pdf", "file_data": data_url(attachment)}
