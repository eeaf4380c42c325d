"""An actor's address, and the bounded queue behind it."""

from collections import deque
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from anyio.lowlevel import checkpoint

from callboard.supervision.errors import ActorDied, AskTimeout, Deadlock, MailboxFull
from callboard.supervision.messages import Ask, State
from callboard.supervision.promise import Promise

if TYPE_CHECKING:
    from callboard.supervision.system import System

M = TypeVar("M", contravariant=True)
R = TypeVar("R")

# Set in the task of an `async def` handler to the mailbox that it blocks.
blocked: "ContextVar[Ref[Any] | None]" = ContextVar("blocked", default=None)


class Asked:
    __slots__ = ("message", "reply")

    def __init__(self, message: object, reply: Promise[Any]) -> None:
        self.message = message
        self.reply = reply


class Ref(Generic[M]):
    """The address of an actor. It and the queued mail survive a restart.

    Use it only on the event loop's thread; other threads go through `System.post`.
    """

    __slots__ = ("_capacity", "_closed", "_mail", "_queued", "_room", "_state", "_system", "name")

    def __init__(self, system: "System", name: str, capacity: int) -> None:
        self.name = name
        self._system = system
        self._capacity = capacity
        self._state: State = "down"
        self._closed = False
        self._queued = False
        # An empty deque is larger than all the rest of an idle actor.
        self._mail: deque[Any] | None = None
        self._room: Promise[None] | None = None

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
            await self._wait_for_room(None)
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
        return reply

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
        else:
            self._refuse_deadlock()
            if self._full():
                timeout_s = await self._wait_for_room(timeout_s)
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
            self._bounce(item, None)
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
        if self._room is not None and len(mail) <= self._capacity // 2:
            room, self._room = self._room, None
            room.resolve(None)
        return item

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

    def _refuse_deadlock(self) -> None:
        if blocked.get() is self and self._state in ("busy", "starting"):
            raise Deadlock(f"{self.path} awaits itself inside a handler")

    async def _wait_for_room(self, timeout_s: float | None) -> float | None:
        """Return what is left of the time-out."""
        self._refuse_deadlock()
        while self._full():
            if self._room is None:
                self._room = Promise()
            began = self._system.clock()
            await self._within(self._room.giving(None), timeout_s)
            if timeout_s is not None:
                timeout_s -= self._system.clock() - began
        return timeout_s

    async def _within(self, promise: Promise[R], timeout_s: float | None) -> R:
        if timeout_s is None:
            return await promise.wait()
        timer = self._system.call_later(
            timeout_s, lambda: promise.reject(AskTimeout(f"{self.path} did not answer in time"))
        )
        try:
            return await promise.wait()
        finally:
            timer.cancel()
