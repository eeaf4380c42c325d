"""The values that only the store knows, and the decoder of every table."""

from typing import Any, Final

from msgspec import Struct
from msgspec.msgpack import Decoder

from callboard.domain.agent import StoredAgent
from callboard.domain.approval import Approval
from callboard.domain.budget import Spend
from callboard.domain.conversation import ConversationInfo, Message
from callboard.domain.dispatch import Progress, RunRecord
from callboard.domain.events import Debug, Error, SandboxViolation, ToolCall, ToolResult, Usage
from callboard.domain.goal import Goal
from callboard.domain.policy import Rule
from callboard.domain.published import DomainEvent
from callboard.domain.thread import Entry


class Deltas(Struct, frozen=True, tag="deltas"):
    """Neighbouring deltas of one kind."""

    texts: list[str]
    thinking: bool = False


Piece = Deltas | ToolCall | ToolResult | Usage | Error | SandboxViolation | Debug


class Chunk(Struct, frozen=True, omit_defaults=True):
    """The events of one flush, from `first_seq` on. Its key ends in the last of their numbers.

    `done` is not among the pieces, since it is the run's log.
    """

    first_seq: int
    pieces: list[Piece]
    done: bool = False


class Session(Struct, frozen=True):
    """An outside agent's own record of a thread, which only the same `program` can resume.

    It has the entries up to `through`, and was last given the instructions with this digest.
    """

    program: str
    id: str
    through: int = 0
    instructions: bytes = b""


class Head(Struct, frozen=True, omit_defaults=True):
    """Where a thread stands.

    `heard_seq` is the newest message in it, so all later ones are its steering queue. The rest is
    about its latest chain of runs: its entries begin at `whole_from`, it has been given the
    one-time `notes` with these codes, and has `handed` these arguments to its deliverable tools.
    Once it has heard a `guest`, anyone but the server's owner, it has none of the owner's rights.
    An outside chain has used up `answers` approvals. The `session` outlasts chains.
    """

    heard_seq: int = 0
    chain_id: str = ""
    whole_from: int = 1
    metadata_seq: int = 0
    guest: bool = False
    notes: tuple[str, ...] = ()
    handed: dict[str, list[dict[str, Any]]] = {}
    answers: int = 0
    session: Session | None = None


class Fact(Struct, frozen=True, omit_defaults=True):
    """Something that an agent chose to remember. `vector` is its meaning under `model`."""

    text: str
    at: float
    model: str = ""
    vector: bytes = b""


class Receipt(Struct, frozen=True):
    """What an idempotency key was used for."""

    run_id: str
    text_digest: bytes


AGENT: Final = Decoder(StoredAgent)
APPROVAL: Final = Decoder(Approval)
CHUNK: Final = Decoder(Chunk)
CONVERSATION: Final = Decoder(ConversationInfo)
DOMAIN_EVENT: Final[Decoder[DomainEvent]] = Decoder(DomainEvent)
ENTRY: Final[Decoder[Entry]] = Decoder(Entry)
FACT: Final = Decoder(Fact)
GOAL: Final = Decoder(Goal)
HEAD: Final = Decoder(Head)
MESSAGE: Final = Decoder(Message)
NUMBER: Final = Decoder(int)
PROGRESS: Final = Decoder(Progress)
RECEIPT: Final = Decoder(Receipt)
RULES: Final = Decoder(tuple[Rule, ...])
RUN: Final = Decoder(RunRecord)
SPEND: Final = Decoder(Spend)
TEXT: Final = Decoder(str)
