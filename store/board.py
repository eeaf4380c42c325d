"""The tables of tickets, pipeline runs and the rest of a workspace's work.

All their keys have `W` after the workspace, the conversation or the runtime's zeros.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any, Final, Generic, TypeVar

from msgspec.msgpack import Decoder
from msgspec.structs import replace

from callboard.domain.budget import BudgetPolicy
from callboard.domain.check import Check
from callboard.domain.errors import NotFound
from callboard.domain.followup import FollowUpRecord
from callboard.domain.orchestration import Orchestration
from callboard.domain.pipeline import PipelineRecord, PipelineRun, Plan
from callboard.domain.subscription import DeadLetter
from callboard.domain.summons import Seat, Summons
from callboard.domain.ticket import Ticket, TicketRecord
from callboard.store import rows
from callboard.store.batch import encode
from callboard.store.catalog import Catalog, page_end, raw_id
from callboard.store.keys import RUNTIME, digest
from callboard.store.shelf import Shelf

T = TypeVar("T")
Facets = Mapping[str, str | None]

FOLLOW_UPS_DUE: Final = RUNTIME + b"Wf"
STEPS_DUE: Final = RUNTIME + b"Wp"
OWED: Final = RUNTIME + b"Ws"

ANY: Final[Decoder[Any]] = Decoder()
PLAN: Final = Decoder(Plan)
POLICY: Final = Decoder(BudgetPolicy)
SUMMONS: Final = Decoder(Summons)


class Table(Generic[T]):
    """Rows by id, with an index for every combination of their `facets`.

    An `owned` row is kept with its conversation, and is erased with it.
    """

    def __init__(
        self,
        noun: str,
        letter: bytes,
        kind: type[T],
        facets: Callable[[T], Facets],
        *,
        owned: bool = False,
    ) -> None:
        self.noun = noun
        self.part = b"W" + letter
        self.decoder = Decoder(kind)
        self.facets = facets
        self.owned = owned

    def index(self, facets: Facets) -> bytes:
        given = sorted((name, value) for name, value in facets.items() if value is not None)
        return b"Wi" + digest(repr((self.part, given))) if given else self.part

    def indexes(self, row: T | None) -> list[bytes]:
        facets = [] if row is None else [f for f in self.facets(row).items() if f[1] is not None]
        sizes = range(1, len(facets) + 1)
        return [self.index(dict(some)) for size in sizes for some in combinations(facets, size)]


TICKETS: Final = Table(
    "ticket",
    b"t",
    TicketRecord,
    lambda row: {"status": row.ticket.status, "assignee": row.ticket.assignee},
)
PIPELINE_RUNS: Final = Table(
    "pipeline run",
    b"p",
    PipelineRecord,
    lambda row: {"status": row.run.status, "pipeline": row.run.pipeline},
)
FOLLOW_UPS: Final = Table(
    "follow-up",
    b"f",
    FollowUpRecord,
    lambda row: {"status": row.follow_up.status, "conversation": row.follow_up.conversation},
    owned=True,
)
ORCHESTRATIONS: Final = Table(
    "orchestration", b"o", Orchestration, lambda row: {"status": row.status}, owned=True
)
CHECKS: Final = Table("check", b"r", Check, lambda row: {"status": row.status}, owned=True)
DEAD_LETTERS: Final = Table(
    "dead letter", b"d", DeadLetter, lambda row: {"subscriber": row.subscriber}
)


class Board:
    """One workspace's work, as it is on disk."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.store = catalog.store
        self.workspace = catalog.name
        self.prefix = catalog.keys.prefix

    def read(self, key: bytes, decoder: Decoder[T]) -> T | None:
        return self.store.get(key, decoder)

    def owner(self, table: Table[Any], row_id: str) -> Shelf | None:
        raw = raw_id(row_id)
        found = None if raw is None else self.read(self.prefix + table.part + raw, rows.TEXT)
        return shelf if found and (shelf := self.catalog.shelf(found)).exists() else None

    def get(self, table: Table[T], row_id: str) -> T | None:
        if (raw := raw_id(row_id)) is None:
            return None
        if not table.owned:
            return self.read(self.prefix + table.part + raw, table.decoder)
        if (shelf := self.owner(table, row_id)) is None:
            return None
        return self.read(shelf.keys.prefix + table.part + raw, table.decoder)

    def need(self, table: Table[T], row_id: str) -> T:
        if (row := self.get(table, row_id)) is None:
            raise NotFound(
                f"There is no {table.noun} {row_id!r:.60} in workspace {self.workspace!r}."
            )
        return row

    def rows(self, table: Table[T], before: str | None = None, **facets: str | None) -> Iterator[T]:
        """Newest first."""
        index = self.prefix + table.index(facets)
        for key, _ in self.store.scan(index, stop=page_end(before), reverse=True):
            row = self.get(table, key[-16:].hex())
            if row is not None and all(
                facets.get(name) in (None, value) for name, value in table.facets(row).items()
            ):
                yield row

    def ticket(self, record: TicketRecord) -> Ticket:
        """With its summary, which is not stored twice and so goes with the run's conversation."""
        ticket = record.ticket
        if ticket.run_id is None:
            return ticket
        try:
            log = self.catalog.shelf_of_run(ticket.run_id).run(ticket.run_id).log
        except NotFound:
            return ticket
        return replace(ticket, summary=log.summary)

    def pipeline_run(self, record: PipelineRecord) -> PipelineRun:
        """With its input and its outputs."""
        run = record.run
        steps = {
            name: replace(step, output=self.read(self.output_key(run.id, name), ANY))
            for name, step in run.steps.items()
        }
        return replace(run, input=self.read(self.input_key(run.id), ANY), steps=steps)

    def plan_key(self, run_id: str) -> bytes:
        return self.prefix + b"Wv" + bytes.fromhex(run_id)

    def input_key(self, run_id: str) -> bytes:
        return self.plan_key(run_id) + b"i"

    def output_key(self, run_id: str, step: str) -> bytes:
        return self.plan_key(run_id) + b"o" + digest(step)

    def orchestration_key(self, pipeline_run_id: str) -> bytes:
        return self.plan_key(pipeline_run_id) + b"x"

    def policy_key(self, name: str | None = None) -> bytes:
        return self.prefix + b"Wb" + (b"" if name is None else digest(name))

    def policies(self) -> list[BudgetPolicy]:
        return [POLICY.decode(value) for _, value in self.store.scan(self.policy_key())]

    def line(self, seat: Seat) -> bytes:
        """Where the summonses of one agent in one conversation queue."""
        return digest(seat.conversation) + digest(seat.agent)

    def owes(self, conversation: str) -> bool:
        return self.store.first(OWED + self.prefix + digest(conversation)) is not None

    def needs(self, conversation: str) -> str | None:
        """Why work that is still to come needs this conversation, if any does."""
        if any(self.rows(FOLLOW_UPS, status="scheduled", conversation=conversation)):
            return "a follow-up is scheduled"
        kind, _, rest = conversation.partition(":")
        if kind == "ticket" and (found := self.get(TICKETS, rest)) and not found.ticket.finished:
            return "its ticket is unfinished"
        flow = self.get(PIPELINE_RUNS, rest[:32]) if kind == "pipeline" else None
        if flow is not None and flow.run.status == "running":
            return "its pipeline is running"
        return "a wake is owed" if self.owes(conversation) else None

    def summons_key(self, place: bytes) -> bytes:
        """`place` is a line, a rank and an id. The same under `OWED` marks it as owed."""
        return self.prefix + b"Ws" + place


def due_value(workspace: str, row_id: str, step: str = "") -> bytes:
    return encode((workspace, row_id, step))


DUE: Final = Decoder(tuple[str, str, str])
