"""An actor's address, and the bounded queue behind it."""

from collections import OrderedDict, deque
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from anyio import CancelScope
from anyio.lowlevel import checkpoint

from callboard.supervision.errors import ActorDied, AskTimeout, Deadlock, MailboxFull
from callboard.supervision.messages import Ask, State
from callboard.supervision.promise import Promise

if TYPE_CHECKING:
    from callboard.supervision.system import System

M = TypeVar("M", contravariant=True)
R = TypeVar("R")

# In the task of an `async def` handler or hook, and in those nested in it: that task's scope.
current_handler: ContextVar[CancelScope | None] = ContextVar("current_handler", default=None)


class Asked:
    __slots__ = ("message", "reply")

    def __init__(self, message: object, reply: Promise[Any]) -> None:
        self.message = message
        self.reply = reply


class _OwnPromise(Promise[R]):
    """What a handler gets from its own actor. It may pass this on, but not wait for it."""

    __slots__ = ("_ref",)

    def __init__(self, ref: "Ref[Any]", promise: Promise[R]) -> None:
        super().__init__()
        self._ref = ref
        promise.on_settled(self.adopt)

    async def wait(self) -> R:
        if not self.settled:
            self._ref._refuse_deadlock()
        return await super().wait()


class Ref(Generic[M]):
    """The address of an actor. It and the queued mail survive a restart.

    Use it only on the event loop's thread; other threads go through `System.post`.
    """

    __slots__ = (
        "_capacity",
        "_closed",
        "_handler",
        "_mail",
        "_outside",
        "_queued",
        "_state",
        "_system",
        "name",
        "reason",
    )

    def __init__(self, system: "System", name: str, capacity: int) -> None:
        self.name = name
        self._system = system
        self._capacity = capacity
        self._state: State = "down"
        self._closed = False
        self._queued = False
        # An empty deque is larger than all the rest of an idle actor.
        self._mail: deque[Any] | None = None
        # Mail whose senders wait for room, in order of arrival, by the promise that each awaits.
        self._outside: OrderedDict[Promise[Any], object] | None = None
        self._handler: CancelScope | None = None
        self.reason: BaseException | None = None

    @property
    def alive(self) -> bool:
        """Whether it still takes mail, as it does during a restart."""
        return not self._closed

    @property
    def path(self) -> str:
        raise NotImplementedError

    def stop(self) -> Promise[None]:
        """Let it finish its queued mail within its grace time, then end it for good."""
        raise NotImplementedError

    def tell(self, message: M) -> None:
        """Queue a message, or raise `MailboxFull`. Mail for a dead actor is a dead letter."""
        mail = self._mail
        if mail is None or self._closed:
            self._put(message)
        elif len(mail) < self._capacity:
            # Mail is waiting, so whatever will read it has been arranged already.
            mail.append(message)
        else:
            raise self._full_error()

    async def send(self, message: M) -> None:
        """Queue a message, waiting for room if need be."""
        if self._full():
            await self._queue_outside(message, Promise(), None)
        else:
            self._put(message)

    @overload
    def call(self, message: Ask[R]) -> Promise[R]: ...
    @overload
    def call(self, message: M) -> Promise[Any]: ...
    def call(self, message: object) -> Promise[Any]:
        """Ask without waiting. A full mailbox rejects the promise."""
        if self._full():
            return Promise.rejected(self._full_error())
        reply: Promise[Any] = Promise()
        self._put(Asked(message, reply))
        return reply if self._handler is None else self._guard(reply)

    @overload
    async def ask(self, message: Ask[R], timeout_s: float | None = 30) -> R: ...
    @overload
    async def ask(self, message: M, timeout_s: float | None = 30) -> Any: ...
    async def ask(self, message: object, timeout_s: float | None = 30) -> Any:
        """Wait for room, and then for the answer, for at most `timeout_s` in all."""
        system = self._system
        reply: Promise[Any] = Promise()
        if self._state == "idle" and self._mail is None and not self._closed:
            # Nothing is ahead of this message, so the asker's task can do the pump's work.
            system.context.run(self._handle, message, reply)
            if reply.settled:
                system.inline_asks += 1
                if not system.inline_asks & 127:
                    await checkpoint()
                return reply.result()
        elif self._full():
            return await self._queue_outside(Asked(message, reply), reply, timeout_s)
        else:
            self._refuse_deadlock()
            self._put(Asked(message, reply))
        return await self._within(reply, timeout_s)

    def __repr__(self) -> str:
        return f"<Ref {self.path}>"

    def _handle(self, message: object, reply: Promise[Any] | None) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        raise NotImplementedError

    def _put(self, item: object) -> None:
        """Queue past the bound."""
        if self._closed:
            self._bounce(item, self.reason)
            return
        if self._mail is None:
            self._mail = deque()
        self._mail.append(item)
        self._schedule()

    def _schedule(self) -> None:
        if self._state == "idle" and not self._queued:
            self._queued = True
            self._system.defer(self._run)

    def _take(self) -> Any:
        mail = self._mail
        assert mail
        item = mail.popleft()
        if not mail:
            self._mail = None
        if self._outside is not None:
            self._admit()
        return item

    def _admit(self) -> None:
        while self._outside and not self._full():
            promise, item = self._outside.popitem(last=False)
            if not promise.settled:
                self._put(item)
                if type(item) is not Asked:
                    promise.resolve(None)
        if not self._outside:
            self._outside = None

    def _bounce_asks(self, reason: BaseException) -> None:
        mail = self._mail or ()
        self._mail = deque(item for item in mail if type(item) is not Asked) or None
        for item in mail:
            if type(item) is Asked:
                self._bounce(item, reason)
        self._admit()

    def _bounce(self, item: object, reason: BaseException | None) -> None:
        if isinstance(item, Asked):
            item.reply.reject(self._died(reason))
            item = item.message
        self._system.dead_letter(self.path, item)

    def _died(self, reason: BaseException | None) -> ActorDied:
        error = ActorDied(f"{self.path} " + ("stopped" if reason is None else f"died: {reason!r}"))
        error.__cause__ = reason
        return error

    def _full(self) -> bool:
        return self._mail is not None and len(self._mail) >= self._capacity and not self._closed

    def _full_error(self) -> MailboxFull:
        return MailboxFull(f"{self.path} already holds {self._capacity} messages")

    def _in_own_handler(self) -> bool:
        return self._handler is not None and current_handler.get() is self._handler

    def _refuse_deadlock(self) -> None:
        if self._in_own_handler():
            raise Deadlock(f"{self.path} awaits itself inside a handler")

    def _guard(self, promise: Promise[R]) -> Promise[R]:
        return _OwnPromise(self, promise) if self._in_own_handler() else promise

    async def _queue_outside(
        self, item: object, promise: Promise[Any], timeout_s: float | None
    ) -> Any:
        self._refuse_deadlock()
        if self._outside is None:
            self._outside = OrderedDict()
        outside = self._outside
        outside[promise] = item
        try:
            return await self._within(promise, timeout_s)
        finally:
            outside.pop(promise, None)

    async def _within(self, promise: Promise[R], timeout_s: float | None) -> R:
        if timeout_s is None or promise.settled:
            return await promise.wait()
        timer = self._system.call_later(
            timeout_s, lambda: promise.reject(AskTimeout(f"{self.path} did not answer in time"))
        )
        try:
            return await promise.wait()
        finally:
            timer.cancel()
