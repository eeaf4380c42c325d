"""Reading what has been submitted and is not yet on disk."""

from typing import TypeVar

from msgspec.msgpack import Decoder

from callboard.store.batch import Batch
from callboard.store.store import Store
from callboard.supervision import Promise

T = TypeVar("T")


class Ahead:
    """Whoever reads and submits through this, with no `await` between, has a transaction.

    They are serial, since batches commit in order and a failed commit rejects all behind it.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._groups: dict[Promise[None], dict[bytes, bytes | None]] = {}

    def get(self, batch: Batch, key: bytes, decoder: Decoder[T]) -> T | None:
        for changes in (batch.changes, *reversed(self._groups.values())):
            if key in changes:
                value = changes[key]
                return None if value is None else decoder.decode(value)
        return self._store.get(key, decoder)

    def submit(self, batch: Batch) -> Promise[None]:
        stored = self._store.submit(batch)
        if stored in self._groups:
            self._groups[stored].update(batch.changes)
        else:
            self._groups[stored] = dict(batch.changes)
            stored.on_settled(self._groups.pop)
        return stored
