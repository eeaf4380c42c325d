"""The life of one actor: start, handle mail, wind down.

Everything here is synchronous and runs on the event loop's thread. A cell never waits: whatever it
would wait for (a task, a child, a timer) calls back into `wind_down` or `Family._advance`.
"""

from collections.abc import Awaitable, Iterable
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Final, TypeVar

from anyio import CancelScope

from callboard.supervision.actor import Actor
from callboard.supervision.errors import ActorError
from callboard.supervision.family import Family
from callboard.supervision.holder import Holder, crashes
from callboard.supervision.mailbox import Asked, current_handler
from callboard.supervision.messages import Snapshot, State
from callboard.supervision.policy import Child
from callboard.supervision.promise import Promise
from callboard.supervision.timers import Timer

if TYPE_CHECKING:
    from callboard.supervision.system import System

M = TypeVar("M")

MESSAGES_PER_TURN: Final = 256
_BURIED: Final[Child[Any]] = Child("", Actor, "temporary")


def _as_exception(error: BaseException) -> Exception:
    """A stray cancellation must not be raised again in those who hear of the crash."""
    if isinstance(error, Exception):
        return error
    stray = ActorError(f"interrupted by {error!r}")
    stray.__cause__ = error
    return stray


class Cell(Holder[M]):
    __slots__ = (
        "_actor",
        "_gone",
        "_grace",
        "_leaving",
        "family",
        "parent",
        "spec",
        "starts",
    )

    def __init__(self, system: "System", spec: Child[M], parent: Family | None) -> None:
        Holder.__init__(self, system, spec.name, spec.capacity)
        self.spec = spec
        self.parent = parent
        self.starts = 0
        self._actor: Actor[M] | None = None
        self.family: Family | None = None
        self._gone: Promise[None] | None = None
        self._grace: Timer | None = None
        self._leaving = False

    @property
    def system(self) -> "System":
        return self._system

    @property
    def state(self) -> State:
        return self._state

    @property
    def depth(self) -> int:
        return len(self._mail or ())

    @property
    def path(self) -> str:
        return self.name if self.parent is None else f"{self.parent.owner.path}/{self.name}"

    def family_of(self, actor: Actor[M]) -> Family:
        if actor is not self._actor or (self.family is not None and self.family.stopping):
            raise ActorError(f"this instance of {self.path} has ended and cannot spawn")
        if self.family is None:
            self.family = Family(self, actor.supervision, Cell)
        return self.family

    def children(self) -> "Iterable[Cell[Any]]":
        return () if self.family is None else self.family.members.values()

    def snapshot(self) -> Snapshot:
        return Snapshot(
            self.name,
            type(self._actor).__name__ if self._actor is not None else "",
            self._state,
            self.depth,
            len(self._tasks or ()),
            max(self.starts - 1, 0),
            [cell.snapshot() for cell in self.children()],
        )

    # Starting

    def start(self) -> None:
        if self._state != "down":
            return
        self._state = "starting"
        self.starts += 1
        self.reason = None
        self._leaving = False
        try:
            actor = self._actor = self._live = self.spec.make(*self.spec.args)
            actor._cell = self
            starting = actor.started()
        except crashes() as error:
            self.crash(error)
            return
        if starting is None:
            self.check_ready()
        else:
            self._hold(starting, None)

    def check_ready(self) -> None:
        """An actor is ready when its own start is done and so are those of its first children."""
        if self._state != "starting" or self._handler is not None:
            return
        if self.family is not None and self.family.starting:
            return
        self._resume()
        if self.parent is not None:
            self.parent.child_moved()
        else:
            self._system.ready.resolve(None)

    # Mail

    def _run(self) -> None:
        self._queued = False
        for _ in range(MESSAGES_PER_TURN):
            if self._mail is None or self._state != "idle":
                return
            item = self._take()
            if type(item) is Asked:
                self._handle(item.message, item.reply)
            else:
                self._handle(item, None)
        self._system.full_turns += 1
        if self._mail is not None:
            self._schedule()

    def _handle(self, message: Any, reply: Promise[Any] | None) -> None:
        assert self._actor is not None
        try:
            if self._system.intercept is not None:
                self._system.intercept(self, message)
            answer = self._actor.receive(message)
        except BaseException as error:
            self._owe(reply)
            if not isinstance(error, crashes()):
                raise
            self.crash(error)
            return
        if type(answer) is CoroutineType:
            self._state = "busy"
            self._hold(answer, reply)
            return
        if reply is not None:
            if isinstance(answer, Promise):
                self._owe(reply)
                answer.on_settled(reply.adopt)
            else:
                reply.resolve(answer)
        if self._leaving or self._closed:
            self._resume()

    def _hold(self, pending: Awaitable[object], reply: Promise[Any] | None) -> None:
        """Keep the mailbox shut while a task awaits `pending`."""
        self._owe(reply)

        async def handle() -> None:
            current_handler.set(self._handler)
            answer = await pending
            if reply is None:
                return
            if isinstance(answer, Promise):
                answer.on_settled(reply.adopt)
            else:
                reply.resolve(answer)

        self._handler = self._start_task(handle)

    def _resume(self) -> None:
        self._state = "idle"
        if self._leaving or (self._closed and self._mail is None):
            self.halt(None)
        elif self._mail is not None:
            self._schedule()

    def _task_ended(self, scope: CancelScope, failure: BaseException | None) -> None:
        if self._tasks is None or scope not in self._tasks or self._system.aborted:
            return
        del self._tasks[scope]
        was_handler = scope is self._handler
        if was_handler:
            self._handler = None
        if failure is not None:
            self.crash(failure)
        elif self._state == "stopping":
            self.wind_down()
        elif was_handler and self._state == "starting":
            self.check_ready()
        elif was_handler:
            self._resume()
            self._run()

    def gone(self) -> Promise[None]:
        if self._gone is None:
            self._gone = Promise.resolved(None) if self._state == "dead" else Promise()
        return self._gone

    # Ending

    def leave(self, actor: Actor[M] | None) -> None:
        if actor is not None and actor is self._live:
            self._leaving = True
            self._system.defer(self._leave_if_idle)

    def _leave_if_idle(self) -> None:
        if self._leaving and self._state == "idle":
            self.halt(None)

    def stop(self) -> Promise[None]:
        self._closed = True
        self._system.defer(self.retire)
        return self.gone() if self._handler is None else self._guard(self.gone())

    def retire(self) -> None:
        """End for good, after the queued mail if that takes less than the grace time."""
        self._closed = True
        if self._state == "down":
            self.bury()
        elif self._mail is None:
            self.halt(None)
        elif self._state != "stopping":
            self._arm_grace()

    def crash_soon(self, error: BaseException) -> None:
        actor = self._live
        if actor is not None:
            self._system.defer(lambda: self.crash(error) if actor is self._live else None)

    def crash(self, error: BaseException) -> None:
        reason = self._report(error)
        if self._state == "starting":
            # It may never start. Those who wait for it hear why, and the plain mail stays.
            self._bounce_asks(reason)
        if self._state == "stopping":
            self.wind_down()
        else:
            self.halt(reason)

    def _report(self, error: BaseException) -> BaseException:
        """Return the instance's first error, which is the reason that it ends."""
        error = _as_exception(error)
        self._system.on_crash(self.path, error)
        if self.reason is None:
            self.reason = error
        return self.reason

    def halt(self, reason: BaseException | None) -> None:
        """End this instance. On a normal stop, a handler under way gets the grace time."""
        if self._state in ("down", "stopping", "dead"):
            return
        self._state = "stopping"
        self.reason = reason
        self._disown()
        if self._grace is not None:
            # The wait for its mail is over. Its tasks get the whole grace time.
            self._disarm_grace()
        for scope in self._tasks or ():
            if reason is not None or scope is not self._handler:
                scope.cancel()
        self.wind_down()

    def wind_down(self) -> None:
        if self._state != "stopping":
            return
        if self._tasks:
            self._arm_grace()
            return
        if self._grace is not None:
            self._disarm_grace()
        if self.family is not None and not self.family.stop_all():
            return
        actor, self._actor, self.family = self._actor, None, None
        if actor is not None and self._call_stopped(actor):
            self._arm_grace()
            return
        self._state = "down"
        if self._owed:
            self._fail_owed()
        if self.parent is None:
            self.bury()
        else:
            self.parent.child_down(self)

    def _call_stopped(self, actor: Actor[M]) -> bool:
        """Return whether the hook is still running."""
        try:
            stopping = actor.stopped(self.reason)
        except crashes() as error:
            self._report(error)
            return False
        if stopping is not None:
            self._hold(stopping, None)
        return stopping is not None

    def _arm_grace(self) -> None:
        if self._grace is None:
            self._grace = self._system.call_later(self.spec.grace_s, self._grace_over)

    def _disarm_grace(self) -> None:
        assert self._grace is not None
        self._grace.cancel()
        self._grace = None

    def _grace_over(self) -> None:
        self._grace = None
        if self._handler is not None and not self._handler.cancel_called:
            self._handler.cancel()
        elif self._state == "stopping":
            # These tasks ignore cancellation. The tree moves on; the system's exit waits for them.
            self._tasks = self._handler = None
        if self._state == "stopping":
            self.wind_down()
        else:
            self.halt(None)

    def bury(self) -> None:
        self._state = "dead"
        self._closed = True
        if self.spec.significant and self.parent is not None:
            self.parent.owner.leave(self.parent.owner._live)
        self.spec = _BURIED  # Whoever keeps the ref must not keep all that the actor was made from.
        while self._mail is not None:
            self._bounce(self._take(), self.reason)
        if self.parent is not None:
            self.parent.remove(self)
        if self._watchers is not None:
            self._tell_watchers()
        if self._gone is not None:
            self._gone.resolve(None)

    def abort(self, reason: BaseException) -> None:
        """The system's tasks are gone. Run no hook, but leave nobody waiting."""
        for cell in list(self.children()):
            cell.abort(reason)
        self.reason = reason
        self._disown()
        self._fail_owed()
        self.bury()
