"""pykka: a thread for each actor, and unbounded mailboxes. It has no supervision to restart one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pykka import ActorRegistry, ThreadingActor


class Counter(ThreadingActor):
    count = 0

    def on_receive(self, amount: int) -> int:
        self.count += amount
        return self.count


class Kernel:
    """The calls block the event loop, on which nothing else runs."""

    async def spawns(self, times: int) -> int:
        counters = [Counter.start() for _ in range(times)]
        return sum(counter.ask(1) for counter in counters)

    async def tells(self, times: int) -> int:
        counter = Counter.start()
        for _ in range(times):
            counter.tell(1)
        return counter.ask(0)

    async def asks(self, times: int) -> int:
        counter = Counter.start()
        for _ in range(times):
            count = counter.ask(1)
        return count


@asynccontextmanager
async def open_kernel() -> AsyncIterator[Kernel]:
    try:
        yield Kernel()
    finally:
        ActorRegistry.stop_all()
