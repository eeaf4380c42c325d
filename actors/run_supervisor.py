"""The subtree of one run."""

from functools import partial
from typing import Any

from callboard.actors.detector import Detector
from callboard.actors.dispatch import Dispatch
from callboard.actors.run import Run, Stop, WindDown
from callboard.actors.seat import RunSeat
from callboard.actors.watchdog import Watchdog
from callboard.supervision import Actor, Child, Exited, Ref, Supervision


class RunSupervisor(Actor[Stop | WindDown | Exited | Child[Any]]):
    """Restarts the watchdog and the detector without disturbing the run, and ends with the run.

    A `Child` that it receives is the subtree of a subagent.
    """

    supervision = Supervision("one_for_one", max_restarts=20, within_s=5)

    def __init__(self, dispatch: Dispatch, seat: RunSeat) -> None:
        self._dispatch = dispatch
        self._seat = seat
        self._run: Ref[Any]

    def started(self) -> None:
        dispatch, seat = self._dispatch, self._seat
        seat.detector = self.spawn(Child("detector", partial(Detector, seat.journal, seat.queue)))
        self._run = self.spawn(Child("run", partial(Run, dispatch, seat), "temporary"))
        self.spawn(Child("watchdog", partial(Watchdog, seat, self._run)))
        self.watch(self._run)
        dispatch.supervisor = self.ref
        while dispatch.unread:
            self.receive(dispatch.unread.pop(0))

    def receive(self, message: Any) -> None:
        if isinstance(message, Exited):
            self.stop()
        elif isinstance(message, Child):
            self.spawn(message)
        elif self._run.alive:
            self._run.tell(message)

    def stopped(self, reason: BaseException | None) -> None:
        self._seat.dismantle()
        self._dispatch.ended.resolve(None)
