"""Faults of tools and of subscribers."""

from collections.abc import Awaitable, Callable
from random import Random
from typing import TYPE_CHECKING, Any

from callboard.testing.faults.base import Fault, Injected

if TYPE_CHECKING:
    from callboard.testing.simulator.world import World


class ToolFault(Fault, frozen=True):
    """Strikes a call of `tool`: before the tool does its work, or once it `ran`."""

    rate = 0.08
    tool: str | None = None
    ran: bool = False

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"ran": random.random() < 0.5}

    async def call(self, work: Callable[[], Awaitable[object]], world: "World") -> None:
        if self.ran:
            await work()
        await self.linger(world)
        raise Injected("The tool failed on purpose.")

    async def linger(self, world: "World") -> None:
        """What happens before the call fails."""


class ToolRaises(ToolFault, frozen=True):
    pass


class ToolHangs(ToolFault, frozen=True):
    """The call hangs until its time-out. If it has none, it fails after `seconds`."""

    seconds: float = 3600

    async def linger(self, world: "World") -> None:
        await world.sleep(self.seconds)


class SubscriberStalls(Fault, frozen=True):
    """A subscriber stops reading for `seconds`."""

    rate = 0.04
    seconds: float = 60

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"seconds": random.choice((0.05, 1, 600))}
