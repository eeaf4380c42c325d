"""One tenure of one shard: fence the last owner, catch up, and be an ordinary runtime."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread
from msgspec import Struct

from callboard.cluster.address import logger
from callboard.cluster.copy import Copy
from callboard.cluster.desk import Desk, Room
from callboard.cluster.layout import Cluster
from callboard.cluster.log import Log
from callboard.cluster.replica import Replica
from callboard.domain.errors import StoreError
from callboard.isolation.disk import read_if_there, write_private
from callboard.machine import Machine
from callboard.runtime import Runtime
from callboard.store.disk import Disk
from callboard.store.lock import DirectoryLock
from callboard.supervision import System


class Duties(Struct, frozen=True):
    """What a worker does with each of its shards. `options` are those of `Runtime.open`."""

    data: Path
    files: Path
    options: Mapping[str, Any]
    on_open: Callable[[Runtime], Awaitable[None]] | None
    erase_after_s: float
    room: Room


def folder_of(root: Path, cluster: Cluster, shard: int) -> Path:
    """With the cluster's id in its path, no other cluster's copy is ever used or removed."""
    return root / f"{cluster.name}-{cluster.plan.id}" / f"shard-{shard}"


class Shard(Machine):
    def __init__(self, cluster: Cluster, number: int, duties: Duties) -> None:
        self.log = Log(cluster, number)
        self.leaving = asyncio.Event()
        self.serving = False
        self._duties = duties
        self._folder = folder_of(duties.data, cluster, number)
        self._desk: Desk | None = None

    async def run(self) -> None:
        """Until `leaving` is set. Raises `StoreError` if the shard is lost."""
        log, duties = self.log, self._duties

        class ShardRuntime(Runtime):
            async def _wind_down(self) -> None:
                if log.failure is None:  # Else its runs are the next owner's, so they end at once.
                    await super()._wind_down()

        files = folder_of(duties.files, log.cluster, log.shard)
        async with ShardRuntime.open(files, machine=self, **duties.options) as runtime:
            system = runtime._stage.system
            system.ended.on_settled(lambda _: self._tree_ended())
            if duties.on_open is not None:
                await duties.on_open(runtime)
            self._desk = Desk(runtime, log, duties.room)
            async with self._desk.open():
                self.serving = True
                logger.info("Shard %d is here.", log.shard)
                await self.leaving.wait()
                self.serving = False
        if log.failure is not None:
            raise log.failure

    def system(self, on_crash: Callable[[str, BaseException], None]) -> System:
        def crashed(path: str, error: BaseException) -> None:
            if self.log.failure is None:  # Else the worker tells of the cause, once.
                on_crash(path, error)

        return super().system(crashed)

    @asynccontextmanager
    async def disk(self, data: Path, wait_s: float) -> AsyncIterator[Disk]:
        lock, log = DirectoryLock(self._folder), self.log
        copy, replica = Copy(self._folder, log), None
        try:
            await lock.acquire(1)
            await log.fence()
            await copy.catch_up(log.last)
            await to_thread.run_sync(self._mark_files, data)
            await log.confirm()
            replica = Replica(log, copy)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(replica.keep_short, self._duties.erase_after_s)
                tasks.start_soon(self._watch)
                tasks.start_soon(self._leave_if_lost)
                yield replica
                tasks.cancel_scope.cancel()
        except BaseException as error:
            log.fail(StoreError(f"Shard {log.shard} has stopped: {error!r}"))
            raise
        finally:
            try:
                with anyio.CancelScope(shield=True):
                    await to_thread.run_sync(replica.close if replica else copy.close)
            finally:
                lock.release()

    def _mark_files(self, files: Path) -> None:
        """The files are as the runs left them only if the last commit was made beside them."""
        mark = files / "files-mark"
        if not self.log.files or read_if_there(mark) != self.log.files.encode():
            self.log.files = secrets.token_hex(6)
            files.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(mark, self.log.files.encode())
        self.files_mark = self.log.files

    async def _watch(self) -> None:
        while self.log.failure is None:
            await asyncio.sleep(self.log.cluster.plan.lease_s / 4)
            try:
                await self.log.confirm()
            except StoreError as error:
                self.log.fail(error)
            if self._desk is not None:
                self._desk.sweep()

    async def _leave_if_lost(self) -> None:
        await self.log.failed.wait()
        self.leaving.set()

    def _tree_ended(self) -> None:
        if not self.leaving.is_set():
            self.log.fail(StoreError(f"The runtime of shard {self.log.shard} has stopped."))
