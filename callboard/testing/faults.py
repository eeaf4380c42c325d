"""What can go wrong, and where.

A fault belongs to one of six families, each with its own kind of chance to strike: a message, a
moment, a commit, a model call, a tool call, or an event that a subscriber reads. To add a fault,
subclass its family, and give it to `Simulation(kinds=...)` or add it to `ALL`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Final

from msgspec import Struct
from msgspec.structs import fields

from callboard.domain.errors import InvalidInput
from callboard.domain.events import Text, ToolCall, Usage
from callboard.domain.model import ModelError, Part
from callboard.testing.observations import Observation

if TYPE_CHECKING:
    from callboard.testing.simulator.commits import Commit
    from callboard.testing.simulator.world import World


class Injected(Exception):
    """The error with which a fault crashes an actor or fails a tool."""


class After(Struct, frozen=True):
    """Once `count` observations of this kind have been made that have the fields in `where`."""

    kind: type[Observation]
    count: int = 1
    where: dict[str, Any] = {}

    def __repr__(self) -> str:
        where = f", {self.where}" if self.where else ""
        return f"After({self.kind.__name__}, {self.count}{where})"


class Fault(Struct, frozen=True, kw_only=True):
    """Strikes at its `nth` chance and at those that follow, `times` in all.

    Chances count from `after`, or from the start. A filter that is None takes every chance.
    `rate` is how often a seed that uses this kind takes a chance at random.
    """

    rate: ClassVar[float] = 0.05
    nth: int = 1
    times: int = 1
    after: After | None = None

    def __post_init__(self) -> None:
        if self.nth < 1 or self.times < 1:
            raise InvalidInput(f"nth and times count from 1, so {self!r} could never strike.")

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        """The fields of a random fault of this kind."""
        return {}

    def possible(self, world: "World") -> bool:
        """If it is not, the fault waits for its next chance."""
        return True

    def __repr__(self) -> str:
        values = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        shown = [
            f"{name}={value.__name__ if isinstance(value, type) else repr(value)}"
            for name, value, default in values
            if value != default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def _burst(random: Random, longest: int) -> int:
    return random.randint(2, longest) if random.random() < 0.2 else 1


# Messages


class Crash(Fault, frozen=True):
    """An actor crashes on a message. Both go by class name: `Crash("SteeringQueue", "Drain")`."""

    rate = 0.012
    actor: str | None = None
    on: str | None = None

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"times": _burst(random, 4)}


# Moments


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


# Commits


class CommitFault(Fault, frozen=True):
    rate = 0.025

    def strike(self, commit: "Commit", world: "World") -> None:
        raise NotImplementedError


class KillInCommit(CommitFault, frozen=True):
    """The process dies with a commit in flight, which has `landed` on the disk or has not."""

    landed: bool = False

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"landed": random.random() < 0.5}

    def strike(self, commit: "Commit", world: "World") -> None:
        commit.lands, commit.fatal = self.landed, True


class FailCommit(CommitFault, frozen=True):
    """A commit reports an error. As after a failed sync, it may have `landed` all the same."""

    landed: bool = False

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"landed": random.random() < 0.3, "times": _burst(random, 3)}

    def strike(self, commit: "Commit", world: "World") -> None:
        commit.lands, commit.error = self.landed, "Input/output error"


class SlowCommit(CommitFault, frozen=True):
    rate = 0.06
    seconds: float = 5

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"seconds": random.choice((0.05, 0.5, 3, 40, 100))}

    def strike(self, commit: "Commit", world: "World") -> None:
        commit.delay_s = world.bounded(self.seconds)


class DiskFull(CommitFault, frozen=True):
    """This commit fails, and so does every other for `seconds`."""

    rate = 0.008
    seconds: float = 5

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"seconds": random.choice((0.01, 0.2, 5))}

    def strike(self, commit: "Commit", world: "World") -> None:
        world.full_until = world.elapsed() + world.bounded(self.seconds)


# Models


class ModelFault(Fault, frozen=True, kw_only=True):
    """Strikes a model call of `agent`, once `parts` parts of the reply have come, or all have."""

    agent: str | None = None
    parts: int = 0

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"parts": random.randrange(6), "times": _burst(random, 8)}

    async def stream(self, reply: AsyncIterator[Part], world: "World") -> AsyncIterator[Part]:
        for _ in range(self.parts):
            if (part := await anext(reply, None)) is not None:
                yield part
        for part in self.last_words():
            yield part
        raise await self.failure(world)

    def last_words(self) -> list[Part]:
        return []

    async def failure(self, world: "World") -> ModelError:
        raise NotImplementedError


class RateLimit(ModelFault, frozen=True):
    """A 429 with `Retry-After`."""

    retry_after_s: float = 2

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"retry_after_s": random.choice((0.1, 2, 90)), "times": _burst(random, 8)}

    async def failure(self, world: "World") -> ModelError:
        wait_s = world.bounded(self.retry_after_s)
        return ModelError("429: too many requests.", code="429", retry_after_s=wait_s)


class ServerError(ModelFault, frozen=True):
    """A 500."""

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"times": _burst(random, 20)}

    async def failure(self, world: "World") -> ModelError:
        return ModelError("500: the provider failed.", code="500")


class Unauthorized(ModelFault, frozen=True):
    """A 401, which no retry can mend."""

    rate = 0.02

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {}

    async def failure(self, world: "World") -> ModelError:
        return ModelError("401: the key is not valid.", "refused", code="401")


class Rejected(ModelFault, frozen=True):
    """A 400 for something in the messages, which later runs must leave out."""

    rate = 0.02

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {}

    async def failure(self, world: "World") -> ModelError:
        return ModelError("400: a message is not acceptable.", "rejected", code="400")


class TooLong(ModelFault, frozen=True):
    """The provider says that the request does not fit, so the history is compacted."""

    rate = 0.03

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"times": _burst(random, 3)}

    async def failure(self, world: "World") -> ModelError:
        return ModelError("400: the prompt is too long.", "tooLong", code="400")


class CutStream(ModelFault, frozen=True):
    async def failure(self, world: "World") -> ModelError:
        return ModelError("The stream ended before the reply was whole.")


class Silence(ModelFault, frozen=True):
    """The stream says nothing for `seconds`, and then the provider's idle time-out ends it."""

    seconds: float = 300

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"parts": random.randrange(4), "seconds": random.choice((30, 300, 1000))}

    async def failure(self, world: "World") -> ModelError:
        await world.sleep(self.seconds)
        return ModelError("The provider fell silent.")


class Garbage(ModelFault, frozen=True):
    """Broken text, half a tool call and impossible usage, and then an unreadable event."""

    def last_words(self) -> list[Part]:
        return [Text("\ud800\0garbage"), ToolCall("", "garbage", '{"a": '), Usage(-1)]

    async def failure(self, world: "World") -> ModelError:
        return ModelError("The provider sent an event that is not JSON.")


# Tools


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


# Subscribers


class SubscriberStalls(Fault, frozen=True):
    """A subscriber stops reading for `seconds`."""

    rate = 0.04
    seconds: float = 60

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"seconds": random.choice((0.05, 1, 600))}


ALL: Final[tuple[type[Fault], ...]] = (
    Crash,
    CrashNow,
    Kill,
    KillInCommit,
    Redeploy,
    ClockJump,
    FailCommit,
    SlowCommit,
    DiskFull,
    RateLimit,
    ServerError,
    Unauthorized,
    Rejected,
    TooLong,
    CutStream,
    Silence,
    Garbage,
    ToolRaises,
    ToolHangs,
    SubscriberStalls,
)
