"""The one thread that writes to the disk, and the actor that feeds it."""

from typing import Any

import pykka
from msgspec import Struct

from callboard.domain.errors import RuntimeClosed, StoreError
from callboard.store.disk import Disk
from callboard.store.store import Group, Store
from callboard.supervision import Threaded


class Flush(Struct, frozen=True):
    """Batches are waiting."""


class Committed(Struct, frozen=True):
    """This group is on disk."""

    group: Group


class DiskWriter(pykka.ThreadingActor):
    def __init__(self, disk: Disk) -> None:
        super().__init__()
        self._disk = disk

    def on_receive(self, message: Group) -> None:
        self._disk.commit(message.changes, message.drops)


class Writer(Threaded):
    """Keeps one commit in flight, while the next group gathers behind it.

    It is fail-stop. When it ends, everything unconfirmed is rejected, and the store takes nothing
    more until the next writer starts. Its supervisor restarts every actor that writes, since
    their state may be ahead of the disk.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(DiskWriter, store.disk)
        self._store = store
        self._in_flight: Group | None = None

    async def started(self) -> None:
        await super().started()
        self._store.attach(lambda: self.ref.tell(Flush()))

    def receive(self, message: Any) -> None:
        if isinstance(message, Committed) and message.group is self._in_flight:
            self._in_flight = None
            self._store.committed(message.group)
        if self._in_flight is None and (waiting := self._store.take()) is not None:
            assert self.thread is not None
            self._in_flight = waiting
            self.upon(self.thread.ask(waiting), Committed(waiting))

    def stopped(self, reason: BaseException | None) -> Any:
        if reason is None:
            reason = RuntimeClosed("The runtime is closed.")
        elif not isinstance(reason, StoreError):
            reason = StoreError(f"The store's writer crashed: {reason!r}")
        if self._in_flight is not None:
            self._in_flight.stored.reject(reason)
        self._store.detach(reason)
        return super().stopped(reason)
