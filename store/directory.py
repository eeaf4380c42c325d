"""Opening the store in a data directory."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from callboard.domain.errors import StoreError
from callboard.store.disk import LmdbDisk
from callboard.store.store import Store


def store_path(data: Path) -> Path:
    return data / "store"


@contextmanager
def read_only(data: Path) -> Iterator[Store]:
    """Works beside a runtime in another process."""
    if not (store_path(data) / "data.mdb").is_file():
        raise StoreError(f"There is no Callboard store in {data}.")
    disk = LmdbDisk(store_path(data), read_only=True)
    with closing(disk), closing(Store(disk)) as store:
        yield store
