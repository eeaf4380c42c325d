"""Deciding which fault, if any, takes a chance to strike."""

from collections.abc import Sequence
from random import Random
from typing import TYPE_CHECKING, Any, Final, TypeVar

from callboard.testing.faults import Fault
from callboard.testing.observations import FaultHit, Observation

if TYPE_CHECKING:
    from callboard.testing.simulator.world import World

F = TypeVar("F", bound=Fault)

MAX_RANDOM_FAULTS: Final = 10


class _Armed:
    __slots__ = ("awaited", "chances", "fault", "hits")

    def __init__(self, fault: Fault, chances: int = 0) -> None:
        self.fault = fault
        self.chances = chances
        self.awaited = fault.after.count if fault.after else 0
        self.hits = 0

    def takes(self, where: dict[str, Any], world: "World") -> bool:
        fault = self.fault
        if self.awaited or any(getattr(fault, k) not in (None, v) for k, v in where.items()):
            return False
        self.chances += 1
        return self.chances >= fault.nth and self.hits < fault.times and fault.possible(world)


class Injector:
    """A random fault is written down as a placed one, so placing the same list gives the same run.

    Each seed uses only some kinds, at a rate of its own: when all strike at once, the violent ones
    hide what the quiet ones would find.
    """

    def __init__(
        self, placed: Sequence[Fault], kinds: Sequence[type[Fault]], random: Random, world: "World"
    ) -> None:
        self.active = False
        self._armed = [_Armed(fault) for fault in placed]
        self._waiting = [each for each in self._armed if each.awaited]
        self._random = random
        self._world = world
        self._left = MAX_RANDOM_FAULTS
        self._chances: dict[tuple[Any, ...], int] = {}
        share, self._scale = random.choice((0.15, 0.4, 0.8)), random.choice((0.5, 1, 3))
        self._kinds = [kind for kind in kinds if random.random() < share]
        self._families: dict[type[Fault], tuple[list[_Armed], list[type[Fault]]]] = {}

    @property
    def hit(self) -> list[Fault]:
        return [each.fault for each in self._armed if each.hits]

    @property
    def missed(self) -> list[Fault]:
        return [each.fault for each in self._armed if not each.hits]

    def notice(self, observation: Observation) -> None:
        for each in self._waiting:
            after = each.fault.after
            if each.awaited and after and isinstance(observation, after.kind):
                each.awaited -= all(getattr(observation, k) == v for k, v in after.where.items())

    def chance(self, family: type[F], **where: Any) -> F | None:
        """`where` gives a value for each of the family's filters."""
        if not self.active:
            return None
        if family not in self._families:
            self._families[family] = (
                [each for each in self._armed if isinstance(each.fault, family)],
                [kind for kind in self._kinds if issubclass(kind, family)],
            )
        armed, kinds = self._families[family]
        takers = [each for each in armed if each.takes(where, self._world)] if armed else armed
        if kinds and self._left:
            key = (family, *where.values())
            nth = self._chances[key] = self._chances.get(key, 0) + 1
            if not takers and (drawn := self._draw(kinds, nth, where)):
                armed.append(drawn)
                takers = [drawn]
        if not takers:
            return None
        takers[0].hits += 1
        fault: Any = takers[0].fault
        self._world.record(FaultHit(repr(fault)))
        return fault  # type: ignore[no-any-return]

    def _draw(self, kinds: list[type[Fault]], nth: int, where: dict[str, Any]) -> _Armed | None:
        luck = self._random.random() / self._scale
        for kind in kinds:
            luck -= kind.rate
            if luck < 0:
                drawn = _Armed(kind(nth=nth, **where, **kind.draw(self._random)), nth)
                if not drawn.fault.possible(self._world):
                    return None
                self._left -= 1
                self._armed.append(drawn)
                return drawn
        return None
