"""A thread is one agent's append-only history in one conversation. This is how it is read."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Final, overload

import msgspec
from msgspec import Struct

from callboard.domain.conversation import Message
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.history import AssistantMessage, HistoryItem, Sealed, UserMessage
from callboard.domain.limits import HISTORY_WINDOW_CHARS

ATTACHMENT_CHARS: Final = 4_000
CUT: Final = UserMessage("[The conversation began earlier. Older messages are left out here.]")
SUMMARY: Final = "[The conversation so far, in summary.]\n"
WITHHELD: Final = "[Left out, because the model's provider rejected it.]"


class Note(Struct, frozen=True, tag="note"):
    """Words from the runtime to the model."""

    code: str
    text: str


class Withheld(Struct, frozen=True, tag="withheld"):
    """The provider rejected a request. Leave out what it had not accepted, and all attachments."""


class Compacted(Struct, frozen=True, tag="compacted"):
    """From here on, `summary` stands for all but the last `kept` items before this entry."""

    summary: str
    kept: int


Entry = UserMessage | AssistantMessage | ToolResult | Note | Withheld | Compacted


class History(Sequence[HistoryItem]):
    """A list that only grows, as it is now. Unlike a copy, it costs the same at any length."""

    __slots__ = ("_items", "_length")

    def __init__(self, items: list[HistoryItem]) -> None:
        self._items = items
        self._length = len(items)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> HistoryItem: ...
    @overload
    def __getitem__(self, index: slice) -> list[HistoryItem]: ...
    def __getitem__(self, index: Any) -> Any:
        place = range(self._length)[index]
        return [self._items[i] for i in place] if isinstance(place, range) else self._items[place]

    def __iter__(self) -> Iterator[HistoryItem]:
        return islice(self._items, self._length)

    def __repr__(self) -> str:
        return repr(self[:])


def heard(message: Message) -> UserMessage:
    """How a message of the conversation reads in a thread."""
    speaker = message.agent or message.author
    text = message.prompt or message.text
    if speaker is not None:
        text = f"[{' '.join(speaker.split())}] {text}"
    return UserMessage(text, message.attachments)


def size_chars(entry: Entry) -> int:
    match entry:
        case UserMessage(text, attachments) | ToolResult(content=text, attachments=attachments):
            return len(text) + ATTACHMENT_CHARS * len(attachments)
        case AssistantMessage(parts):
            return sum(map(_part_chars, parts))
        case Note(text=text) | Compacted(summary=text):
            return len(text)
    return 0


def _part_chars(part: Text | Thinking | ToolCall | Sealed) -> int:
    if isinstance(part, ToolCall):
        return len(part.name) + len(msgspec.json.encode(part.arguments))
    return 0 if isinstance(part, Sealed) else len(part.text)


def window(newest_first: Iterable[tuple[int, Entry]], whole_from: int) -> list[HistoryItem]:
    """Every entry from index `whole_from` on, after as many earlier whole turns as fit."""
    kept: list[Entry] = []
    turn: list[Entry] = []
    room = HISTORY_WINDOW_CHARS - len(CUT.text)
    needed = math.inf
    for index, entry in newest_first:
        if not needed:
            break
        if isinstance(entry, Compacted):
            needed = min(needed, entry.kept)
        elif not isinstance(entry, Withheld):
            needed -= 1
        if index < whole_from:
            room -= size_chars(entry)
            if room < 0:
                kept.append(CUT)
                break
        turn.append(entry)
        if not isinstance(entry, ToolResult):
            kept += turn
            turn.clear()
    items: list[HistoryItem] = []
    for entry in reversed(kept):
        items = extended(items, entry)
    return items


def extended(items: list[HistoryItem], entry: Entry) -> list[HistoryItem]:
    """Add an entry. The result is a new list only if what came before has changed."""
    if isinstance(entry, Withheld):
        accepted = _last_turn(items)
        return [_withheld(item, whole=index > accepted) for index, item in enumerate(items)]
    if isinstance(entry, Compacted):
        return [UserMessage(SUMMARY + entry.summary), *items[max(len(items) - entry.kept, 0) :]]
    items.append(UserMessage(entry.text) if isinstance(entry, Note) else entry)
    return items


def is_partial(items: Sequence[HistoryItem]) -> bool:
    """Whether older history has been cut or summarised away."""
    first = items[0] if items else None
    return isinstance(first, UserMessage) and first.text.startswith((CUT.text, SUMMARY))


def open_calls(items: Sequence[HistoryItem]) -> tuple[list[ToolCall], int]:
    """The calls of the turn that the history ends in, and how many of them have results."""
    answered = 0
    for item in reversed(items):
        if isinstance(item, ToolResult):
            answered += 1
        else:
            return (item.calls, answered) if isinstance(item, AssistantMessage) else ([], 0)
    return [], 0


def _last_turn(items: list[HistoryItem]) -> int:
    turns = (i for i in reversed(range(len(items))) if isinstance(items[i], AssistantMessage))
    return next(turns, -1)


def _withheld(item: HistoryItem, *, whole: bool) -> HistoryItem:
    if isinstance(item, AssistantMessage) or not (whole or item.attachments):
        return item
    text = item.text if isinstance(item, UserMessage) else item.content
    text = WITHHELD if whole else f"{text}\n[Attachments are left out.]"
    if isinstance(item, UserMessage):
        return UserMessage(text)
    return ToolResult(item.id, text, item.is_error)
