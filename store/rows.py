"""The values that only the store knows, and the decoder of every table."""

from typing import Any, Final

from msgspec import Struct
from msgspec.msgpack import Decoder

from callboard.domain.agent import StoredAgent
from callboard.domain.budget import Spend
from callboard.domain.conversation import ConversationInfo, Message
from callboard.domain.dispatch import Progress, RunRecord
from callboard.domain.events import Debug, Error, ToolCall, ToolResult, Usage
from callboard.domain.published import DomainEvent
from callboard.domain.thread import Entry


class Deltas(Struct, frozen=True, tag="deltas"):
    """Neighbouring deltas of one kind."""

    texts: list[str]
    thinking: bool = False


Piece = Deltas | ToolCall | ToolResult | Usage | Error | Debug


class Chunk(Struct, frozen=True, omit_defaults=True):
    """The events of one flush, from `first_seq` on. Its key ends in the last of their numbers.

    `done` is not among the pieces, since it is the run's log. A `rewound` chunk closes a run
    whose newest events were lost, so readers may have seen other events with the same numbers.
    """

    first_seq: int
    pieces: list[Piece]
    done: bool = False
    rewound: bool = False


class Head(Struct, frozen=True, omit_defaults=True):
    """Where a thread stands.

    `heard_seq` is the newest message in it, so all later ones are its steering queue. The rest is
    about its latest chain of runs, whose entries begin at `whole_from`.
    """

    heard_seq: int = 0
    whole_from: int = 1
    metadata_seq: int = 0
    reminded: bool = False
    deliverable: dict[str, Any] | None = None


class Receipt(Struct, frozen=True):
    """What an idempotency key was used for."""

    run_id: str
    text_digest: bytes


AGENT: Final = Decoder(StoredAgent)
CHUNK: Final = Decoder(Chunk)
CONVERSATION: Final = Decoder(ConversationInfo)
DOMAIN_EVENT: Final[Decoder[DomainEvent]] = Decoder(DomainEvent)
ENTRY: Final[Decoder[Entry]] = Decoder(Entry)
HEAD: Final = Decoder(Head)
MESSAGE: Final = Decoder(Message)
NUMBER: Final = Decoder(int)
PROGRESS: Final = Decoder(Progress)
RECEIPT: Final = Decoder(Receipt)
RUN: Final = Decoder(RunRecord)
SPEND: Final = Decoder(Spend)
TEXT: Final = Decoder(str)
