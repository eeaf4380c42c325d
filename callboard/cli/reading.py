"""Reading a data directory, beside its runtime or without one."""

import re
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path

from callboard.domain.errors import InvalidInput, NotFound
from callboard.store.catalog import Catalog
from callboard.store.directory import read_only, store_path
from callboard.store.shelf import Shelf
from callboard.store.store import Store


def require_store(data: Path) -> None:
    if not store_path(data).exists():
        raise NotFound(
            f"Nothing has run in {data}. Start with `callboard run`, or name another --data."
        )


def reading(data: Path) -> AbstractContextManager[Store]:
    require_store(data)
    return read_only(data)


def find_run(catalog: Catalog, start: str | None) -> tuple[Shelf, str]:
    """The one run whose id begins with `start`. With None, the newest."""
    digits = (start or "").strip().lower()
    if start is not None and not re.fullmatch(r"[0-9a-f]{1,32}", digits):
        raise InvalidInput(f"{start!r:.60} is not a run's id. `callboard runs` lists them.")
    low, high = bytes.fromhex(digits.ljust(32, "0")), bytes.fromhex(digits.ljust(32, "f"))
    rows = catalog.store.scan(catalog.keys.runs, start=low, stop=high + b"\0", reverse=True)
    found = [key[-16:].hex() for key, _ in islice(rows, 2 if digits else 1)]
    if not found:
        raise NotFound(
            f"Workspace {catalog.name!r} has no run {digits or 'yet'}. `callboard runs` lists them."
        )
    if len(found) > 1:
        raise InvalidInput(f"Both {' and '.join(found)} begin with {digits}. Give more digits.")
    return catalog.shelf_of_run(found[0]), found[0]
