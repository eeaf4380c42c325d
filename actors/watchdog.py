"""The silence watchdog of one run."""

from msgspec import Struct

from callboard.actors.run import Silent
from callboard.actors.seat import RunSeat
from callboard.supervision import Actor, Ref


class Check(Struct, frozen=True):
    """The run may have been silent for its limit by now."""


class Watchdog(Actor[Check]):
    """Hears nothing of the run's output: it reads the journal's timestamp when its timer fires.

    That is also why a restart loses nothing.
    """

    __slots__ = ("_run", "_seat")

    def __init__(self, seat: RunSeat, run: Ref[Silent]) -> None:
        self._seat = seat
        self._run = run

    def started(self) -> None:
        self.receive(Check())

    def receive(self, message: Check) -> None:
        journal, limit_s = self._seat.journal, self._seat.silence_limit_s
        left_s = journal.output_at + limit_s - self.system.clock()
        if left_s < 1e-3:
            left_s = limit_s
            if not journal.excused and self._run.alive:
                self._run.tell(Silent(limit_s))
        self.after(left_s, message)
