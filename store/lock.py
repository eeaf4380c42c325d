"""One runtime owns a data directory."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Final
from weakref import WeakSet

import anyio

from callboard.domain.errors import StoreError

POLL_S: Final = 0.05


class DirectoryLock:
    """An advisory lock that the OS drops when its process dies, however it dies."""

    def __init__(self, data: Path) -> None:
        self._data = data
        try:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not any(data.iterdir()):
                data.chmod(0o700)
            self._file = os.open(data / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StoreError(f"Cannot use {data} as the data directory: {error}.") from error
        self.open = True
        _locks.add(self)

    async def acquire(self, wait_s: float) -> None:
        deadline = anyio.current_time() + wait_s
        while not self.try_acquire():
            if anyio.current_time() >= deadline:
                raise self.busy()
            await anyio.sleep(POLL_S)

    def try_acquire(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        # For the message below only. A full disk must not keep the store from opening.
        with suppress(OSError):
            os.pwrite(self._file, b"%-20d" % os.getpid(), 0)
        return True

    def busy(self) -> StoreError:
        pid = os.pread(self._file, 20, 0).decode(errors="replace").strip()
        return StoreError(
            f"Another runtime (process {pid}) is using {self._data}. Wait for it to close, "
            "or use another data directory."
        )

    def release(self) -> None:
        if self.open:
            self.open = False
            os.close(self._file)


_locks: WeakSet[DirectoryLock] = WeakSet()


def _release_in_child() -> None:
    # A forked child shares the lock, and would hold it after its parent has died.
    for lock in list(_locks):
        lock.release()


os.register_at_fork(after_in_child=_release_in_child)
