"""Callboard's actors, each under a supervisor and with the default bound on its mailbox."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

from callboard.supervision import Actor, Child, Ref, Supervision, System, log_crash

# Half of the default bound, so that `tell` always finds room.
TELLS_BETWEEN_ASKS = 5_000


class PlannedCrash(Exception):
    pass


class Counter(Actor[int]):
    count = 0

    def receive(self, amount: int) -> int:
        self.count += amount
        return self.count


class AsyncCounter(Counter):
    async def receive(self, amount: int) -> int:
        return super().receive(amount)


class Crasher(Actor[bool]):
    def receive(self, crash: bool) -> int:
        if crash:
            raise PlannedCrash
        return self.restarts


class Root(Actor[Child]):
    # A window too short to fill, so that it never gives up on the crasher.
    supervision = Supervision("dynamic", max_restarts=1_000, within_s=0.001)

    def receive(self, child: Child) -> Ref:
        return self.spawn(child)


class Kernel:
    def __init__(self, root: Ref[Child]) -> None:
        self._root = root
        self._names = count()

    async def spawns(self, times: int) -> int:
        counters = [await self._spawn(Counter) for _ in range(times)]
        return sum([await counter.ask(1) for counter in counters])

    async def tells(self, times: int) -> int:
        counter = await self._spawn(Counter)
        for sent in range(0, times, TELLS_BETWEEN_ASKS):
            for _ in range(min(TELLS_BETWEEN_ASKS, times - sent)):
                counter.tell(1)
            total = await counter.ask(0)
        return total

    async def asks(self, times: int, kind: type[Counter] = Counter) -> int:
        counter = await self._spawn(kind)
        for _ in range(times):
            total = await counter.ask(1)
        return total

    async def asks_to_async_handler(self, times: int) -> int:
        return await self.asks(times, AsyncCounter)

    async def restarts(self, times: int) -> int:
        crasher = await self._spawn(Crasher)
        for _ in range(times):
            crasher.tell(True)
            restarts = await crasher.ask(False)
        return restarts

    async def _spawn(self, kind: type[Actor]) -> Ref:
        return await self._root.ask(Child(str(next(self._names)), kind))


def _log_unplanned(path: str, error: BaseException) -> None:
    if not isinstance(error, PlannedCrash):
        log_crash(path, error)


@asynccontextmanager
async def open_kernel() -> AsyncIterator[Kernel]:
    async with System(on_crash=_log_unplanned).running(Child("root", Root)) as root:
        yield Kernel(root)
