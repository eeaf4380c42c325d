"""The base of the actors that act when a stored time comes."""

from collections.abc import Iterator
from typing import Any, ClassVar, Final

from msgspec import Struct

from callboard.actors.conversations import TOUCHED
from callboard.actors.stage import Stage
from callboard.store.board import DUE
from callboard.store.keys import number
from callboard.supervision import Actor, Timer

# Timers run on a steady clock and due times on the wall's, which can jump or sleep.
LONGEST_SLEEP_S: Final = 60.0


class Due(Struct, frozen=True):
    key: bytes
    workspace: str
    row_id: str
    step: str


class Tick(Struct, frozen=True):
    """Something may be due. `bell` is the one that rang, if one did."""

    instance: int
    bell: bytes | str | None = None


class Alarm(Actor[Any]):
    """Has one timer, for the earliest entry of its `index`, however many there are."""

    name: ClassVar[str]
    index: ClassVar[bytes]

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._timer: Timer | None = None

    def ring(self, due: Iterator[Due]) -> None:
        """Deal with some of these. It is called again whenever the index has changed."""
        raise NotImplementedError

    async def started(self) -> None:
        self.stage.reactions[self.name] = self.ref
        await self.stage.store.settled()
        self.ref.tell(Tick(self.restarts, self.index))
        self.ref.tell(Tick(self.restarts, TOUCHED))

    def receive(self, message: Any) -> object:
        stage = self.stage
        if message.instance != self.restarts or stage.closing:
            return None
        if message.bell == self.index or (message.bell and stage.touched is not None):
            self.upon(stage.store.bells.next_ring(message.bell), message)
        now = stage.system.source.now()
        self.ring(due_by(stage, self.index, now))
        if self._timer is not None:
            self._timer.cancel()
        if (row := stage.store.first(self.index, _just_after(now))) is not None:
            at = int.from_bytes(row[0][len(self.index) :][:6]) / 1000
            self._timer = self.after(min(at - now + 0.001, LONGEST_SLEEP_S), Tick(self.restarts))
        return None


def due_by(stage: Stage, index: bytes, now: float | None) -> Iterator[Due]:
    """Earliest first. With None, all of them."""
    for key, value in stage.store.scan(index, stop=None if now is None else _just_after(now)):
        yield Due(key, *DUE.decode(value))


def due_after(stage: Stage, index: bytes, at: float) -> Iterator[Due]:
    for key, value in stage.store.scan(index, start=_just_after(at)):
        yield Due(key, *DUE.decode(value))


def _just_after(now: float) -> bytes:
    return number(int(now * 1000) + 1)
