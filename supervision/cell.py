"""The life of one actor: start, handle mail, wind down.

Everything here is synchronous and runs on the event loop's thread. A cell never waits: whatever it
would wait for (a task, a child, a timer) calls back into `_wind_down` or `Family.advance`.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Final, TypeVar

from anyio import CancelScope, get_cancelled_exc_class

from callboard.supervision.actor import Actor
from callboard.supervision.errors import ActorError
from callboard.supervision.family import Family
from callboard.supervision.mailbox import Asked, Ref, blocked
from callboard.supervision.messages import Exited, Snapshot, State
from callboard.supervision.policy import Child
from callboard.supervision.promise import Promise
from callboard.supervision.timers import Timer

if TYPE_CHECKING:
    from callboard.supervision.system import System

M = TypeVar("M")

MESSAGES_PER_TURN: Final = 256


class Cell(Ref[M]):
    __slots__ = (
        "_actor",
        "_family",
        "_gone",
        "_grace",
        "_handler",
        "_leaving",
        "_owed",
        "_tasks",
        "_timers",
        "parent",
        "reason",
        "spec",
        "starts",
    )

    def __init__(self, system: "System", spec: Child[M], parent: Family | None) -> None:
        super().__init__(system, spec.name, spec.capacity)
        self.spec = spec
        self.parent = parent
        self.starts = 0
        self.reason: BaseException | None = None
        self._actor: Actor[M] | None = None
        self._family: Family | None = None
        self._gone: Promise[None] | None = None
        self._grace: Timer | None = None
        self._handler: CancelScope | None = None
        self._leaving = False
        # Dicts serve as sets here, because their order is the same in every process.
        self._owed: dict[Promise[Any], None] | None = None
        self._tasks: dict[CancelScope, None] | None = None
        self._timers: list[Timer] | None = None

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

    def family(self) -> Family:
        if self._family is None:
            assert self._actor is not None
            self._family = Family(self, self._actor.supervision, Cell)
        return self._family

    def snapshot(self) -> Snapshot:
        members = self._family.members.values() if self._family else ()
        return Snapshot(
            self.name,
            type(self._actor).__name__ if self._actor is not None else "",
            self._state,
            self.depth,
            len(self._tasks or ()),
            max(self.starts - 1, 0),
            [cell.snapshot() for cell in members],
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
            actor = self._actor = self.spec.make()
            actor._cell = self
            starting = actor.started()
        except Exception as error:  # noqa: BLE001 - the supervisor gets it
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
        if self._family is not None and self._family.starting:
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
        if self._mail is not None:
            self._schedule()

    def _handle(self, message: Any, reply: Promise[Any] | None) -> None:
        assert self._actor is not None
        try:
            if self._system.intercept is not None:
                self._system.intercept(self, message)
            answer = self._actor.receive(message)
        except Exception as error:  # noqa: BLE001 - the supervisor gets it
            self._owe(reply)
            self.crash(error)
            return
        if type(answer) is CoroutineType:
            self._state = "busy"
            self._hold(answer, reply)
            return
        if reply is not None:
            self._answer(reply, answer)
        if self._leaving or self._closed:
            self._resume()

    def _answer(self, reply: Promise[Any], answer: object) -> None:
        if type(answer) is Promise:
            self._owe(reply)
            answer.on_settled(reply.adopt)
        else:
            reply.resolve(answer)

    def _owe(self, reply: Promise[Any] | None) -> None:
        """Remember an unanswered ask, so that it fails if this instance ends first."""
        if reply is not None and not reply.settled:
            if self._owed is None:
                self._owed = {}
            self._owed[reply] = None
            reply.on_settled(self._owed.pop)

    def _hold(self, pending: Awaitable[object], reply: Promise[Any] | None) -> None:
        """Keep the mailbox shut while a task awaits `pending`."""
        self._owe(reply)

        async def handle() -> None:
            blocked.set(self)
            answer = await pending
            if reply is not None:
                self._answer(reply, answer)

        self._handler = self.start_task(handle)

    def _resume(self) -> None:
        self._state = "idle"
        if self._leaving or (self._closed and self._mail is None):
            self.halt(None)
        elif self._mail is not None:
            self._schedule()

    # What an instance owns

    def start_task(self, function: Callable[[], Awaitable[object]]) -> CancelScope:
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
        except Exception as error:  # noqa: BLE001 - the supervisor gets it
            failure = error
        except get_cancelled_exc_class():
            # asyncio lets a foreign cancellation surface here. The actor must not hang on it.
            failure = ActorError("a task was cancelled from outside")
            raise
        finally:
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

    def after(self, delay_s: float, message: object) -> Timer:
        timer = self._system.call_later(delay_s, partial(self._deliver_now, message))
        if self._timers is None:
            self._timers = []
        elif len(self._timers) & (len(self._timers) - 1) == 0:
            self._timers = [kept for kept in self._timers if kept.callback is not None]
        self._timers.append(timer)
        return timer

    def _deliver_now(self, message: object) -> None:
        if self._state == "idle" and self._mail is None:
            self._handle(message, None)
        else:
            self._put(message)

    def upon(self, promise: Promise[Any], message: object) -> None:
        instance = self.starts

        def settled(_: object) -> None:
            if not self._still(instance):
                return
            if promise.error is None:
                self._put(message)
            else:
                self.crash_soon(promise.error)

        promise.on_settled(settled)

    def watch(self, other: Ref[Any]) -> None:
        assert isinstance(other, Cell)
        instance = self.starts

        def exited(_: object) -> None:
            if self._still(instance):
                self._put(Exited(other, other.reason))

        other.gone().on_settled(exited)

    def _still(self, instance: int) -> bool:
        return self.starts == instance and self._state in ("starting", "idle", "busy")

    def gone(self) -> Promise[None]:
        if self._gone is None:
            self._gone = Promise.resolved(None) if self._state == "dead" else Promise()
        return self._gone

    # Ending

    def leave(self) -> None:
        self._leaving = True
        self._system.defer(self._leave_if_idle)

    def _leave_if_idle(self) -> None:
        if self._leaving and self._state == "idle":
            self.halt(None)

    def stop(self) -> Promise[None]:
        self._refuse_deadlock()
        self._closed = True
        self._system.defer(self.retire)
        return self.gone()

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
        instance = self.starts
        self._system.defer(lambda: self.crash(error) if self._still(instance) else None)

    def crash(self, error: BaseException) -> None:
        self._system.on_crash(self.path, error)
        if self._state == "starting":
            # It may never start. Those who wait for it hear why, and the plain mail stays.
            for item in [self._take() for _ in range(self.depth)]:
                if type(item) is Asked:
                    self._bounce(item, error)
                else:
                    self._put(item)
        if self._state == "stopping":
            self.reason = self.reason or error
            self.wind_down()
        else:
            self.halt(error)

    def halt(self, reason: BaseException | None) -> None:
        """End this instance. On a normal stop, a handler under way gets the grace time."""
        if self._state in ("down", "stopping", "dead"):
            return
        self._state = "stopping"
        self.reason = reason
        if self._timers is not None:
            for timer in self._timers:
                timer.cancel()
            self._timers = None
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
            self._grace.cancel()
            self._grace = None
        if self._family is not None and not self._family.stop_all():
            return
        actor, self._actor, self._family = self._actor, None, None
        if actor is not None and self._call_stopped(actor):
            self._arm_grace()
            return
        self._state = "down"
        self._fail_owed()
        if self.parent is None:
            self.bury()
        else:
            self.parent.child_down(self)

    def _call_stopped(self, actor: Actor[M]) -> bool:
        """Return whether the hook is still running."""
        try:
            stopping = actor.stopped(self.reason)
        except Exception as error:  # noqa: BLE001 - the supervisor gets it
            self._system.on_crash(self.path, error)
            self.reason = self.reason or error
            return False
        if stopping is not None:
            self._hold(stopping, None)
        return stopping is not None

    def _arm_grace(self) -> None:
        if self._grace is None:
            self._grace = self._system.call_later(self.spec.grace_s, self._grace_over)

    def _grace_over(self) -> None:
        self._grace = None
        self.halt(None)
        if self._state != "stopping":
            return
        if self._handler is not None and not self._handler.cancel_called:
            self._handler.cancel()
        else:
            # These tasks ignore cancellation. The tree moves on; the system's exit waits for them.
            self._tasks = self._handler = None
        self.wind_down()

    def _fail_owed(self) -> None:
        for reply in list(self._owed or ()):
            reply.reject(self._died(self.reason))

    def bury(self) -> None:
        self._state = "dead"
        self._closed = True
        while self._mail is not None:
            self._bounce(self._take(), self.reason)
        if self.parent is not None:
            self.parent.remove(self)
        if self._gone is not None:
            self._gone.resolve(None)

    def abort(self, reason: BaseException) -> None:
        """The system's tasks are gone. Run no hook, but leave nobody waiting."""
        for cell in list(self._family.members.values()) if self._family else ():
            cell.abort(reason)
        self.reason = reason
        self._fail_owed()
        self.bury()
