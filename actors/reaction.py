"""The base of every actor that follows the outbox."""

from typing import Any, ClassVar, Final

from msgspec import Struct

from callboard.actors.stage import Stage
from callboard.domain.published import DomainEvent
from callboard.store import keys, rows
from callboard.store.batch import Batch
from callboard.store.store import Store
from callboard.supervision import Actor, Ask, Promise

MARK_AFTER_S: Final = 2.0


class Poll(Struct, frozen=True):
    """There may be events past the cursor."""

    instance: int


class Mark(Ask[None], frozen=True):
    """Store the cursor, if it has moved past events that had no effect."""


class Reaction(Actor[Any]):
    """Its effects and its cursor are one transaction, so each event takes effect exactly once.

    It reads again only when that transaction is on disk, and so never sees stale state of its own.
    Events that it does not want cost no write at once, since to read them again is harmless.
    """

    name: ClassVar[str]

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._key = keys.CURSORS + self.name.encode()
        self._cursor = self._marked = 0
        self._mark_armed = False

    def wants(self, event: DomainEvent) -> bool:
        """It is asked of every event, so it must be quick, and must not depend on stored work."""
        return True

    def react(self, events: list[DomainEvent], batch: Batch) -> None:
        raise NotImplementedError

    def submit(self, batch: Batch) -> Promise[None]:
        return self.stage.store.submit(batch)

    async def started(self) -> None:
        self.stage.reactions[self.name] = self.ref
        await self.stage.store.settled()
        self._cursor = self._marked = self.stage.store.get(self._key, rows.NUMBER) or 0
        self.ref.tell(Poll(self.restarts))

    def receive(self, message: Any) -> object:
        if type(message) is Mark:
            self._mark_armed = False
            return self._store_cursor(Batch()) if self._cursor > self._marked else None
        if message.instance == self.restarts:
            self._poll(message)
        return None

    def _poll(self, message: Poll) -> None:
        store = self.stage.store
        events, more = self.stage.office.outbox.read(self._cursor)
        if wanted := list(filter(self.wants, events)):
            self.react(wanted, batch := Batch(self._key))
            self._cursor = events[-1].seq
            self.upon(self._store_cursor(batch), message)
            return
        if events:
            self._cursor = store.passed[self._key] = events[-1].seq
            store.bells.ring(self._key)
            if not self._mark_armed:
                self._mark_armed = True
                self.after(MARK_AFTER_S, Mark())
        self.upon(more, message)

    def _store_cursor(self, batch: Batch) -> Promise[None]:
        self._marked = self._cursor
        batch.put(self._key, self._cursor)
        return self.submit(batch)

    @classmethod
    async def caught_up(cls, store: Store) -> None:
        """Wait until all that has been published so far has taken effect."""
        await reached(store, keys.CURSORS + cls.name.encode(), store.last_number(keys.OUTBOX))


async def reached(store: Store, cursor: bytes, seq: int) -> None:
    while store.passed.get(cursor, 0) < seq and (store.get(cursor, rows.NUMBER) or 0) < seq:
        await store.bells.wait(cursor)
