"""The ways into a data directory that maintenance needs."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Final

import lmdb

from callboard.domain.errors import StoreError
from callboard.store.directory import read_only, store_path
from callboard.store.disk import Changes, LmdbDisk, Row
from callboard.store.lock import DirectoryLock
from callboard.store.store import Store, open_stores

_READ_ALL: Final = """
import sys, lmdb
for _ in lmdb.open(sys.argv[1], readonly=True).begin().cursor(): pass
"""


class Frozen:
    """A `Disk` that shows one commit for as long as it is open, whatever is written meanwhile.

    LMDB cannot reuse a page that it pins, so nothing slow may be done while it is open.
    """

    def __init__(self, transaction: "lmdb.Transaction[bytes]") -> None:
        self._transaction = transaction

    def rows(self) -> Iterator[Row]:
        return iter(self._transaction.cursor())

    def get(self, key: bytes) -> bytes | None:
        return self._transaction.get(key)

    def page(self, start: bytes, stop: bytes, reverse: bool, limit: int) -> tuple[list[Row], bool]:
        """One row at a time, since there is no transaction to save."""
        cursor = self._transaction.cursor()
        if reverse:
            found = cursor.prev() if cursor.set_range(stop) else cursor.last()
        else:
            found = cursor.set_range(start)
        return ([cursor.item()], True) if found and start <= cursor.key() < stop else ([], False)

    def commit(self, changes: Changes, drops: Sequence[bytes]) -> None:
        raise StoreError("The store is open for reading only.")

    def close(self) -> None:
        self._transaction.abort()


@contextmanager
def reading(data: Path) -> Iterator[Store]:
    """Works beside a runtime, in this process or another."""
    path = store_path(data).resolve()
    try:
        # LMDB lets a process open a path only once, so a runtime of this one lends its disk.
        for store in list(open_stores):
            disk = store.disk
            if not store.closed and isinstance(disk, LmdbDisk) and disk.path.resolve() == path:
                yield store
                return
        _check_file(data)
        with read_only(data) as store:
            yield store
    except lmdb.Error as error:
        raise StoreError(f"Cannot read the store in {path}: {error}") from error


@contextmanager
def frozen(data: Path) -> Iterator[Frozen]:
    with reading(data) as store:
        assert isinstance(store.disk, LmdbDisk)
        with closing(Frozen(store.disk.env.begin())) as disk:
            yield disk


@contextmanager
def locked(data: Path) -> Iterator[None]:
    """Keep every runtime out. Unlike a runtime, this creates no data directory."""
    _file_of(data)
    lock = DirectoryLock(data)
    try:
        if not lock.try_acquire():
            raise lock.busy()
        _check_file(data)
        yield
    finally:
        lock.release()


def _file_of(data: Path) -> Path:
    if not (file := store_path(data) / "data.mdb").is_file():
        raise StoreError(f"There is no Callboard store in {data}.")
    return file


def _check_file(data: Path) -> None:
    """Reading past the end of a mapped file is SIGBUS, so another process goes first.

    The size alone proves nothing: a whole file can end in free pages that were never written.
    """
    file = _file_of(data)
    with closing(LmdbDisk(file.parent, read_only=True)) as disk:
        size = (disk.env.info()["last_pgno"] + 1) * disk.env.stat()["psize"]
    if file.stat().st_size < size:
        command = [sys.executable, "-P", "-c", _READ_ALL, str(file.parent)]
        if subprocess.run(command, capture_output=True).returncode < 0:
            raise StoreError(f"{file} has been cut short. Restore it from a backup.")
