"""The one thread that writes to the disk, and the actor that feeds it."""

from typing import Any

import pykka
from msgspec import Struct

from callboard.domain.errors import RuntimeClosed, StoreError
from callboard.store.disk import Disk
from callboard.store.store import Group, Store
from callboard.supervision import Promise, Threaded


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

    It is fail-stop. When it crashes, all that is unconfirmed is rejected. The store takes no
    more until the next writer starts. Its supervisor restarts every actor that writes, since
    their state may be ahead of the disk.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(DiskWriter, store.disk)
        self._store = store
        self._in_flight: tuple[Group, Promise[None]] | None = None

    async def started(self) -> None:
        await super().started()
        self._store.attach(self._ring)

    def receive(self, message: Any) -> None:
        if (
            isinstance(message, Committed)
            and self._in_flight
            and message.group is self._in_flight[0]
        ):
            self._in_flight = None
            self._store.committed(message.group)
        if self._in_flight is None and self._send_next():
            assert self._in_flight is not None
            self.upon(self._in_flight[1], Committed(self._in_flight[0]))

    async def stopped(self, reason: BaseException | None) -> None:
        """After a normal stop, all that was submitted is still written."""
        try:
            while reason is None and (self._in_flight is not None or self._send_next()):
                assert self._in_flight is not None
                group, written = self._in_flight
                await written
                self._in_flight = None
                self._store.committed(group)
        except StoreError as error:
            reason = error
            raise  # A close that could not write must not look clean.
        finally:
            self._reject(reason)
            await super().stopped(reason)

    def _ring(self) -> None:
        if self.ref.alive:
            self.ref.tell(Flush())

    def _send_next(self) -> bool:
        if self.thread is not None and (group := self._store.take()) is not None:
            self._in_flight = group, self.thread.ask(group)
        return self._in_flight is not None

    def _reject(self, reason: BaseException | None) -> None:
        if reason is None:
            reason = RuntimeClosed("The runtime is closed.")
        elif not isinstance(reason, StoreError):
            reason = StoreError(f"The store's writer crashed: {reason!r}")
        if self._in_flight is not None:
            self._in_flight[0].stored.reject(reason)
        self._store.detach(reason)
