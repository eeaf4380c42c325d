"""Calling into an event loop that runs on another thread."""

import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import copy_context
from typing import Any, Generic, TypeVar

import anyio
import pykka
import sniffio

from callboard.domain.errors import CallboardError, RuntimeClosed
from callboard.supervision import System

T = TypeVar("T")
V = TypeVar("V")


class Portal(Generic[V]):
    """A thread that holds an async context manager open. Each call gets a pykka future."""

    def __init__(self, manager: Callable[[], AbstractAsyncContextManager[V]], backend: str) -> None:
        self._pid = os.getpid()
        self._guard = threading.Lock()
        self._unanswered: dict[pykka.Future[Any], Callable[[], object] | None] = {}
        self._gone = False
        self._closing = False
        self._rung = False
        self._calls: deque[tuple[Callable[[], Awaitable[Any]], pykka.Future[Any]]] = deque()
        self._bell: anyio.Event
        self._opened: pykka.Future[V] = pykka.ThreadingFuture()
        self._thread = threading.Thread(
            target=copy_context().run,
            args=(self._main, manager, backend),
            name="callboard",
            daemon=True,
        )
        self._unanswered[self._opened] = None
        self._thread.start()
        self.value: V = self._opened.get()

    def submit(
        self, function: Callable[[], Awaitable[T]], answered: Callable[[], object] | None = None
    ) -> pykka.Future[T]:
        """`answered` is called once the future is set, even if the loop ends first."""
        if os.getpid() != self._pid:
            raise RuntimeClosed(
                "This runtime was opened before a fork. Open it in the process that uses it."
            )
        if threading.current_thread() is self._thread:
            raise CallboardError("A blocking call from async code would freeze every run.")
        future: pykka.Future[T] = pykka.ThreadingFuture()
        with self._guard:
            if self._gone:
                raise RuntimeClosed("The runtime is closed.")
            self._unanswered[future] = answered
        self._calls.append((function, future))
        if not self._rung:  # Waking the loop is a system call, and one serves many callers.
            self._rung = True
            self._post(self._ring)
        return future

    def post(self, callback: Callable[[], object]) -> None:
        """Have the loop call this, if it is still there. Safe in a finaliser."""
        if os.getpid() == self._pid:
            self._post(callback)

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._closing = True
            self._post(self._ring)
            self._thread.join()

    def _ring(self) -> None:
        self._bell.set()

    async def _answer(self, function: Callable[[], Awaitable[T]], future: pykka.Future[T]) -> None:
        try:
            future.set(await function())
        except Exception:  # noqa: BLE001 - the future carries it to the caller
            future.set_exception()
        self._settled(future)

    def _settled(self, future: pykka.Future[Any]) -> None:
        if (answered := self._unanswered.pop(future)) is not None:
            answered()

    def _main(self, manager: Callable[[], AbstractAsyncContextManager[V]], backend: str) -> None:
        error: BaseException = RuntimeClosed("The runtime is closed.")
        sniffio.current_async_library_cvar.set(None)  # The opener may be inside another loop.
        try:
            error = anyio.run(self._serve, manager, backend=backend) or error
        except BaseException as failure:  # noqa: BLE001 - the futures carry it to the callers
            error = failure
        with self._guard:
            self._gone = True
        for future in list(self._unanswered):
            future.set_exception((type(error), error, error.__traceback__))
            self._settled(future)

    async def _serve(
        self, manager: Callable[[], AbstractAsyncContextManager[V]]
    ) -> Exception | None:
        self._post = System().post
        self._bell = anyio.Event()
        async with anyio.create_task_group() as tasks:
            try:
                async with manager() as value:
                    self._settled(self._opened)
                    self._opened.set(value)
                    while not self._closing:
                        await self._bell.wait()
                        self._bell, self._rung = anyio.Event(), False
                        while self._calls:
                            tasks.start_soon(self._answer, *self._calls.popleft())
            except Exception as error:  # noqa: BLE001 - returned, so that no group wraps it
                return error
            finally:
                tasks.cancel_scope.cancel()
        return None
