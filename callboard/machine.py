"""All that a runtime takes from the world. A simulation or a fault injector replaces it."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

from callboard.store.directory import store_path
from callboard.store.disk import Disk, LmdbDisk
from callboard.store.lock import DirectoryLock
from callboard.supervision import System


class Machine:
    # Where the store can move without its files, this changes each time that it has.
    files_mark: str | None = None

    def system(self, on_crash: Callable[[str, BaseException], None]) -> System:
        """The clock, randomness and threads, and the way to every actor's mail."""
        return System(on_crash=on_crash)

    @asynccontextmanager
    async def disk(self, data: Path, wait_s: float) -> AsyncIterator[Disk]:
        """The data directory's store, for this runtime alone."""
        lock = DirectoryLock(data)
        try:
            await lock.acquire(wait_s)
            with closing(LmdbDisk(store_path(data))) as disk:
                yield disk
        finally:
            lock.release()
