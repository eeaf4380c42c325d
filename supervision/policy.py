"""What a supervisor is told about its children."""

from collections.abc import Callable
from random import Random
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, get_args

from msgspec import Struct

if TYPE_CHECKING:
    from callboard.supervision.actor import Actor

M = TypeVar("M")

Restart = Literal["permanent", "transient", "temporary"]
_RESTARTS = get_args(Restart)
Strategy = Literal["one_for_one", "one_for_all", "rest_for_one", "dynamic"]


class Backoff(Struct, frozen=True):
    """A delay that doubles from `first_s` up to `max_s`, less a random share of up to `jitter`."""

    first_s: float
    max_s: float
    jitter: float = 0.25

    def delay_s(self, failures_before: int, random: Random) -> float:
        delay_s = min(self.first_s * 2.0 ** min(failures_before, 64), self.max_s)
        return delay_s * (1 - self.jitter * random.random())


class Supervision(Struct, frozen=True):
    """How an actor treats its children.

    More than `max_restarts` within `within_s` crashes the supervisor itself. Under `dynamic` the
    children are unrelated: they start and stop side by side, the count is kept for each child, and
    one that exceeds it is dropped alone. The first restart in a window is immediate; `backoff`
    delays the later ones.
    """

    strategy: Strategy = "one_for_one"
    max_restarts: int = 3
    within_s: float = 5.0
    backoff: Backoff | None = None

    def __post_init__(self) -> None:
        if self.strategy not in get_args(Strategy):
            raise ValueError(f"strategy is one of {get_args(Strategy)}, not {self.strategy!r}")


class Child(Struct, Generic[M], frozen=True):
    """How to make a child, and when to make it again.

    A `permanent` child always restarts, a `transient` one only after a crash, and a `temporary`
    one never. `grace_s` bounds each wait while it stops: for its mail, its tasks and its hook.
    `make` is called with `args`. When a `significant` child is gone for good, its parent stops.
    """

    name: str
    make: "Callable[..., Actor[M]]"
    restart: Restart = "permanent"
    capacity: int = 10_000
    grace_s: float = 5.0
    args: tuple[Any, ...] = ()
    significant: bool = False

    def __post_init__(self) -> None:
        if self.restart not in _RESTARTS:
            raise ValueError(f"restart is one of {_RESTARTS}, not {self.restart!r}")
