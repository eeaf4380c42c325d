"""The life of one actor: start, handle mail, wind down.

Everything here is synchronous and runs on the event loop's thread. A cell never waits: whatever it
would wait for (a task, a child, a timer) calls back into `wind_down` or `Family._advance`.
"""

from collections.abc import Awaitable, Callable, Iterable
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Final, TypeVar

from anyio import CancelScope, get_cancelled_exc_class

from callboard.supervision.actor import Actor
from callboard.supervision.errors import ActorError
from callboard.supervision.family import Family
from callboard.supervision.mailbox import Asked, Ref, current_handler
from callboard.supervision.messages import Exited, Snapshot, State
from callboard.supervision.policy import Child
from callboard.supervision.promise import Promise
from callboard.supervision.timers import Timer

if TYPE_CHECKING:
    from callboard.supervision.system import System

M = TypeVar("M")

MESSAGES_PER_TURN: Final = 256
_BURIED: Final[Child[Any]] = Child("", Actor, "temporary")


def _crashes() -> tuple[type[BaseException], ...]:
    """What goes to the supervisor. `KeyboardInterrupt` and `SystemExit` go to the host.

    On asyncio, a future that somebody else cancelled raises a cancellation in whoever reads it.
    Let through, that would cancel every task of the system.
    """
    return (Exception, get_cancelled_exc_class())


def _as_exception(error: BaseException) -> Exception:
    """A stray cancellation must not be raised again in those who hear of the crash."""
    if isinstance(error, Exception):
        return error
    stray = ActorError(f"interrupted by {error!r}")
    stray.__cause__ = error
    return stray


class Cell(Ref[M]):
    __slots__ = (
        "_actor",
        "_gone",
        "_grace",
        "_leaving",
        "_live",
        "_owed",
        "_tasks",
        "_watchers",
        "_watching",
        "family",
        "next_timer",
        "parent",
        "spec",
        "starts",
    )

    def __init__(self, system: "System", spec: Child[M], parent: Family | None) -> None:
        Ref.__init__(self, system, spec.name, spec.capacity)
        self.spec = spec
        self.parent = parent
        self.starts = 0
        self._actor: Actor[M] | None = None
        # The same instance, but only until it begins to end.
        self._live: Actor[M] | None = None
        self.family: Family | None = None
        self._gone: Promise[None] | None = None
        self._grace: Timer | None = None
        self._leaving = False
        self.next_timer: Timer | None = None
        # Dicts serve as sets here, because their order is the same in every process.
        self._owed: dict[Promise[Any], None] | None = None
        self._tasks: dict[CancelScope, None] | None = None
        self._watchers: dict[Cell[Any], None] | None = None
        self._watching: dict[Cell[Any], None] | None = None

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
        except _crashes() as error:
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
            if not isinstance(error, _crashes()):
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

    def _owe(self, reply: Promise[Any] | None) -> None:
        """Remember an unanswered ask, so that it fails if this instance ends first."""
        if reply is not None and not reply.settled:
            if self._owed is None:
                self._owed = {}
            self._owed[reply] = None
            reply.on_settled(self._answered)

    def _answered(self, reply: Promise[Any]) -> None:
        assert self._owed is not None
        del self._owed[reply]
        self._owed = self._owed or None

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

    # What an instance owns

    def start_task(self, actor: Actor[M], function: Callable[[], Awaitable[object]]) -> CancelScope:
        return self._start_task(function) if actor is self._live else CancelScope()

    def _start_task(self, function: Callable[[], Awaitable[object]]) -> CancelScope:
        scope = CancelScope()
        if self._tasks is None:
            self._tasks = {}
        self._tasks[scope] = None
        self._system.start_task(self._task, function, scope)
        return scope

    async def _task(self, function: Callable[[], Awaitable[object]], scope: CancelScope) -> None:
        failure: BaseException | None = None
        try:
            with scope:
                await function()
        except _crashes() as error:
            failure = error
        except BaseException as error:  # noqa: BLE001 - it is raised in the host
            self._system.interrupt(error)
        self._system.context.run(self._task_ended, scope, failure)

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

    def after(self, actor: Actor[M], delay_s: float, message: object) -> Timer:
        timer = self._system.call_later(delay_s, Cell._deliver_now, self, message)
        if actor is self._live:
            timer.belong_to(self)
        else:
            timer.cancel()
        return timer

    def _deliver_now(self, message: object) -> None:
        if self._state == "idle" and self._mail is None:
            self._handle(message, None)
        else:
            self._put(message)

    def settled(self, actor: Actor[M], promise: Promise[Any], message: object) -> None:
        if actor is not self._live:
            return
        if promise.error is None:
            self._put(message)
        else:
            self.crash_soon(promise.error)

    def watch(self, actor: Actor[M], other: Ref[Any]) -> None:
        assert isinstance(other, Cell)
        if actor is not self._live:
            return
        if other._state == "dead":
            self._put(Exited(other, other.reason))
            return
        if self._watching is None:
            self._watching = {}
        if other._watchers is None:
            other._watchers = {}
        self._watching[other] = other._watchers[self] = None

    def _disown(self) -> None:
        """End the instance's timers and watches."""
        self._live = None
        while self.next_timer is not None:
            self.next_timer.cancel()
        if self._watching is not None:
            for other in self._watching:
                if other._watchers is not None:
                    del other._watchers[self]
            self._watching = None

    def _tell_watchers(self) -> None:
        watchers, self._watchers = self._watchers, None
        for watcher in watchers or ():
            assert watcher._watching is not None
            del watcher._watching[self]
            watcher._put(Exited(self, self.reason))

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
        except _crashes() as error:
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

    def _fail_owed(self) -> None:
        for reply in list(self._owed or ()):
            reply.reject(self._died(self.reason))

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
