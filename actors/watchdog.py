"""The silence watchdog of one run."""

from typing import Final

from msgspec import Struct

from callboard.actors.run import Silent
from callboard.store.journal import Journal
from callboard.supervision import Actor, Ref

DEFAULT_SILENCE_LIMIT_S: Final = 15 * 60.0


class Check(Struct, frozen=True):
    """The run may have been silent for its limit by now."""


class Watchdog(Actor[Check]):
    """Hears nothing of the run's output: it reads the journal's timestamp when its timer fires.

    That is also why a restart loses nothing.
    """

    def __init__(self, journal: Journal, limit_s: float, run: Ref[Silent]) -> None:
        self._journal = journal
        self._limit_s = limit_s
        self._run = run

    def started(self) -> None:
        self.receive(Check())

    def receive(self, message: Check) -> None:
        left_s = self._journal.output_at + self._limit_s - self.system.clock()
        if left_s < 1e-3:
            self._run.tell(Silent(self._limit_s))
            left_s = self._limit_s
        self.after(left_s, message)
