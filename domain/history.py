"""What a model is sent of a conversation."""

from typing import ClassVar, Literal

from msgspec import Struct

from callboard.domain.attachments import Attachment
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult


class Sealed(Struct, frozen=True, tag="sealed"):
    """Reasoning state that a provider needs back unchanged.

    `data` is JSON text. Only a provider that recognises `origin` sends it back.
    """

    origin: str
    data: str


class UserMessage(Struct, frozen=True, tag="user", omit_defaults=True):
    """Words for the model: from a person, another agent or the runtime."""

    role: ClassVar[Literal["user"]] = "user"
    text: str
    attachments: tuple[Attachment, ...] = ()


class AssistantMessage(Struct, frozen=True, tag="assistant"):
    """One whole turn of the model, with neighbouring deltas merged."""

    role: ClassVar[Literal["assistant"]] = "assistant"
    parts: tuple[Text | Thinking | ToolCall | Sealed, ...]

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


# The results of a turn's calls follow it directly, one for each call, in the order of the calls.
HistoryItem = UserMessage | AssistantMessage | ToolResult
