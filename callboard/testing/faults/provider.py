"""Faults of model calls, as the runtime's providers report them."""

from collections.abc import AsyncIterator
from random import Random
from typing import TYPE_CHECKING, Any

from callboard.domain.events import Text, ToolCall, Usage
from callboard.domain.model import ModelError, Part
from callboard.testing.faults.base import Fault, burst

if TYPE_CHECKING:
    from callboard.testing.simulator.world import World


class ModelFault(Fault, frozen=True, kw_only=True):
    """Strikes a model call of `agent`, once `parts` parts of the reply have come, or all have."""

    agent: str | None = None
    parts: int = 0

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"parts": random.randrange(6), "times": burst(random, 8)}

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
        return {"retry_after_s": random.choice((0.1, 2, 90)), "times": burst(random, 8)}

    async def failure(self, world: "World") -> ModelError:
        wait_s = world.bounded(self.retry_after_s)
        return ModelError("429: too many requests.", code="429", retry_after_s=wait_s)


class ServerError(ModelFault, frozen=True):
    """A 500."""

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"times": burst(random, 20)}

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
        return {"times": burst(random, 3)}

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
