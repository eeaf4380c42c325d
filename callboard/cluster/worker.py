"""A process that holds shards. Each is a message in a work queue, which it keeps in progress."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Final, Self

import anyio
import msgspec
from anyio import to_thread
from nats.aio.msg import Msg

from callboard.cluster import copy
from callboard.cluster.address import OUTAGE, Address, logger
from callboard.cluster.desk import Room
from callboard.cluster.layout import CONSUMER, NO_STREAM, Cluster
from callboard.cluster.log import Deposed
from callboard.cluster.shard import Duties, Shard, folder_of
from callboard.domain.errors import CallboardError
from callboard.domain.limits import check_range
from callboard.remote.errors import Unreachable
from callboard.runtime import Runtime
from callboard.server.capacity import ServerLimits
from callboard.store.lock import DirectoryLock

PULL_S: Final = 0.3
HOLDER_TIMEOUT_S: Final = 0.5
KEEP_COPIES_S: Final = 60.0
MISSING_CHECKS: Final = 5


class Worker:
    """Workers tell each other how many shards they hold. Only the spread depends on that."""

    def __init__(self, cluster: Cluster, duties: Duties) -> None:
        self.cluster = cluster
        self._duties = duties
        self._id = secrets.token_hex(8)
        self._beat_s = min(cluster.plan.lease_s / 8, 1)
        self._held: dict[int, tuple[Shard, Msg]] = {}
        self._tenures: set[asyncio.Task[None]] = set()
        self._loads: dict[str, tuple[int, float]] = {}
        self._taking_from = time.monotonic() + self._beat_s
        self._shedding_from = 0.0

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        url: str,
        data: str | os.PathLike[str],
        *,
        files: str | os.PathLike[str] | None = None,
        shards: int | None = None,
        replicas: int | None = None,
        lease_s: float | None = None,
        erase_after_s: float = 60,
        server_limits: ServerLimits | None = None,
        on_open: Callable[[Runtime], Awaitable[None]] | None = None,
        **options: Any,
    ) -> AsyncIterator[Self]:
        """Hold shards, on asyncio, until the block ends, and then hand them on in good order.

        `options` go to each shard's `Runtime.open`, and `on_open` gets each such runtime. `shards`,
        `replicas` and `lease_s` are fixed by whoever makes the cluster.
        """
        check_range("erase_after_s", erase_after_s, 0, 3600)
        address, room = Address(url), Room(server_limits or ServerLimits())
        for name in ("agents", "tools", "models", "pipelines", "budget_policies"):
            options[name] = list(options.get(name, ()))  # Each shard reads them again.
        async with _own_folder(_path(data)) as folder, address.connected() as nats:
            duties = Duties(folder, _path(files or data), options, on_open, erase_after_s, room)
            wanted = {"shards": shards, "replicas": replicas, "lease_s": lease_s}
            worker = cls(await Cluster.found(nats, address.name, **wanted), duties)
            await nats.subscribe(worker.cluster.subject("load", "*"), cb=worker._hear_load)
            beating, *others = map(
                asyncio.create_task,
                (worker._beat(), worker._take(), worker._tidy(), worker._watch()),
            )
            try:
                with anyio.CancelScope() as block:
                    for task in (beating, *others):  # None ends by itself unless it has failed.
                        task.add_done_callback(lambda _: block.cancel())
                    yield worker
                for task in (beating, *others):
                    if task.done():
                        task.result()
            finally:
                with anyio.CancelScope(shield=True):
                    for task in others:
                        task.cancel()
                    await worker._drain()
                    beating.cancel()
                    await asyncio.wait([beating, *others])

    @property
    def shards(self) -> list[int]:
        """Those that it is serving now."""
        return sorted(number for number, (shard, _) in self._held.items() if shard.serving)

    async def _take(self) -> None:
        cluster = self.cluster
        queue = await cluster.js.pull_subscribe_bind(CONSUMER, cluster.leases)
        while True:
            if cluster.nats.is_closed:  # It reconnects unless NATS has turned it away.
                raise Unreachable(f"NATS has closed the connection: {cluster.nats.last_error}")
            if time.monotonic() < self._taking_from or self._load > self._lightest:
                await asyncio.sleep(0.05)
                continue
            try:
                (lease,) = await queue.fetch(1, PULL_S)
            except OUTAGE:
                await asyncio.sleep(0.02)
                continue
            number = int(lease.subject.rpartition(".")[2])
            if number in self._held:
                self._held[number] = self._held[number][0], lease
                continue
            shard = Shard(cluster, number, self._duties)
            self._held[number] = shard, lease
            self._tenures.add(task := asyncio.create_task(self._hold(number, shard)))
            task.add_done_callback(self._tenures.discard)
            await self._tell_load()

    async def _hold(self, number: int, shard: Shard) -> None:
        """Whatever goes wrong here is this shard's alone."""
        delay_s: float | None = 0
        try:
            if await self._held_elsewhere(number):
                delay_s = None
            elif not shard.leaving.is_set():
                await self._run(number, shard)
                logger.info("Shard %d is handed on.", number)
        except Exception as error:  # noqa: BLE001
            cause = shard.log.failure or error
            logger.warning("%s", cause, exc_info=not isinstance(cause, CallboardError))
            if isinstance(cause, Deposed):
                delay_s = None  # The lease is its successor's.
            else:
                delay_s = self.cluster.plan.lease_s / 4
                self._taking_from = time.monotonic() + 2 * delay_s  # Let another have a go.
        finally:
            _, lease = self._held.pop(number)
            self._shedding_from = time.monotonic() + 3 * self._beat_s
        if delay_s is not None:
            with suppress(*OUTAGE):
                await lease.nak(delay_s or None)

    async def _held_elsewhere(self, number: int) -> bool:
        """After an election JetStream hands on leases whose holders are well. Leave those be."""
        subject = self.cluster.subject("held", number)
        with suppress(*OUTAGE):
            await self.cluster.nats.request(subject, b"", HOLDER_TIMEOUT_S)
            return True
        return False

    async def _run(self, number: int, shard: Shard) -> None:
        async def say_if_held(message: Msg) -> None:
            if shard.log.last and shard.log.failure is None:
                await message.respond(b"")

        subject = self.cluster.subject("held", number)
        subscription = await self.cluster.nats.subscribe(subject, cb=say_if_held)
        try:
            await shard.run()
        finally:
            with suppress(*OUTAGE):
                await subscription.unsubscribe()

    async def _beat(self) -> None:
        while True:
            for shard, lease in list(self._held.values()):
                if shard.log.failure is None:
                    with suppress(*OUTAGE):
                        await lease.in_progress()
            await self._tell_load()
            shards = [shard for shard, _ in self._held.values()]
            settled = all(shard.serving for shard in shards)
            if (
                settled
                and self._load > self._lightest + 1
                and time.monotonic() > self._shedding_from
            ):
                shards[-1].leaving.set()
            await asyncio.sleep(self._beat_s)

    @property
    def _load(self) -> int:
        return len(self._held)

    @property
    def _lightest(self) -> float:
        """The least that another worker has lately said it holds."""
        oldest = time.monotonic() - 3 * self._beat_s
        self._loads = {key: each for key, each in self._loads.items() if each[1] > oldest}
        return min((load for load, _ in self._loads.values()), default=float("inf"))

    async def _tell_load(self) -> None:
        """One that would take no shard says so, or the others would wait for it to."""
        taking = time.monotonic() + self._beat_s >= self._taking_from
        load = msgspec.json.encode(self._load if taking else None)
        with suppress(*OUTAGE):
            await self.cluster.nats.publish(self.cluster.subject("load", self._id), load)

    async def _hear_load(self, message: Msg) -> None:
        if (sender := message.subject.rpartition(".")[2]) != self._id:
            self._loads.pop(sender, None)
            if message.data.isdigit():
                self._loads[sender] = int(message.data), time.monotonic()

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(KEEP_COPIES_S)
            for number in range(self.cluster.plan.shards):
                if number not in self._held:
                    folder = folder_of(self._duties.data, self.cluster, number)
                    try:
                        await to_thread.run_sync(copy.discard, folder)
                    except (OSError, CallboardError) as error:
                        logger.warning("Cannot remove the old copy in %s: %s", folder, error)

    async def _watch(self) -> None:
        """End the worker if NATS has lost the cluster. During an election it may say so wrongly."""
        cluster, missing = self.cluster, 0
        while missing < MISSING_CHECKS:
            await asyncio.sleep(cluster.plan.lease_s)
            try:
                await cluster.js.stream_info(cluster.leases)
                missing = 0
            except OUTAGE as error:
                missing += getattr(error, "err_code", None) == NO_STREAM
        raise Unreachable(
            f"NATS no longer has the streams of {cluster.name}. Restore its store. "
            f"This worker's copies of its shards are in {self._duties.data}."
        )

    async def _drain(self) -> None:
        self._taking_from = float("inf")
        await self._tell_load()
        for shard, _ in self._held.values():
            shard.leaving.set()
        if self._tenures:
            await asyncio.wait(self._tenures)


@asynccontextmanager
async def _own_folder(data: Path) -> AsyncIterator[Path]:
    """Workers that shared their copies could not take over from one that is frozen."""
    for number in count(1):
        folder = data if number == 1 else data / f"worker-{number}"
        lock = DirectoryLock(folder)
        try:
            if lock.try_acquire():
                yield folder
                return
        finally:
            lock.release()


def _path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
