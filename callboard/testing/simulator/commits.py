"""The way from the event loop to the writer's thread, where commits are delayed and failed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import pykka

from callboard.domain.errors import StoreError
from callboard.supervision import Executor, Hosted, Promise
from callboard.testing.faults import CommitFault, Injected
from callboard.testing.observations import Committed

if TYPE_CHECKING:
    from callboard.testing.simulator.process import Process

T = TypeVar("T")


@dataclass(slots=True)
class Commit:
    """What will become of one commit. With `early`, it can be read before it is confirmed."""

    delay_s: float
    early: bool
    lands: bool = True
    error: str | None = None
    fatal: bool = False


class FaultyExecutor:
    def __init__(self, inner: Executor, process: "Process") -> None:
        self._inner = inner
        self._process = process

    def host(self, actor_class: type[pykka.ThreadingActor], *args: Any) -> Hosted:
        hosted = self._inner.host(actor_class, *args)
        writes = any(each is self._process.open_disk for each in args)
        return _Writer(hosted, self._process) if writes else hosted

    async def run(self, function: Callable[[], T], pool: str) -> T:
        await self._process.gate()
        return await self._inner.run(function, pool)

    def close(self) -> None:
        self._inner.close()


class _Writer:
    """Every commit passes through here, and none does once the process is dead."""

    def __init__(self, thread: Hosted, process: "Process") -> None:
        self.started, self.ended = thread.started, thread.ended
        self._thread = thread
        self._process = process

    def ask(self, message: Any) -> Promise[Any]:
        process = self._process
        reply = process.commit = Promise()
        if process.dead:
            return reply
        commit = self._plan()

        def confirm(landed: Promise[Any]) -> None:
            if commit.fatal:
                process.kill()
            elif commit.error is not None:
                error = StoreError(f"Cannot write to the store ({commit.error}).")
                error.__cause__ = Injected(commit.error)
                reply.reject(error)
            elif not process.dead:
                reply.adopt(landed)
                process.observe(Committed(len(message.changes)))

        early = self._land(message, commit) if commit.early else None

        def finish() -> None:
            (early or self._land(message, commit)).on_settled(confirm)

        if commit.delay_s:
            process.actors.call_later(commit.delay_s, finish)
        else:
            process.actors.defer(finish)
        return reply

    def stop(self) -> None:
        self._process.commit.on_settled(lambda _: self._thread.stop())

    def _plan(self) -> Commit:
        world = self._process.world
        commit = Commit(world.latency(0.004), world.timing.random() < 0.5)
        if fault := world.injector.chance(CommitFault):
            fault.strike(commit, world)
        if world.elapsed() < world.full_until:
            commit.lands, commit.error = False, "No space left on device"
        return commit

    def _land(self, message: object, commit: Commit) -> Promise[Any]:
        if self._process.dead or not commit.lands:
            return Promise.resolved(None)
        self._process.landing = self._thread.ask(message)
        return self._process.landing
