"""Reading the outbox once for all who follow it."""

from itertools import islice
from typing import Final

from callboard.domain.published import DomainEvent
from callboard.store import keys
from callboard.store.catalog import outbox
from callboard.store.store import Store
from callboard.supervision import Promise

EVENTS_PER_PAGE: Final = 256


class Outbox:
    """Keeps the page that was read last, since its followers are nearly always at one place."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._after = -1
        self._events: list[DomainEvent] = []
        self._more: Promise[None] = Promise.resolved(None)

    def read(self, after: int) -> tuple[list[DomainEvent], Promise[None]]:
        """The next events, and a promise that is kept once there may be more behind them."""
        if after != self._after or (self._more.settled and not self._events):
            events = list(islice(outbox(self._store, after), EVENTS_PER_PAGE))
            full = len(events) == EVENTS_PER_PAGE
            self._more = (
                Promise.resolved(None) if full else self._store.bells.next_ring(keys.OUTBOX)
            )
            self._after, self._events = after, events
        return self._events, self._more
