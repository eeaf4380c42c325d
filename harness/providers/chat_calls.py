"""Tool calls from the fragments of a Chat Completions stream.

OpenAI numbers each call, and sends its id and name once. Other servers leave the index or the id
out, give every call index 0, change the id or the index in mid-call, repeat the name, or send all
the arguments again. So a fragment is placed by what it holds as well as by its labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from callboard.domain.events import ToolCall
from callboard.domain.model import ToolSpec
from callboard.harness.providers.reply import arguments_text, tool_call


class Function(Struct):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    extra_content: Any = None  # Gemini's thought signature


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text.encode(errors="replace"), type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


@dataclass
class Draft:
    """A call that is still arriving."""

    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Any = None

    @property
    def closed(self) -> bool:
        """Whether the arguments so far are a whole object."""
        last = next((piece for piece in reversed(self.pieces) if not piece.isspace()), "")
        return last.rstrip().endswith("}") and _is_json(self.text)

    @property
    def text(self) -> str:
        joined = "".join(self.pieces)
        growing = all(later.startswith(earlier) for earlier, later in pairwise(self.pieces))
        return self.pieces[-1] if self.pieces and growing and not _is_json(joined) else joined

    def call(self) -> ToolCall:
        return tool_call(self.id, self.name, self.text)


class Drafts:
    """The calls of one reply, in the order in which they began."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._tools = tools
        self._all: list[Draft] = []
        self._by_index: dict[int, Draft] = {}
        self._by_id: dict[str, Draft] = {}

    def whole(self) -> list[Draft]:
        return [draft for draft in self._all if draft.name or draft.pieces]

    def add(self, fragment: Fragment) -> None:
        function = fragment.function or Function()
        call_id, name = str(fragment.id or ""), function.name or ""
        piece = arguments_text(function.arguments)
        draft = self._find(fragment.index, call_id, name)
        if draft is None or self._begins_another(draft, call_id, name, piece):
            draft = self._begin("")
        elif piece.lstrip().startswith("{") and draft.closed:
            labelled = bool(call_id) and call_id == draft.id
            repeat = draft.text == piece and (labelled or not name)
            placeholder = draft.text.strip() == "{}" and (labelled or not name)
            if repeat or placeholder:
                draft.pieces.clear()
            else:
                draft = self._begin(draft.name)
        if name != draft.name:
            draft.name = name if name.startswith(draft.name) else draft.name + name
        if piece:
            draft.pieces.append(piece)
        draft.id = draft.id or call_id
        draft.extra_content = fragment.extra_content or draft.extra_content
        if call_id:
            self._by_id[call_id] = draft
        if fragment.index is not None:
            self._by_index[fragment.index] = draft

    def _begin(self, name: str) -> Draft:
        self._all.append(Draft(name=name))
        return self._all[-1]

    def _find(self, index: int | None, call_id: str, name: str) -> Draft | None:
        numbered = None if index is None else self._by_index.get(index)
        if numbered is not None:
            return numbered if call_id == numbered.id else self._by_id.get(call_id, numbered)
        if index is not None and (name or (call_id and call_id not in self._by_id)):
            return None
        last = self._by_id.get(call_id, self._all[-1] if self._all else None)
        return None if last is None or (index is not None and last.closed) else last

    def _begins_another(self, draft: Draft, call_id: str, name: str, piece: str) -> bool:
        if not name or not draft.name:
            return False
        if name != draft.name:
            longer = name if name.startswith(draft.name) else draft.name + name
            in_pieces = any(tool.name.startswith(longer) for tool in self._tools)
            return bool(draft.pieces) or call_id not in ("", draft.id) or not in_pieces
        if call_id in ("", draft.id):
            return False
        return draft.closed or not (draft.pieces or piece)
