"""How a reader learns that there may be something new to read."""

from collections.abc import Awaitable, Hashable

from callboard.supervision import Parking, Promise


class _Bell(Parking):
    __slots__ = ("awaited", "name", "promise")

    def __init__(self, awaited: "dict[Hashable, _Bell]", name: Hashable) -> None:
        self.awaited = awaited
        self.name = name
        self.promise: Promise[None] | None = None

    def leave(self, waiter: object) -> None:
        del self[waiter]
        if not self and self.promise is None:
            del self.awaited[self.name]


class Bells:
    """A bell carries no data: whoever wakes reads again. Only bells that are awaited exist."""

    def __init__(self) -> None:
        self.awaited: dict[Hashable, _Bell] = {}

    def next_ring(self, name: Hashable) -> Promise[None]:
        """For actors, which have no task to wait with."""
        bell = self._bell(name)
        if bell.promise is None:
            bell.promise = Promise()
        return bell.promise

    def wait(self, name: Hashable) -> Awaitable[object]:
        """Await the result at once."""
        return self._bell(name).park()

    def ring(self, name: Hashable) -> None:
        bell = self.awaited.pop(name, None)
        if bell is not None:
            bell.wake_all()
            if bell.promise is not None:
                bell.promise.resolve(None)

    def ring_all(self) -> None:
        for name in list(self.awaited):
            self.ring(name)

    def _bell(self, name: Hashable) -> _Bell:
        bell = self.awaited.get(name)
        if bell is None:
            bell = self.awaited[name] = _Bell(self.awaited, name)
        return bell
