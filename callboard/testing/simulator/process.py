"""One life of the process that holds the runtime, from its open to its close or its death."""

import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from callboard.domain.errors import RuntimeClosed, StoreError
from callboard.machine import Machine
from callboard.runtime import Runtime
from callboard.store.disk import Disk
from callboard.supervision import InlineExecutor, Promise, Ref, Source, System
from callboard.testing.faults import Crash, Injected
from callboard.testing.observations import Closed, Closing, Crashed, Died, Observation, Opened
from callboard.testing.simulator.commits import FaultyExecutor

if TYPE_CHECKING:
    from callboard.testing.simulator.world import World


class _Poison:
    """A message that crashes whoever gets it."""


class _WallClock(Source):
    def __init__(self, world: "World") -> None:
        super().__init__(world.timing.getrandbits(64))
        self._world = world

    def now(self) -> float:
        return self._world.epoch + self._world.elapsed()


class Process(Machine):
    """Once it is `dead`, it commits nothing, starts no tool or model call, and is not observed.

    Its tasks are then unwound, and the next process starts only when they are gone.
    """

    actors: System

    def __init__(self, world: "World") -> None:
        self.world = world
        self.dead = False
        self.down_s = 0.05
        self.runtime: Runtime | None = None
        self.open_disk: Disk | None = None
        self.landing: Promise[Any] = Promise.resolved(None)
        self.commit: Promise[Any] = Promise.resolved(None)
        self.calls: dict[anyio.CancelScope, None] = {}
        self._ending = anyio.Event()
        self._root: Any = None
        self._kinds: dict[Ref[Any], str] = {}

    async def live(self) -> None:
        world = self.world
        world.record(Opened())
        try:
            async with Runtime.open(world.data, machine=self, **world.options(self)) as runtime:
                self.actors.ended.on_settled(lambda _: self._ending.set())
                if not (self.dead or self._ending.is_set()):
                    self.runtime = runtime
                    world.opened()
                elif not (self.dead or self.actors.ended.settled):
                    # A close that was wanted during the open can only be asked for now.
                    world.record(Closing(world.limits.shutdown_grace_s))
                await self._ending.wait()
        except Exception as error:
            if not (self.dead or _injected(error) or _injected(self._root and self._root.reason)):
                raise
            self.kill(why=f"the runtime failed: {error}")
        finally:
            self.runtime = None
        if self.dead:
            return
        if (error_seen := self.actors.ended.error) is None:
            world.record(Closed())
        else:
            world.record(Died(f"the runtime gave up: {error_seen}"))

    def close(self) -> None:
        if self.runtime is not None and not self._ending.is_set():
            self.world.record(Closing(self.world.limits.shutdown_grace_s))
        self.runtime = None
        self._ending.set()

    def kill(self, down_s: float = 0.05, why: str = "killed") -> None:
        if self.dead:
            return
        self.dead, self.runtime, self.down_s = True, None, down_s
        self.world.record(Died(why))
        for scope in self.calls:
            scope.cancel()
        if hasattr(self, "actors"):
            # An error in the pump ends the tree at once, and runs none of its hooks.
            self.actors.defer(_die)

    def find(self, kind: str | None) -> list[Ref[Any]]:
        """The live actors of a class, or all of them, except the root."""
        below = _below(None if self.dead else self._root)
        return [ref for ref in below if kind in (None, ref.snapshot().kind)]

    def crash(self, actor: Ref[Any]) -> None:
        actor.tell(_Poison())

    def observe(self, observation: Observation) -> None:
        if not self.dead:
            self.world.observe(observation)

    async def gate(self) -> None:
        """Nothing of a dead process gets past this."""
        if self.dead:
            await anyio.sleep_forever()

    # The machine

    def system(self, on_crash: Callable[[str, BaseException], None]) -> System:
        system = self.actors = System(
            source=_WallClock(self.world),
            executor=None if self.world.disk is None else InlineExecutor(),
            intercept=self._intercept,
            on_crash=self._crashed,
        )
        system.executor = FaultyExecutor(system.executor, self)
        if self.dead:
            system.defer(_die)
        return system

    @asynccontextmanager
    async def disk(self, data: Path, wait_s: float) -> AsyncIterator[Disk]:
        async with AsyncExitStack() as stack:
            if self.world.disk is None:
                disk = await stack.enter_async_context(super().disk(data, wait_s))
            else:
                disk = self.world.disk
            self.open_disk = disk
            try:
                yield disk
            finally:
                # A real thread cannot be killed, so its commit is one of those that land.
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await self.landing

    def _intercept(self, ref: Any, message: object) -> None:
        if self.dead:
            return
        if type(message) is _Poison:
            raise Injected(f"{ref.snapshot().kind} crashed on purpose.")
        kind = self._kinds.get(ref)
        if kind is None:
            kind = self._kinds[ref] = ref.snapshot().kind
            self._root = self._root or _root_of(ref)
        if self.world.injector.chance(Crash, actor=kind, on=type(message).__name__):
            raise Injected(f"{kind} crashed on purpose.")

    def _crashed(self, path: str, error: BaseException) -> None:
        expected = _injected(error)
        text = repr(error) if expected else "".join(traceback.format_exception(error))
        self.observe(Crashed(path, text, expected))


def _die() -> None:
    raise Injected("The process was killed.")


def _injected(error: BaseException | None) -> bool:
    """An actor that waits for the store while its writer ends is told so with these two errors."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_injected, error.exceptions))
    if isinstance(error, Injected | StoreError | RuntimeClosed):
        return True
    return error is not None and _injected(error.__cause__)


def _root_of(ref: Any) -> Any:
    return ref if ref.parent is None else _root_of(ref.parent.owner)


def _below(ref: Any) -> Iterator[Any]:
    for child in ref.children() if ref else ():
        if child.alive:
            yield child
        yield from _below(child)
