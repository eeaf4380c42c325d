"""The base of every actor that follows the outbox."""

from itertools import islice
from typing import Any, ClassVar, Final

from msgspec import Struct

from callboard.actors.stage import Stage
from callboard.domain.published import DomainEvent
from callboard.store import keys, rows
from callboard.store.batch import Batch
from callboard.store.catalog import outbox
from callboard.store.store import Store
from callboard.supervision import Actor, Promise

EVENTS_PER_BATCH: Final = 256


class Poll(Struct, frozen=True):
    """There may be events past the cursor."""

    instance: int


class Reaction(Actor[Any]):
    """Its effects and its cursor are one transaction, so each event takes effect exactly once.

    It reads again only when that transaction is on disk, and so never sees stale state of its own.
    """

    name: ClassVar[str]

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._key = keys.CURSORS + self.name.encode()
        self._cursor = 0

    def react(self, events: list[DomainEvent], batch: Batch) -> None:
        raise NotImplementedError

    def submit(self, batch: Batch) -> Promise[None]:
        return self.stage.store.submit(batch)

    async def started(self) -> None:
        self.stage.reactions[self.name] = self.ref
        await self.stage.store.settled()
        self._cursor = self.stage.store.get(self._key, rows.NUMBER) or 0
        self.ref.tell(Poll(self.restarts))

    def receive(self, message: Any) -> object:
        if message.instance == self.restarts:
            self._poll(message)
        return None

    def _poll(self, message: Poll) -> None:
        store = self.stage.store
        events = list(islice(outbox(store, self._cursor), EVENTS_PER_BATCH))
        if not events:
            self.upon(store.bells.next_ring(keys.OUTBOX), message)
            return
        batch = Batch(self._key)
        self.react(events, batch)
        self._cursor = events[-1].seq
        batch.put(self._key, self._cursor)
        self.upon(self.submit(batch), message)

    @classmethod
    async def caught_up(cls, store: Store) -> None:
        """Wait until all that has been published so far has taken effect."""
        key, last = keys.CURSORS + cls.name.encode(), store.last_number(keys.OUTBOX)
        while (store.get(key, rows.NUMBER) or 0) < last:
            await store.bells.wait(key)
