"""Backing up and compacting. Both write the live rows, one by one, into a new file.

LMDB's own compacting copy takes each live page whole, with whatever a deleted row left in it.
"""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Final

import lmdb
from msgspec import Struct

from callboard.domain.errors import InvalidInput, StoreError
from callboard.store.directory import store_path
from callboard.store.disk import MAP_BYTES, Row
from callboard.store.maintenance.access import frozen

COMMIT_BYTES: Final = 4 * 2**20
READER_WAIT_S: Final = 2.0


class Copied(Struct, frozen=True):
    """The sizes are those of the store's file and of its copy."""

    rows: int
    source_bytes: int
    copy_bytes: int


def backup(data: Path, target: Path) -> Copied:
    """`target` appears only once it is whole and synced."""
    target = target.resolve()
    if target.is_relative_to(data.resolve()):
        raise InvalidInput(f"{target} is inside the data directory. Back up to another place.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InvalidInput(f"{target} exists already. Name a new or an empty directory.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f".{target.name}.partial-", dir=target.parent))
    try:
        store_path(draft).mkdir(mode=0o700)
        copied = _copy(data, store_path(draft) / "data.mdb")
        _sync(store_path(draft), draft)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _sync(target.parent)
    return copied


def compact(data: Path) -> Copied:
    """The caller holds the directory's lock. One rename swaps the new file for the old."""
    folder = store_path(data)
    draft, file = folder / "compacting.mdb", folder / "data.mdb"
    draft.unlink(missing_ok=True)
    try:
        copied = _copy(data, draft)
        old = file.stat()
        if old.st_uid != os.geteuid():  # Run by root, it must leave the store to its owner.
            os.chown(draft, old.st_uid, old.st_gid)
        with _without_readers(folder):
            draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    _sync(folder)
    return copied


def _copy(data: Path, file: Path) -> Copied:
    with frozen(data) as source:
        try:
            count = write_rows(file, source.rows())
        except lmdb.Error as error:
            raise StoreError(
                f"Cannot copy the store to {file.parent} ({error}). Is the disk full? "
                "The store is unchanged."
            ) from error
    return Copied(count, (store_path(data) / "data.mdb").stat().st_size, file.stat().st_size)


def write_rows(file: Path, rows: Iterator[Row]) -> int:
    """Make a synced LMDB file of rows that come in key order. Return how many there were."""
    count, last = 0, []
    options = {"subdir": False, "lock": False, "sync": False, "mode": 0o700}
    with closing(lmdb.open(str(file), map_size=MAP_BYTES, **options)) as env:  # type: ignore[arg-type]
        while part := take_rows(rows):
            with env.begin(write=True) as transaction:
                taken, added = transaction.cursor().putmulti(part, append=True)
            if added != taken:
                raise StoreError("The store is damaged: its keys are out of order.")
            count, last = count + added, part[-1:]
        # LMDB keeps its last two commits, and the lock file says which to read. With every row in
        # both, it does no harm if a reader slips in and keeps the old file's lock file alive.
        with env.begin(write=True) as transaction:
            transaction.cursor().putmulti(last)
        env.sync(True)
    return count


def take_rows(rows: Iterator[Row]) -> list[Row]:
    part, size = [], 0
    for row in rows:
        part.append(row)
        size += len(row[0]) + len(row[1])
        if size > COMMIT_BYTES:
            break
    return part


@contextmanager
def _without_readers(folder: Path) -> Iterator[None]:
    """Each process that has the store open holds a shared lock on this byte."""
    deadline = time.monotonic() + READER_WAIT_S
    with open(folder / "lock.mdb", "r+b") as file:
        while True:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
                break
            except (BlockingIOError, PermissionError):
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Another process is reading {folder}. Compact when it has finished."
                    ) from None
                time.sleep(0.02)
        yield


def _sync(*folders: Path) -> None:
    for folder in folders:
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
