"""What a workload is given: a caller that outlives the runtime's process and keeps a record."""

import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any, Final, TypeVar

import anyio
from anyio.abc import TaskGroup

from callboard.domain.errors import NotFound, Overloaded, RuntimeClosed, StoreError, Unconfirmed
from callboard.runtime import Runtime
from callboard.testing.faults import SubscriberStalls
from callboard.testing.observations import CallFailed, Observation, SawPublished
from callboard.testing.simulator.handles import ClientChat, Interrupted

if TYPE_CHECKING:
    from callboard.testing.simulator.process import Process
    from callboard.testing.simulator.world import World

T = TypeVar("T")

LONGEST_RETRY_WAIT_S: Final = 30.0

_serving: ContextVar["Process | None"] = ContextVar("serving", default=None)


class Client:
    """Draw every choice from `random`, so that the seed fixes it."""

    tasks: TaskGroup
    followers: TaskGroup

    def __init__(self, world: "World") -> None:
        self.random = world.random
        self.agents = world.agents
        self.deps = world.deps
        self.waits: list[str] = []
        self._world = world
        self.holds: set[tuple[str, ...]] = set()
        self._numbers = count(1)
        self._endless: list[anyio.CancelScope] = []
        self.farewells: dict[str, Observation] = {}

    def chat(self, name: str, agent: str | None = None, workspace: str | None = None) -> ClientChat:
        """A handle that stays good across restarts. By default it talks to the first agent."""
        known = (a for a in self.agents if agent in (None, a.name))
        found = next((a for a in known if workspace in (None, a.workspace)), None)
        if found is None:
            raise NotFound(
                f"The simulation has no agent {agent!r} in {workspace or 'any workspace'}."
            )
        return ClientChat(self, found.workspace, name, found.name)

    def spawn(self, function: Callable[..., Awaitable[Any]], *args: Any) -> None:
        """Run this beside the caller. The workload is over when all such tasks are."""
        self.tasks.start_soon(self._world.guarded, "the workload", function, *args)

    async def sleep(self, seconds: float) -> None:
        await self._world.sleep(seconds)

    async def call(self, function: Callable[[Runtime], Awaitable[T]]) -> T:
        """Call `function` once a runtime is open. Raise `Interrupted` if a fault prevents it."""
        process = await self._world.running()
        assert process.runtime is not None
        with anyio.CancelScope() as scope:
            process.calls[scope] = None
            serving = _serving.set(process)
            try:
                result = await function(process.runtime)
                if not process.dead:
                    return result
            except (Overloaded, RuntimeClosed, StoreError, Unconfirmed) as error:
                if process is self._world.process:
                    process.observe(CallFailed(type(error).__name__, str(error)))
                raise Interrupted(str(error)) from error
            except Exception:
                if not process.dead:
                    raise
            except anyio.get_cancelled_exc_class() as cancelled:
                if self._world.overdue:
                    self.waits.append(_where(cancelled))
                raise
            finally:
                _serving.reset(serving)
                del process.calls[scope]
        raise Interrupted("The process died.")

    async def insist(self, function: Callable[[Runtime], Awaitable[T]]) -> T:
        """Like `call`, but again and again until it returns."""
        wait_s = 0.01
        while True:
            try:
                return await self.call(function)
            except Interrupted:
                await self.sleep(wait_s)
                wait_s = min(wait_s * 3, LONGEST_RETRY_WAIT_S)

    async def idle(self) -> None:
        """Wait until no run is open in any conversation."""
        await self.insist(Runtime.idle)

    async def reopen(self) -> None:
        """Close the runtime in good order, and wait for the next one."""
        (await self._world.running()).close()
        await self._world.running()

    def observe(self, observation: Observation) -> None:
        """Add to the record. Inside `call`, this raises `Interrupted` if the process has died."""
        if (process := _serving.get()) is not None and process.dead:
            raise Interrupted("The process died.")
        self._world.observe(observation)

    def follow_published(self) -> None:
        """Read the domain events until the end, resuming after each interruption."""
        name, after = self.ticket("subscriber"), 0

        async def read_published(runtime: Runtime) -> None:
            nonlocal after
            async for event in runtime.published(after):
                self.observe(SawPublished(name, event.seq, type(event).__name__))
                after = event.seq
                await self.dawdle()

        self.subscribe(read_published, endless=True)

    # For the handles

    def ticket(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def subscribe(self, read: Callable[[Runtime], Awaitable[None]], *, endless: bool) -> None:
        """The seed does not end before `read` does, unless it is `endless`."""
        scope = anyio.CancelScope()
        if endless:
            self._endless.append(scope)

        async def follow() -> None:
            with scope:
                _serving.set(None)
                await self.insist(read)

        self.followers.start_soon(self._world.guarded, "a subscriber", follow)

    async def dawdle(self) -> None:
        """A subscriber's chance to stall."""
        world = self._world
        if not world.process.dead and (fault := world.injector.chance(SubscriberStalls)):
            with anyio.move_on_after(world.bounded(fault.seconds)):
                await world.calm.wait()

    def dismiss(self) -> None:
        for farewell in self.farewells.values():
            self._world.record(farewell)
        for scope in self._endless:
            scope.cancel()


def _where(cancelled: BaseException) -> str:
    """The calls that a task was in, outermost first."""
    frames = [frame for frame, _ in traceback.walk_tb(cancelled.__traceback__)][1:]
    ours = (f for f in frames if not f.f_globals["__name__"].startswith(("trio.", "anyio.")))
    return " > ".join(frame.f_code.co_qualname.replace("<locals>.", "") for frame in ours)
