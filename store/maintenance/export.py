"""A workspace or a conversation as plain records. No transaction is open between two of them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Final

from callboard.domain.errors import NotFound, StoreError
from callboard.store import keys
from callboard.store.catalog import Catalog
from callboard.store.disk import Row
from callboard.store.maintenance.schema import Unreadable
from callboard.store.maintenance.tables import TABLES
from callboard.store.shelf import Shelf
from callboard.store.store import Store

# How a part of a key is shown, if not in hex.
_SHOWN: Final[dict[str, Any]] = {"seq": int.from_bytes, "month": bytes.decode}


def records(store: Store, workspace: str, conversation: str | None) -> Iterator[dict[str, Any]]:
    """Each has its `table`, the parts of its key, and its `value`. The first is the format."""
    catalog = Catalog(store, workspace)
    if conversation is None:
        if store.first(catalog.keys.prefix) is None:
            raise NotFound(f"The workspace {workspace!r} has nothing stored.")
        found = _of_workspace(catalog)
    elif shelf := catalog.named(conversation):
        found = chain(_of_conversation(shelf), _shared_facts(shelf))
    else:
        raise NotFound(f"There is no conversation {conversation!r} in workspace {workspace!r}.")
    for key, value in chain(_fetched(store, [keys.FORMAT]), found):
        try:
            row = TABLES.read(key, value)
        except Unreadable as error:
            raise StoreError(f"Cannot export {key.hex()}. {error} Verify the store.") from error
        if not row.table.derived:
            parts = {
                name: workspace if name == "workspace" else _SHOWN.get(name, bytes.hex)(raw)
                for name, raw in row.parts.items()
            }
            yield {"table": row.table.name, **parts, "value": row.value}


def _of_workspace(catalog: Catalog) -> Iterator[Row]:
    store, prefix = catalog.store, catalog.keys.prefix
    for row in chain(store.scan(prefix, stop=b"c"), store.scan(prefix, start=b"d")):
        if row[0].startswith(catalog.keys.conversations):
            yield from _of_conversation(catalog.shelf(row[0][-16:].hex()))
        else:
            yield row


def _of_conversation(shelf: Shelf) -> Iterator[Row]:
    return chain(_fetched(shelf.store, [shelf.keys.info]), shelf.store.scan(shelf.keys.prefix))


def _shared_facts(shelf: Shelf) -> Iterator[Row]:
    notes = shelf.keys.facts_elsewhere
    return _fetched(shelf.store, (key[len(notes) :] for key, _ in shelf.store.scan(notes)))


def _fetched(store: Store, wanted: Iterable[bytes]) -> Iterator[Row]:
    for key in wanted:
        store.check_open()
        if (value := store.disk.get(key)) is not None:
            yield key, value
