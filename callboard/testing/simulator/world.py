"""All that outlives a process: the disk, the clock, the callers and the record."""

import math
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, Final

import anyio

from callboard.domain.limits import Limits
from callboard.supervision import Snapshot
from callboard.testing.faults import Fault, MomentFault
from callboard.testing.observations import Observation, Problem
from callboard.testing.simulator.client import Client
from callboard.testing.simulator.disk import MemoryDisk
from callboard.testing.simulator.handles import Interrupted
from callboard.testing.simulator.injector import Injector
from callboard.testing.simulator.process import Process

if TYPE_CHECKING:
    from callboard.testing.simulation import Simulation

# Half a second before a month ends, so that many runs cross into the next month's budget.
EPOCH: Final = 1_927_670_399.5
MAX_OBSERVATIONS: Final = 50_000

_current: ContextVar["World"] = ContextVar("world")


def current() -> "World":
    """For the cast's tools, models and hooks: the world in which they run."""
    return _current.get()


class World:
    """Plays one seed. With `longest_wait_s` it does so in real time, on threads and LMDB.

    The workload, the timing and the faults each draw from a generator of their own, so that taking
    a fault away leaves the workload as it was.
    """

    process: Process

    def __init__(
        self,
        simulation: "Simulation",
        seed: int,
        placed: Sequence[Fault] | None,
        data: Path,
        longest_wait_s: float | None = None,
    ) -> None:
        self.simulation = simulation
        self.seed = seed
        self.data = data
        self.disk = MemoryDisk() if longest_wait_s is None else None
        self.observations: list[Observation] = []
        self.timing = Random(f"timing {seed}")
        self.random = Random(f"workload {seed}")
        kinds = simulation.kinds if placed is None else ()
        self.injector = Injector(placed or (), kinds, Random(f"faults {seed}"), self)
        self.agents, self._options = simulation.setting(self.random, longest_wait_s)
        self.limits: Limits = self._options["limits"]
        self.deps = simulation.make_deps()
        self.epoch = EPOCH
        self.full_until = -math.inf
        self._longest_wait_s = math.inf if longest_wait_s is None else longest_wait_s
        self._hurry = self.timing.choice((0.3, 0.7, 0.95))
        self._over = False

    async def play(self, deadline_s: float) -> None:
        self._clock = anyio.lowlevel.current_token().backend_class.current_time
        self._began = self._clock()
        self._opening = anyio.Event()
        self.calm = anyio.Event()
        self.process = Process(self)
        self._callers = anyio.CancelScope(deadline=self._began + deadline_s)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.guarded, "the runtime", self._keep_running)
            client = Client(self)
            with self._callers:
                await self._work(client)
            if self._callers.cancelled_caught:
                waits = "\n    ".join(client.waits) or "the workload"
                self.abandon(f"After {deadline_s:g} s, these have not returned:\n    {waits}")
            self._over = True
            self.process.close()

    def options(self, process: Process) -> dict[str, Any]:
        """The arguments of `Runtime.open`."""
        agents = [self.simulation.doubles.agent(agent, process) for agent in self.agents]
        return {**self._options, "agents": agents, "deps": self.deps}

    # Time

    def elapsed(self) -> float:
        return self._clock() - self._began

    @property
    def overdue(self) -> bool:
        return self._callers.cancel_called

    def bounded(self, seconds: float) -> float:
        return min(seconds, self._longest_wait_s)

    def latency(self, longest_s: float) -> float:
        """Often none at all, because steps that fall in one instant are what can race."""
        luck = self.timing.random() - self._hurry
        return 0 if luck <= 0 else round(luck / (1 - self._hurry) * longest_s, 3)

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(self.bounded(seconds))

    # The record

    def record(self, observation: Observation) -> None:
        observation.at = round(self.elapsed(), 6)
        self.observations.append(observation)
        self.injector.notice(observation)

    def observe(self, observation: Observation) -> None:
        """Record it, and give the faults of the moment their chance."""
        self.record(observation)
        if len(self.observations) > MAX_OBSERVATIONS:
            self.abandon(f"It is still busy after {MAX_OBSERVATIONS:,} observations.")
        elif fault := self.injector.chance(MomentFault, at=type(observation)):
            fault.strike(self)

    def abandon(self, why: str, invariant: str = "everything_ends") -> None:
        """End a seed that cannot go on."""
        if not self._over:
            self._over = True
            self.record(Problem(invariant, why))
            self._callers.cancel()
        self.process.kill(why="the simulator gave up")

    async def guarded(self, what: str, function: Callable[..., Awaitable[Any]], *args: Any) -> None:
        try:
            await function(*args)
        except Exception:  # noqa: BLE001 - it becomes the seed's failure
            self._over = False
            self.abandon(f"In {what}:\n{traceback.format_exc()}", "nothing_raises")

    # Processes

    async def running(self) -> Process:
        while self.process.runtime is None:
            await self._opening.wait()
        return self.process

    def opened(self) -> None:
        self._opening.set()
        self._opening = anyio.Event()

    async def _keep_running(self) -> None:
        _current.set(self)
        while True:
            await self.process.live()
            if not self._over:
                await self.sleep(self.process.down_s)
            if self._over:
                return
            self.process = Process(self)

    async def _work(self, client: Client) -> None:
        await self.running()
        await anyio.sleep(0.05)
        at_rest = self._census()
        self.injector.active = True
        async with anyio.create_task_group() as client.followers:
            async with anyio.create_task_group() as client.tasks:
                client.spawn(self.simulation.workload, client)
            await client.idle()
            self.injector.active = False
            self.calm.set()
            await anyio.sleep(max(self.full_until - self.elapsed(), 0))
            await self._rest(client, *at_rest)
            client.dismiss()

    async def _rest(self, client: Client, actors: list[str], timers: int) -> None:
        """With the faults over, the tree must go back to what it was when it first opened."""
        wait_s = self.limits.conversation_idle_s + 0.05
        for _ in range(8):
            await client.idle()
            with suppress(Interrupted):
                await client.call(lambda _: self.process.commit.wait())  # It may be a slow one.
            await anyio.sleep(wait_s)
            wait_s *= 2
            if self.process.runtime is not None and self._census() == (actors, timers):
                return
        left, timers_now = self._census()
        extra = [each for each in left if each not in actors]
        gone = [each for each in actors if each not in left]
        why = f"Left over: {extra}. Missing: {gone}. Timers: {timers_now}, not {timers}."
        self.record(Problem("nothing_is_left", why))

    def _census(self) -> tuple[list[str], int]:
        system = self.process.actors
        return sorted(_actors(system.snapshot(), "")), system.pending_timers


def _actors(actor: Snapshot, above: str) -> Iterator[str]:
    path = above + actor.name
    yield f"{path} ({actor.tasks} tasks)"
    for child in actor.children:
        yield from _actors(child, path + "/")
