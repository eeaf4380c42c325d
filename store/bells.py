"""How a reader learns that there may be something new to read."""

from collections.abc import Hashable

from callboard.supervision import Promise


class Bells:
    """A bell carries no data: whoever wakes reads again. Only bells that are awaited exist."""

    def __init__(self) -> None:
        self.awaited: dict[Hashable, Promise[None]] = {}
        self._waiters: dict[Promise[None], int] = {}

    def next_ring(self, name: Hashable) -> Promise[None]:
        bell = self.awaited.get(name)
        if bell is None:
            bell = self.awaited[name] = Promise()
        return bell

    async def wait(self, name: Hashable) -> None:
        bell = self.next_ring(name)
        self._waiters[bell] = self._waiters.get(bell, 0) + 1
        try:
            await bell.wait()
        finally:
            others = self._waiters.pop(bell) - 1
            if others:
                self._waiters[bell] = others
            elif not bell.settled:
                self.ring(name)  # The last waiter was cancelled, and ringing removes the bell.

    def ring(self, name: Hashable) -> None:
        bell = self.awaited.pop(name, None)
        if bell is not None:
            bell.resolve(None)

    def ring_all(self) -> None:
        for name in list(self.awaited):
            self.ring(name)
