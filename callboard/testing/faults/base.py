"""What every fault has: where it is placed, and how often it is drawn."""

from random import Random
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct
from msgspec.structs import fields

from callboard.domain.errors import InvalidInput
from callboard.testing.observations import Observation

if TYPE_CHECKING:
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


def burst(random: Random, longest: int) -> int:
    return random.randint(2, longest) if random.random() < 0.2 else 1
