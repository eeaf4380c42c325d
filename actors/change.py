"""One transaction on a workspace's work. Every ticket, step and follow-up changes in one."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from msgspec.msgpack import Decoder

from callboard.actors.office import CAUSE, Line
from callboard.actors.reaction import Reaction
from callboard.actors.stage import Stage
from callboard.domain.conversation import Wake
from callboard.domain.errand import Cause
from callboard.domain.errors import Busy, Overloaded
from callboard.domain.limits import check_name
from callboard.domain.pipeline import overspent
from callboard.domain.published import DomainEvent
from callboard.domain.summons import Seat, Setting, Summons
from callboard.domain.ticket import TicketRecord
from callboard.store import rows
from callboard.store.batch import Batch
from callboard.store.board import (
    OWED,
    PIPELINE_RUNS,
    PLAN,
    SUMMONS,
    TICKETS,
    Board,
    Table,
    due_value,
)
from callboard.store.catalog import Catalog
from callboard.store.keys import WORKSPACES, digest, number
from callboard.store.shelf import Shelf
from callboard.supervision import Promise

T = TypeVar("T")

WORK: Final = "work"  # It rings when any work changes. So does `(WORK, id)` for one row.
STOP: Final = b"\0"  # A stop goes ahead of the wakes in its line.
WAKE: Final = b"\1"


class Change(Board):
    """It reads its own writes and all earlier ones. Nothing may be awaited while it is open."""

    def __init__(self, stage: Stage, workspace: str, batch: Batch | None = None) -> None:
        super().__init__(Catalog(stage.store, workspace))
        self.stage = stage
        self.batch = Batch(WORK) if batch is None else batch
        self.now = stage.now()

    def read(self, key: bytes, decoder: Decoder[T]) -> T | None:
        if self.workspace in self.stage.office.dropping:
            return None
        return self.stage.office.ahead.get(self.batch, key, decoder)

    def submit(self) -> Promise[None]:
        return self.stage.office.ahead.submit(self.batch)

    def new_id(self) -> str:
        return self.stage.system.source.new_id()

    def publish(self, kind: Callable[..., DomainEvent], **fields: Any) -> None:
        self.batch.publish(kind(workspace=self.workspace, at=self.now, **fields))

    # Rows

    def put(self, table: Table[T], row_id: str, row: T, owner: Shelf | None = None) -> None:
        """`owner` is needed for a new row of an owned table."""
        raw, old = bytes.fromhex(row_id), self.get(table, row_id)
        key = self.prefix + table.part + raw
        if table.owned:
            owner = owner or self.owner(table, row_id)
            assert owner is not None
            self.batch.put(owner.keys.prefix + table.part + raw, row)
            if old is None:
                self._mark(key, owner.id, owner)
        else:
            self.batch.put(key, row)
            self.batch.bells.append((WORK, row_id))
            if old is None:
                self.batch.put(WORKSPACES + self.prefix, self.workspace)
        if old is None or table.facets(old) != table.facets(row):
            for index in table.indexes(old):
                self._unmark(self.prefix + index + raw, owner)
            for index in table.indexes(row):
                self._mark(self.prefix + index + raw, None, owner)

    def delete(self, table: Table[T], row_id: str) -> None:
        assert not table.owned
        self.batch.bells.append((WORK, row_id))
        raw = bytes.fromhex(row_id)
        for index in (table.part, *table.indexes(self.get(table, row_id))):
            self.batch.delete(self.prefix + index + raw)

    def _mark(self, key: bytes, value: object, owner: Shelf | None) -> None:
        self.batch.put(key, value)
        if owner is not None:
            self.batch.put(owner.keys.work_elsewhere + key, None)

    def _unmark(self, key: bytes, owner: Shelf | None) -> None:
        self.batch.delete(key)
        if owner is not None:
            self.batch.delete(owner.keys.work_elsewhere + key)

    def once(self, table: Table[Any], key: str | None, make: Callable[[], str]) -> str:
        """The id of the row that `make` adds, or that it added the first time with this key."""
        if key is None:
            return make()
        check_name("idempotency key", key)
        receipt = self.prefix + b"Wk" + digest(f"{table.noun}:{key}")
        row_id = self.read(receipt, rows.TEXT)
        if row_id is None or self.get(table, row_id) is None:
            self.batch.put(receipt, row_id := make())
        return row_id

    # Times

    def set_alarm(
        self, index: bytes, at: float, row_id: str, step: str = "", owner: Shelf | None = None
    ) -> None:
        key = self._alarm_key(index, at, row_id, step)
        self._mark(key, None, owner)
        self.batch.changes[key] = due_value(self.workspace, row_id, step)
        self.batch.bells.append(index)

    def clear_alarm(
        self, index: bytes, at: float, row_id: str, step: str = "", owner: Shelf | None = None
    ) -> None:
        self._unmark(self._alarm_key(index, at, row_id, step), owner)
        self.batch.bells.append(index)

    def _alarm_key(self, index: bytes, at: float, row_id: str, step: str) -> bytes:
        return index + number(int(at * 1000)) + bytes.fromhex(row_id) + digest(step)

    # Chains

    def begin(self) -> Cause:
        """The cause of what a caller asks for: a new one, unless a step or a tool is calling."""
        if (cause := CAUSE.get()) is None:
            return self.stage.touch(Cause(self.new_id()))
        self.spend_wake(cause)
        return cause

    def spend_wake(self, cause: Cause) -> None:
        key, most = self.prefix + b"Wc" + digest(cause.root), self.stage.limits.chain_wakes
        if (spent := self.read(key, rows.NUMBER) or 0) >= most:
            raise Overloaded(
                f"This chain of work has used its {most} wakes with no person in it. "
                "A person must start what remains."
            )
        self.batch.put(key, spent + 1)

    def is_called_off(self, conversation: str) -> bool:
        """Whether it is that of a ticket or of a pipeline run which someone has cancelled."""
        if (ticket := self.ticket_in(conversation)) is not None:
            return ticket.ticket.status == "cancelled"
        kind, _, rest = conversation.partition(":")
        flow = self.get(PIPELINE_RUNS, rest[:32]) if kind == "pipeline" else None
        return flow is not None and flow.called_off

    def ticket_in(self, conversation: str) -> TicketRecord | None:
        kind, _, rest = conversation.partition(":")
        return self.get(TICKETS, rest) if kind == "ticket" else None

    def overspent(self, pipeline_run_id: str | None) -> str | None:
        """Why that pipeline run may start nothing more, if it has spent its budget."""
        if (record := self.get(PIPELINE_RUNS, pipeline_run_id or "")) is None:
            return None
        plan = self.read(self.plan_key(record.run.id), PLAN)
        return None if plan is None else overspent(plan, record.run)

    def check_budget(self, pipeline_run_id: str | None) -> None:
        if (refusal := self.overspent(pipeline_run_id)) is not None:
            raise Overloaded(refusal)

    # Wakes

    def summon(
        self, seat: Seat, text: str, wake: Wake, setting: Setting, cap_cents: float | None = None
    ) -> str:
        """Owe the agent a run of its own. Return the errand's id."""
        assert wake.errand is not None
        summons = Summons(seat, wake.errand.cause, text, wake, setting, max_cost_cents=cap_cents)
        self._owe(WAKE, wake.errand.id, summons)
        return wake.errand.id

    def is_owed(self, seat: Seat, errand_id: str) -> bool:
        return self.read(self.summons_key(self._place(seat, WAKE, errand_id)), SUMMONS) is not None

    def withdraw(self, seat: Seat, errand_id: str) -> None:
        self.settle(self._place(seat, WAKE, errand_id))

    def dismiss(self, seat: Seat, errand_ids: tuple[str, ...], cause: Cause) -> None:
        """Withdraw these wakes, and stop the runs of those that have gone out."""
        for errand_id in errand_ids:
            self.withdraw(seat, errand_id)
        if errand_ids:
            self._owe(STOP, self.new_id(), Summons(seat, cause, stops=errand_ids))

    def settle(self, place: bytes) -> None:
        self.batch.delete(self.summons_key(place))
        self.batch.delete(OWED + self.prefix + place)
        self.batch.bells.append(OWED + self.prefix + place[:16])

    def _place(self, seat: Seat, rank: bytes, summons_id: str) -> bytes:
        return self.line(seat) + rank + bytes.fromhex(summons_id)

    def _owe(self, rank: bytes, summons_id: str, summons: Summons) -> None:
        place = self._place(summons.seat, rank, summons_id)
        self.batch.put(self.summons_key(place), summons)
        self.batch.put(OWED + self.prefix + place, self.workspace)
        self.batch.bells.append(OWED)
        self.stage.office.fresh[Line(self.workspace, self.line(summons.seat))] = None


async def transact(stage: Stage, workspace: str, edit: Callable[[Change], T]) -> T:
    """Store what `edit` does, and return its result. If it raises, nothing is stored."""
    stage.store.check_open()
    if workspace in stage.office.erasing:
        raise Busy(f"The workspace {workspace!r} is being deleted.")
    change = Change(stage, workspace)
    result = edit(change)
    await change.submit()
    return result


def inherited(shelf: Shelf, metadata: dict[str, Any]) -> Setting:
    """Work that comes out of a conversation keeps its restrictions, but not its permissions."""
    info = shelf.info()
    rules = tuple(rule for rule in info.rules if rule.decision != "allow")
    return Setting(info.repos, info.members, rules, metadata)


class WorkReaction(Reaction):
    """A reaction whose effects are changes to work."""

    def hear(self, change: Change, event: Any) -> None:
        raise NotImplementedError

    def react(self, events: list[DomainEvent], batch: Batch) -> None:
        batch.bells.append(WORK)
        for event in events:
            if event.workspace not in self.stage.office.dropping:
                self.hear(Change(self.stage, event.workspace, batch), event)

    def submit(self, batch: Batch) -> Promise[None]:
        return self.stage.office.ahead.submit(batch)
