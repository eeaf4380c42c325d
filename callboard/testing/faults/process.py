"""Faults of actors, of the process and of its clock."""

from random import Random
from typing import TYPE_CHECKING, Any

from callboard.testing.faults.base import Fault, burst
from callboard.testing.observations import Observation

if TYPE_CHECKING:
    from callboard.testing.simulator.world import World


class Crash(Fault, frozen=True):
    """An actor crashes on a message. Both go by class name: `Crash("SteeringQueue", "Drain")`."""

    rate = 0.012
    actor: str | None = None
    on: str | None = None

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"times": burst(random, 4)}


class MomentFault(Fault, frozen=True, kw_only=True):
    """Strikes right after an observation of the kind `at`."""

    rate = 0.006
    at: type[Observation] | None = None

    def strike(self, world: "World") -> None:
        raise NotImplementedError


class Kill(MomentFault, frozen=True):
    """The process dies, and is started again after `down_s`."""

    down_s: float = 0.05

    def strike(self, world: "World") -> None:
        world.process.kill(self.down_s)


class Redeploy(MomentFault, frozen=True):
    """The runtime is closed in good order, and opened again."""

    def strike(self, world: "World") -> None:
        world.process.close()


class CrashNow(MomentFault, frozen=True):
    """A live actor of this class crashes, without waiting for mail. `pick` chooses among them."""

    rate = 0.01
    actor: str | None = None
    pick: int = 0

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"actor": random.choice(("Run", None, None)), "pick": random.randrange(60)}

    def possible(self, world: "World") -> bool:
        return bool(world.process.find(self.actor))

    def strike(self, world: "World") -> None:
        found = world.process.find(self.actor)
        world.process.crash(found[self.pick % len(found)])


class ClockJump(MomentFault, frozen=True):
    """The wall clock jumps, backwards if `seconds` is negative."""

    seconds: float = 3600

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"seconds": random.choice((-1, 1)) * random.choice((2, 3600, 40 * 86400))}

    def strike(self, world: "World") -> None:
        world.epoch += self.seconds
