"""The disk of a shard's runtime: each commit goes to the log, and only then to the local copy."""

import asyncio
import time
from collections.abc import Sequence
from typing import Final

import msgspec

from callboard.cluster.address import logger
from callboard.cluster.copy import Copy
from callboard.cluster.log import Log
from callboard.cluster.snapshots import Snapshot
from callboard.domain.errors import StoreError
from callboard.store.disk import Changes, Row

TAIL_RECORDS: Final = 10_000
TAIL_BYTES: Final = 64 * 2**20
OLDEST_SNAPSHOT_S: Final = 3600
REST_PER_SNAPSHOT_S: Final = 9  # So uploads take at most a tenth of the time.
LOOK_EVERY_S: Final = 0.25


class Replica:
    def __init__(self, log: Log, copy: Copy) -> None:
        self._log = log
        self._copy = copy
        self._loop = asyncio.get_running_loop()
        self._broken: StoreError | None = None

    def get(self, key: bytes) -> bytes | None:
        return self._copy.disk.get(key)

    def page(self, start: bytes, stop: bytes, reverse: bool, limit: int) -> tuple[list[Row], bool]:
        return self._copy.disk.page(start, stop, reverse, limit)

    def commit(self, changes: Changes, drops: Sequence[bytes]) -> None:
        """On the writer's thread."""
        if failure := self._broken or self._log.failure:
            raise StoreError(str(failure))
        batch = msgspec.msgpack.encode((changes, drops))
        try:
            appending = self._log.append("batch", batch)
            seq = asyncio.run_coroutine_threadsafe(appending, self._loop).result()
            self._copy.disk.commit(changes, drops)
        except BaseException as error:
            # The copy may now lack a batch that the log has, so nothing may be built on it.
            self._broken = error if isinstance(error, StoreError) else StoreError(repr(error))
            self._loop.call_soon_threadsafe(self._log.fail, self._broken)
            raise
        self._copy.through = seq
        self._copy.note(len(batch), bool(drops))

    def close(self) -> None:
        self._copy.close(seal=self._broken is None and self._log.failure is None)

    async def keep_short(self, erase_after_s: float) -> None:
        """Take snapshots, which keep a takeover quick, and take deleted content out of NATS."""
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            copy, base, now = self._copy, self._log.base, time.monotonic()
            if (
                copy.through - base.through > TAIL_RECORDS
                or copy.tail_bytes > max(TAIL_BYTES, base.size_bytes // 4)
                or (copy.dropped_at is not None and now - copy.dropped_at >= erase_after_s)
                or (copy.tail_bytes and time.time() - base.made_at > OLDEST_SNAPSHOT_S)
            ):
                try:
                    upload_s = await self.snapshot()
                except StoreError as error:
                    logger.warning(
                        "Shard %d will try its snapshot again: %s", self._log.shard, error
                    )
                    await asyncio.sleep(5)
                else:
                    await asyncio.sleep(upload_s * REST_PER_SNAPSHOT_S)

    async def snapshot(self) -> float:
        """Return how many seconds the upload took."""
        copy, began = self._copy, time.monotonic()
        # Cleared before `through` is read, so a deletion that it misses asks for another.
        dropped_at, size_bytes = copy.dropped_at, copy.tail_bytes
        copy.dropped_at, copy.tail_bytes = None, 0
        try:
            snapshot = Snapshot(self._log, copy.through)
            await snapshot.upload(copy.pages())
            upload_s = time.monotonic() - began
            await snapshot.adopt()
        except BaseException:
            copy.dropped_at = dropped_at or copy.dropped_at
            copy.tail_bytes += size_bytes
            raise
        return upload_s
