"""Sorted bytes on a disk. Everything above this file also runs on a simulated one."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, Protocol

import lmdb

from callboard.domain.errors import StoreError

# LMDB cannot grow its map under open readers. The map is address space, not memory or disk.
MAP_BYTES: Final = 2**40
PAGE_BYTES: Final = 2**20
READERS: Final = 1024
LOCK_FILE_BYTES: Final = (READERS + 2) * 64
COMMITS_BETWEEN_SWEEPS: Final = 256
GROWTH_BYTES: Final = 2**18

Changes = Mapping[bytes, bytes | None]
Row = tuple[bytes, bytes]


class Disk(Protocol):
    """Each call is a transaction of its own, so none can span an `await`."""

    def get(self, key: bytes) -> bytes | None: ...

    def page(self, start: bytes, stop: bytes, reverse: bool, limit: int) -> tuple[list[Row], bool]:
        """Some rows with `start <= key < stop`, from one end, and whether there may be more."""

    def commit(self, changes: Changes, drops: Sequence[bytes]) -> None:
        """Put and delete (None) keys, then delete whole prefixes: all or nothing, and synced."""

    def close(self) -> None: ...


class LmdbDisk:
    def __init__(self, path: Path, *, read_only: bool = False, sync: bool = True) -> None:
        self.path = path
        self._syncs = sync
        self._commits = 0
        self._file_bytes = 0
        try:
            if not read_only:
                path.mkdir(mode=0o700, exist_ok=True)
            if os.access(path, os.W_OK):
                # LMDB would map a sparse lock file, and on a full disk its first write is SIGBUS.
                _fill(path / "lock.mdb", LOCK_FILE_BYTES, os.O_CREAT)
            self.env = lmdb.open(
                str(path),
                map_size=MAP_BYTES,
                readonly=read_only,
                create=False,
                mode=0o700,
                max_readers=READERS,
                readahead=False,
                sync=sync,
            )
            # A reader that was killed keeps its slot, and pins old pages, until someone sweeps.
            self.env.reader_check()
            self._page_bytes = self.env.stat()["psize"]
        except (lmdb.Error, OSError) as error:
            raise StoreError(f"Cannot open the store in {path}: {error}") from error

    def get(self, key: bytes) -> bytes | None:
        with self.env.begin() as transaction:
            return transaction.get(key)

    def page(self, start: bytes, stop: bytes, reverse: bool, limit: int) -> tuple[list[Row], bool]:
        rows: list[Row] = []
        size = 0
        with self.env.begin() as transaction:
            cursor = transaction.cursor()
            if reverse:
                found = cursor.prev() if cursor.set_range(stop) else cursor.last()
            else:
                found = cursor.set_range(start)
            step = cursor.prev if reverse else cursor.next
            while found and start <= (key := cursor.key()) < stop:
                if len(rows) == limit or size > PAGE_BYTES:
                    return rows, True
                value = cursor.value()
                size += len(value)
                rows.append((key, value))
                found = step()
        return rows, False

    def commit(self, changes: Changes, drops: Sequence[bytes]) -> None:
        self._commits += 1
        try:
            if not self._commits % COMMITS_BETWEEN_SWEEPS:
                self.env.reader_check()
            with self.env.begin(write=True) as transaction:
                cursor = transaction.cursor()
                cursor.putmulti(row for row in changes.items() if row[1] is not None)  # type: ignore[misc]
                for key in [key for key, value in changes.items() if value is None]:
                    transaction.delete(key)
                for prefix in drops:
                    while cursor.set_range(prefix) and cursor.key().startswith(prefix):
                        cursor.delete()
        except lmdb.Error as error:
            raise StoreError(
                f"Cannot write to the store in {self.path} ({error}). Is the disk full? "
                "All that was acknowledged before is safe."
            ) from error
        if self._syncs:
            self._grow_ahead()

    def _grow_ahead(self) -> None:
        """A sync that lengthens the file also waits for the file system's journal. Few should."""
        # Held, since its keys are interned. Interning them anew at each commit has Python rebuild
        # its table of such strings, and each thread's allocator keeps the last 2 MB that it made.
        self._info = self.env.info()
        used_bytes = (self._info["last_pgno"] + 1) * self._page_bytes
        if used_bytes >= self._file_bytes:
            self._file_bytes = used_bytes + GROWTH_BYTES
            with suppress(OSError):  # A full disk fails the commit that needs the room.
                _fill(self.path / "data.mdb", self._file_bytes)

    def sync(self) -> None:
        """For a copy that was opened with `sync` off, because its commits are safe elsewhere."""
        self.env.sync(True)

    def close(self) -> None:
        self.env.close()


def _fill(path: Path, size: int, flags: int = 0) -> None:
    """Lengthen the file to `size` with zeros that take real room."""
    if (missing := size - (path.stat().st_size if path.exists() else 0)) > 0:
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | flags, 0o600), "ab") as file:
            file.write(bytes(missing))
