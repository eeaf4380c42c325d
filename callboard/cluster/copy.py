"""A worker's own LMDB copy of a shard, and bringing it level with the log.

Commits to it are not synced, since the log has them. So it is trusted again only if it was closed
in good order, which leaves a seal that names the last record in it.
"""

import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import msgspec
from anyio import to_thread

from callboard.cluster import snapshots
from callboard.cluster.address import logger
from callboard.cluster.log import Base, Log
from callboard.domain.errors import StoreError
from callboard.isolation.disk import read_if_there, write_private
from callboard.store.directory import store_path
from callboard.store.disk import LmdbDisk, Row
from callboard.store.keys import end_of
from callboard.store.lock import DirectoryLock

SEAL: Final = "seal.json"
PAGE_ROWS: Final = 4096

_decode_batch: Final = msgspec.msgpack.Decoder(tuple[dict[bytes, bytes | None], list[bytes]]).decode


class _Seal(msgspec.Struct, frozen=True):
    seq: int
    owner: str
    tail_bytes: int
    erasing: bool


class Copy:
    """`through` is the last record in it. The tail is what the log has beyond its snapshot."""

    def __init__(self, folder: Path, log: Log) -> None:
        self.through = 0
        self.tail_bytes = 0
        self.dropped_at: float | None = None
        self._path = store_path(folder)
        self._log = log
        self._disk: LmdbDisk | None = None
        self._closing = threading.Lock()

    @property
    def disk(self) -> LmdbDisk:
        if self._disk is None:
            raise StoreError(f"The copy of shard {self._log.shard} is closed.")
        return self._disk

    async def catch_up(self, end: int) -> None:
        """Also tells the log where the shard stands."""
        log = self._log
        if (standing := await log.standing(end)) is not None:
            log.base, log.files = standing.base, standing.files
        first = (await log.state()).first_seq
        after = await self._sealed_at(end)
        if not after:
            await to_thread.run_sync(_remove, self._path)
        self._disk = LmdbDisk(self._path, sync=False)
        if not after and log.base != Base():
            async for page in snapshots.download(log, log.base):
                await to_thread.run_sync(self.disk.commit, dict(page), ())
            after = log.base.through
        if 0 < first <= log.base.through:
            self.dropped_at = time.monotonic()
        async for batches in log.batches(after, end):
            await to_thread.run_sync(self._replay, batches)
        self.through = end

    def note(self, size_bytes: int, drops: bool) -> None:
        self.tail_bytes += size_bytes
        if drops and self.dropped_at is None:
            self.dropped_at = time.monotonic()

    def pages(self) -> Iterator[list[Row]]:
        start, more = b"", True
        while more:
            with self._closing:
                rows, more = self.disk.page(start, end_of(b""), False, PAGE_ROWS)
            if rows:
                yield rows
                start = rows[-1][0] + b"\0"

    def close(self, *, seal: bool = False) -> None:
        with self._closing:
            disk, self._disk = self._disk, None
        if disk is not None:
            try:
                if seal:
                    disk.sync()
                    erasing = self.dropped_at is not None
                    mark = _Seal(self._log.last, self._log.owner, self.tail_bytes, erasing)
                    write_private(self._path / SEAL, msgspec.json.encode(mark))
            finally:
                disk.close()

    async def _sealed_at(self, end: int) -> int:
        """The record to go on from, or 0 to start afresh."""
        try:
            seal = msgspec.json.decode(read_if_there(self._path / SEAL), type=_Seal)
        except msgspec.DecodeError:
            return 0
        await to_thread.run_sync(write_private, self._path / SEAL, b"")
        if seal.seq <= self._log.base.through or not (self._path / "data.mdb").exists():
            return 0
        if seal.seq <= end and (await self._log.record(seal.seq)).owner == seal.owner:
            self.note(seal.tail_bytes, seal.erasing)
            return seal.seq
        (aside := self._path.with_name(f"ahead-{self._log.owner}")).mkdir(mode=0o700)
        self._path.rename(store_path(aside))
        logger.error(
            "The copy of shard %d has commits that the stream lacks, so NATS has lost data or was "
            "restored. The shard goes on from the stream. The copy is kept in %s.",
            *(self._log.shard, aside),
        )
        return 0

    def _replay(self, batches: list[bytes]) -> None:
        for batch in batches:
            changes, drops = _decode_batch(batch)
            self.disk.commit(changes, drops)
            self.note(len(batch), bool(drops))


def discard(folder: Path) -> None:
    """Remove a copy that nobody is using. It would keep what is deleted from now on."""
    if store_path(folder).exists():
        lock = DirectoryLock(folder)
        try:
            if lock.try_acquire():
                _remove(store_path(folder))
        finally:
            lock.release()


def _remove(path: Path) -> None:
    if path.exists():
        (path / SEAL).unlink(missing_ok=True)
        shutil.rmtree(path)
