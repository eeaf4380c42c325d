"""A result that is not there yet."""

from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

from callboard.supervision.parking import Parking

T = TypeVar("T")
U = TypeVar("U")


class Promise(Generic[T]):
    """Settled once, on the event loop's thread; later attempts are ignored.

    It lets a plain `def` handler answer later without holding a task. Any number of tasks may
    await it, and a waiter that is cancelled leaves it unsettled.
    """

    __slots__ = ("_callbacks", "_parking", "_value", "error", "settled")
    _value: T

    def __init__(self) -> None:
        self.settled = False
        self.error: BaseException | None = None
        self._callbacks: list[Callable[[Promise[T]], object]] | None = None
        self._parking: Parking | None = None

    @staticmethod
    def resolved(value: U) -> "Promise[U]":
        promise: Promise[U] = Promise()
        promise.resolve(value)
        return promise

    @staticmethod
    def rejected(error: BaseException) -> "Promise[Any]":
        """What a handler returns to fail an ask without crashing."""
        promise: Promise[Any] = Promise()
        promise.reject(error)
        return promise

    def resolve(self, value: T) -> None:
        if not self.settled:
            self._value = value
            self._settle()

    def reject(self, error: BaseException) -> None:
        if not self.settled:
            self.error = error
            self._settle()

    def adopt(self, other: "Promise[T]") -> None:
        """Take the outcome of a settled promise."""
        if other.error is None:
            self.resolve(other._value)
        else:
            self.reject(other.error)

    def result(self) -> T:
        """The value of a settled promise, or its error."""
        if self.error is not None:
            raise self.error
        return self._value

    def on_settled(self, callback: "Callable[[Promise[T]], object]") -> None:
        """Callbacks run in the order given, before any waiter. They must not raise."""
        if self.settled:
            callback(self)
        elif self._callbacks is None:
            self._callbacks = [callback]
        else:
            self._callbacks.append(callback)

    def giving(self, value: U) -> "Promise[U]":
        """A promise of `value`, kept when this one is."""
        derived: Promise[U] = Promise()
        self.on_settled(
            lambda _: derived.resolve(value) if self.error is None else derived.reject(self.error)
        )
        return derived

    async def wait(self) -> T:
        if not self.settled:
            if self._parking is None:
                self._parking = Parking()
            await self._parking.park()
        return self.result()

    def __await__(self) -> Generator[Any, None, T]:
        return self.wait().__await__()

    def _settle(self) -> None:
        self.settled = True
        if self._parking is not None:
            self._parking.wake_all()
        if self._callbacks is not None:
            callbacks, self._callbacks = self._callbacks, None
            for callback in callbacks:
                callback(self)
