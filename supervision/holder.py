"""What an actor's instance owns, and what ends with it: tasks, timers, watches and owed answers."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from anyio import CancelScope, get_cancelled_exc_class

from callboard.supervision.actor import Actor
from callboard.supervision.mailbox import Ref
from callboard.supervision.messages import Exited
from callboard.supervision.promise import Promise
from callboard.supervision.timers import Timer

if TYPE_CHECKING:
    from callboard.supervision.system import System

M = TypeVar("M")


def crashes() -> tuple[type[BaseException], ...]:
    """What goes to the supervisor. `KeyboardInterrupt` and `SystemExit` go to the host.

    On asyncio, a future that somebody else cancelled raises a cancellation in whoever reads it.
    Let through, that would cancel every task of the system.
    """
    return (Exception, get_cancelled_exc_class())


class Holder(Ref[M]):
    __slots__ = ("_live", "_owed", "_tasks", "_watchers", "_watching", "next_timer")

    def __init__(self, system: "System", name: str, capacity: int) -> None:
        Ref.__init__(self, system, name, capacity)
        # The instance, but only until it begins to end.
        self._live: Actor[M] | None = None
        self.next_timer: Timer | None = None
        # Dicts serve as sets here, because their order is the same in every process.
        self._owed: dict[Promise[Any], None] | None = None
        self._tasks: dict[CancelScope, None] | None = None
        self._watchers: dict[Holder[Any], None] | None = None
        self._watching: dict[Holder[Any], None] | None = None

    def crash_soon(self, error: BaseException) -> None:
        raise NotImplementedError

    def _task_ended(self, scope: CancelScope, failure: BaseException | None) -> None:
        raise NotImplementedError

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
        except crashes() as error:
            failure = error
        except BaseException as error:  # noqa: BLE001 - it is raised in the host
            self._system.interrupt(error)
        self._system.context.run(self._task_ended, scope, failure)

    def after(self, actor: Actor[M], delay_s: float, message: object) -> Timer:
        timer = self._system.call_later(delay_s, Holder._deliver_now, self, message)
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
        assert isinstance(other, Holder)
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

    def _fail_owed(self) -> None:
        for reply in list(self._owed or ()):
            reply.reject(self._died(self.reason))
