"""The subtree of one run."""

from typing import Any

from callboard.actors.detector import Detector
from callboard.actors.run import Run, Stop, WindDown
from callboard.actors.seat import RunSeat
from callboard.actors.watchdog import Watchdog
from callboard.supervision import Actor, Child, Ref, Supervision


class RunSupervisor(Actor[Stop | WindDown | Child[Any]]):
    """Restarts the watchdog and the detector without disturbing the run, and ends with the run.

    A `Child` that it receives is the subtree of a subagent.
    """

    __slots__ = ("_run", "_seat")
    supervision = Supervision("one_for_one", max_restarts=20, within_s=5)

    def __init__(self, seat: RunSeat) -> None:
        self._seat = seat
        self._run: Ref[Any]

    def started(self) -> None:
        seat, dispatch = self._seat, self._seat.dispatch
        seat.detector = self.spawn(Child("detector", Detector, args=(seat.journal, seat.queue)))
        self._run = self.spawn(Child("run", Run, "temporary", args=(seat,), significant=True))
        self.spawn(Child("watchdog", Watchdog, args=(seat, self._run)))
        dispatch.supervisor = self.ref
        unread, dispatch.unread = dispatch.unread, ()
        for message in unread:
            self.receive(message)

    def receive(self, message: Any) -> None:
        if isinstance(message, Child):
            self.spawn(message)
        elif self._run.alive:
            self._run.tell(message)

    def stopped(self, reason: BaseException | None) -> None:
        self._seat.dismantle()
        self._seat.dispatch.ended.resolve(None)
