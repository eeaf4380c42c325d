"""How a reader learns that there may be something new to read."""

from collections.abc import Hashable

from callboard.supervision import Parking, Promise


class Bells:
    """A bell carries no data: whoever wakes reads again. Only bells that are awaited exist."""

    def __init__(self) -> None:
        self.awaited: dict[Hashable, Parking] = {}
        self._promised: dict[Hashable, Promise[None]] = {}

    def next_ring(self, name: Hashable) -> Promise[None]:
        """For actors, which have no task to wait with."""
        promise = self._promised.get(name)
        if promise is None:
            promise = self._promised[name] = Promise()
            self.awaited.setdefault(name, Parking())
        return promise

    async def wait(self, name: Hashable) -> None:
        parking = self.awaited.get(name)
        if parking is None:
            parking = self.awaited[name] = Parking()
        try:
            await parking.park()
        except BaseException:
            if not parking and self.awaited.get(name) is parking and name not in self._promised:
                del self.awaited[name]
            raise

    def ring(self, name: Hashable) -> None:
        parking = self.awaited.pop(name, None)
        if parking is not None:
            parking.wake_all()
            if name in self._promised:
                self._promised.pop(name).resolve(None)

    def ring_all(self) -> None:
        for name in list(self.awaited):
            self.ring(name)
