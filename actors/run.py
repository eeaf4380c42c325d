"""The run: a small state machine around the task that does the work."""

from collections.abc import Awaitable

from msgspec import Struct

from callboard.actors.seat import RunSeat
from callboard.actors.telemetry import traced_work
from callboard.domain.dispatch import SHUT_DOWN, Ending
from callboard.supervision import Actor, Ask


class Stop(Struct, frozen=True):
    ending: Ending


class WindDown(Ask[None], frozen=True):
    """The runtime is closing."""


class Silent(Struct, frozen=True):
    """There has been no output for this long."""

    limit_s: float


class Run(Actor[Stop | WindDown | Silent]):
    """Owns the working task, so it can answer in the middle of a model call or a tool.

    It is never restarted. If it ends without an `ending`, the conversation recovers it.
    """

    __slots__ = ("_seat",)

    def __init__(self, seat: RunSeat) -> None:
        self._seat = seat

    def started(self) -> None:
        self.start_task(self._work)

    def receive(self, message: Stop | WindDown | Silent) -> None:
        seat = self._seat
        match message:
            case Stop(ending):
                self._end(ending)
            case WindDown() if seat.in_tools:
                seat.winding_down = True
                self.after(seat.limits.shutdown_grace_s, Stop(SHUT_DOWN))
            case WindDown():
                self._end(SHUT_DOWN)
            case Silent(limit_s) if seat.silence_ends_run:
                why = f"The run gave no output for {limit_s:g} s."
                self._end(Ending("watchdog", why, "silentRun"))
            case Silent():
                seat.journal.stall()

    def stopped(self, reason: BaseException | None) -> Awaitable[None] | None:
        return self._seat.vacate()

    async def _work(self) -> None:
        seat, telemetry = self._seat, self._seat.stage.telemetry
        self._end(await (seat.work() if telemetry is None else traced_work(seat, telemetry)))

    def _end(self, ending: Ending) -> None:
        dispatch = self._seat.dispatch
        dispatch.ending = dispatch.ending or ending
        self.stop()
