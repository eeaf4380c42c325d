"""Where blocking work runs: in pykka actors, or inline in a simulation."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, Final, Protocol, TypeVar

import anyio
import pykka

from callboard.supervision.errors import ActorDied
from callboard.supervision.promise import Promise

T = TypeVar("T")

Post = Callable[[Callable[[], object]], None]

THREADS_PER_POOL: Final = 64


class Hosted(Protocol):
    """A started pykka actor, as the event loop sees it."""

    started: Promise[None]
    ended: Promise[None]

    def ask(self, message: object) -> Promise[Any]: ...

    def stop(self) -> None: ...


class Executor(Protocol):
    def host(self, actor_class: type[pykka.ThreadingActor], *args: Any) -> Hosted: ...

    async def run(self, function: Callable[[], T], pool: str) -> T:
        """Call `function` in the named pool. Cancelling abandons a call that has begun."""

    def close(self) -> None: ...


def _attempt(function: Callable[[], T], promise: Promise[T]) -> Callable[[], None]:
    """Call `function` now, and return the step that settles `promise` with its outcome."""
    try:
        return partial(promise.resolve, function())
    except BaseException as error:  # noqa: BLE001 - the promise carries it to the caller
        return partial(promise.reject, error)


class _Job:
    __slots__ = ("message", "reply")

    def __init__(self, message: object) -> None:
        self.message = message
        self.reply: Promise[Any] = Promise()


@cache
def _reporting(actor_class: Any) -> Any:
    """A subclass that reports to the event loop, which cannot wait on a pykka future."""

    class Reporting(actor_class):  # type: ignore[misc]
        use_daemon_thread = True
        # pykka's hook for actor types. Its own `Queue` is in Python, and slower to wake a thread.
        _create_actor_inbox: Any = staticmethod(SimpleQueue)

        def __init__(self, host: "_InThread", *args: Any) -> None:
            super().__init__(*args)
            self.__host = host

        def on_start(self) -> None:
            self.__host.thread = threading.current_thread()
            self.__host.post(_attempt(super().on_start, self.__host.started))

        def on_receive(self, message: Any) -> Any:
            if type(message) is not _Job:
                return super().on_receive(message)
            handle = partial(super().on_receive, message.message)
            return self.__host.post(_attempt(handle, message.reply))

        def on_stop(self) -> None:
            self.__host.post(_attempt(super().on_stop, self.__host.ended))

        def on_failure(self, kind: Any, error: Any, traceback: Any) -> None:
            try:
                super().on_failure(kind, error, traceback)
            finally:
                self.__host.post(partial(self.__host.ended.reject, error))

    Reporting.__name__ = actor_class.__name__
    return Reporting


class _InThread:
    thread: threading.Thread

    def __init__(self, post: Post, actor_class: type[pykka.ThreadingActor], *args: Any) -> None:
        self.post = post
        self.started: Promise[None] = Promise()
        self.ended: Promise[None] = Promise()
        self._owed: dict[Promise[Any], None] = {}
        self._ref: pykka.ActorRef[Any] = _reporting(actor_class).start(self, *args)
        self.ended.on_settled(self._ended)

    def ask(self, message: object) -> Promise[Any]:
        job = _Job(message)
        self._owed[job.reply] = None
        job.reply.on_settled(self._owed.pop)
        with suppress(pykka.ActorDeadError):
            self._ref.tell(job)
        if self.ended.settled:
            self._ended(self.ended)
        return job.reply

    def stop(self) -> None:
        self._ref.stop(block=False)

    def _ended(self, ended: Promise[None]) -> None:
        # Its last hook has returned, so this takes no time.
        self.thread.join()
        for reply in list(self._owed):
            reply.reject(ended.error or ActorDied(f"{self._ref.actor_class.__name__} stopped"))


class _Worker(pykka.ThreadingActor):
    def on_receive(self, message: Callable[[], object]) -> object:
        return message()


class _Pool:
    """Up to `THREADS_PER_POOL` workers, started as they are needed."""

    def __init__(self, post: Post) -> None:
        self._post = post
        self._idle: list[_InThread] = []
        self._closed = False
        self._slots = anyio.Semaphore(THREADS_PER_POOL, fast_acquire=True)

    async def run(self, function: Callable[[], T]) -> T:
        async with self._slots:
            worker = self._idle.pop() if self._idle else _InThread(self._post, _Worker)
            reply: Promise[T] = worker.ask(partial(copy_context().run, function))
            try:
                return await reply.wait()
            finally:
                if reply.settled and not self._closed:
                    self._idle.append(worker)
                else:
                    # A call that hangs must not use up the pool: its thread ends when it returns.
                    worker.stop()

    def close(self) -> None:
        self._closed = True
        for worker in self._idle:
            worker.stop()
        while self._idle:
            self._idle.pop().thread.join()


class ThreadExecutor:
    """Each hosted actor and each pool worker is a pykka actor with a thread of its own."""

    def __init__(self, post: Post) -> None:
        self._post = post
        self._pools: dict[str, _Pool] = {}
        self._hosted: dict[Promise[None], _InThread] = {}

    def host(self, actor_class: type[pykka.ThreadingActor], *args: Any) -> Hosted:
        hosted = _InThread(self._post, actor_class, *args)
        self._hosted[hosted.ended] = hosted
        hosted.ended.on_settled(self._hosted.pop)
        return hosted

    async def run(self, function: Callable[[], T], pool: str) -> T:
        if pool not in self._pools:
            self._pools[pool] = _Pool(self._post)
        return await self._pools[pool].run(function)

    def close(self) -> None:
        for hosted in self._hosted.values():
            hosted.stop()
        for pool in self._pools.values():
            pool.close()


class _Inline:
    def __init__(self, actor: pykka.ThreadingActor) -> None:
        self._actor = actor
        self.started: Promise[None] = Promise()
        self.ended: Promise[None] = Promise()
        _attempt(actor.on_start, self.started)()

    def ask(self, message: object) -> Promise[Any]:
        reply: Promise[Any] = Promise()
        _attempt(partial(self._actor.on_receive, message), reply)()
        return reply

    def stop(self) -> None:
        _attempt(self._actor.on_stop, self.ended)()


class InlineExecutor:
    """Does all blocking work on the event loop's thread, so that a run can be replayed."""

    def host(self, actor_class: type[pykka.ThreadingActor], *args: Any) -> Hosted:
        return _Inline(actor_class(*args))

    async def run(self, function: Callable[[], T], pool: str) -> T:
        return function()

    def close(self) -> None:
        """There are no threads to end."""
