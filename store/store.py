"""Reading what is on disk, and queueing batches for the next group commit."""

import os
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Final, TypeVar
from weakref import WeakSet

from msgspec.msgpack import Decoder

from callboard.domain.errors import CallboardError, RuntimeClosed, StoreError
from callboard.store import keys
from callboard.store.batch import Batch, encode
from callboard.store.bells import Bells
from callboard.store.disk import Disk, Row
from callboard.supervision import Promise

if TYPE_CHECKING:
    from callboard.store.stream import Stream

T = TypeVar("T")

FORMAT_VERSION: Final = 1
FIRST_PAGE_ROWS: Final = 8
LARGEST_PAGE_ROWS: Final = 512


class Group:
    """The batches that share one commit."""

    __slots__ = ("bells", "changes", "drops", "stored")

    def __init__(self) -> None:
        self.changes: dict[bytes, bytes | None] = {}
        self.drops: list[bytes] = []
        self.bells: list[Hashable] = []
        self.stored: Promise[None] = Promise()


class Store:
    """Reads see only what is committed. Batches commit in the order of `submit`.

    Batches are taken only while a writer is attached. When a commit fails, that group and all
    behind it are rejected, so the disk always holds a prefix of what was submitted.
    """

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.bells = Bells()
        self.streams: dict[str, Stream] = {}
        self.erasing: set[str] = set()
        self.passed: dict[bytes, int] = {}  # Cursors that are ahead of what is stored for them.
        self._closed: CallboardError | None = None
        self._refusal: BaseException | None = StoreError("The store is open for reading only.")
        self._on_pending: Callable[[], None] = lambda: None
        self._pending: Group | None = None
        self._last: Promise[None] = Promise.resolved(None)
        self._outbox_seq = 0
        self._check_format()
        open_stores.add(self)

    def get(self, key: bytes, decoder: Decoder[T]) -> T | None:
        self.check_open()
        value = self.disk.get(key)
        return None if value is None else decoder.decode(value)

    def scan(
        self, prefix: bytes, *, start: bytes = b"", stop: bytes | None = None, reverse: bool = False
    ) -> Iterator[Row]:
        """Rows from `prefix + start` up to, but not including, `prefix + stop`."""
        low, high = prefix + start, keys.end_of(prefix) if stop is None else prefix + stop
        limit, more = FIRST_PAGE_ROWS, True
        while more:
            self.check_open()
            rows, more = self.disk.page(low, high, reverse, limit)
            yield from rows
            if more:
                low, high = (low, rows[-1][0]) if reverse else (rows[-1][0] + b"\0", high)
                limit = min(limit * 4, LARGEST_PAGE_ROWS)

    def first(self, prefix: bytes, start: bytes = b"") -> Row | None:
        self.check_open()
        rows, _ = self.disk.page(prefix + start, keys.end_of(prefix), False, 1)
        return rows[0] if rows else None

    def last(self, prefix: bytes) -> Row | None:
        self.check_open()
        rows, _ = self.disk.page(prefix, keys.end_of(prefix), True, 1)
        return rows[0] if rows else None

    def last_number(self, prefix: bytes) -> int:
        row = self.last(prefix)
        return 0 if row is None else keys.number_in(row[0])

    def submit(self, batch: Batch) -> Promise[None]:
        """The promise is kept once the batch is synced to disk."""
        if self._refusal is not None:
            return Promise.rejected(self._refusal)
        group = self._pending
        if group is None:
            group = self._pending = Group()
            self._last = group.stored
            self._on_pending()
        group.changes.update(batch.changes)
        group.drops += batch.drops
        group.bells += batch.bells
        if batch.published:
            group.bells.append(keys.OUTBOX)
            for event in batch.published:
                self._outbox_seq += 1
                group.changes[keys.OUTBOX + keys.number(self._outbox_seq)] = event
        return group.stored

    def settled(self) -> Promise[None]:
        """Kept once everything submitted so far can be read."""
        return self._last

    @property
    def closed(self) -> bool:
        return self._closed is not None

    def check_open(self) -> None:
        if self._closed is not None:
            raise self._closed.with_traceback(None)

    def close(self, reason: CallboardError | None = None) -> None:
        """From now on, every read raises `reason`, including those that wait for a bell."""
        if self._closed is None:
            self._refusal = self._closed = reason or RuntimeClosed("The runtime is closed.")
            self.bells.ring_all()

    def disown(self) -> None:
        """In a forked child. Its waiters belong to the parent's event loop, so none is woken."""
        self._refusal = self._closed = RuntimeClosed(
            "This runtime was opened before a fork. Open it in the process that uses it."
        )

    # The writer's side

    def attach(self, on_pending: Callable[[], None]) -> None:
        self._on_pending = on_pending
        self._refusal = self._closed
        self._last = Promise.resolved(None)
        self._outbox_seq = self.last_number(keys.OUTBOX)
        self.bells.ring_all()  # The last writer's final commit may have landed unconfirmed.

    def take(self) -> Group | None:
        group, self._pending = self._pending, None
        if group is not None and self._unversioned:
            group.changes[keys.FORMAT] = encode(FORMAT_VERSION)
        return group

    def committed(self, group: Group) -> None:
        self._unversioned = False
        group.stored.resolve(None)
        for name in group.bells:
            self.bells.ring(name)

    def detach(self, reason: BaseException) -> None:
        self._refusal = reason
        if (group := self.take()) is not None:
            group.stored.reject(reason)

    def _check_format(self) -> None:
        version = self.get(keys.FORMAT, Decoder(int))
        self._unversioned = version is None
        if version is None and self.last(b"") is not None:
            raise StoreError("The data directory holds an LMDB database that is not Callboard's.")
        if version is not None and version > FORMAT_VERSION:
            raise StoreError(
                f"The store has format {version}, and this Callboard reads up to format "
                f"{FORMAT_VERSION}. Upgrade Callboard."
            )


open_stores: WeakSet[Store] = WeakSet()


def _disown_in_child() -> None:
    for store in open_stores:
        store.disown()


os.register_at_fork(after_in_child=_disown_in_child)
