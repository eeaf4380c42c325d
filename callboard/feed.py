"""What the `events` methods return."""

from collections.abc import AsyncIterator, Sequence
from typing import Generic, Self, TypeVar

T = TypeVar("T", covariant=True)


class Feed(Generic[T]):
    """An async iterator that holds no resource: leave it, or cancel a wait and go on later.

    `batches` gives the same items, as many at a time as are ready.
    """

    __slots__ = ("_ready", "batches")

    def __init__(self, batches: AsyncIterator[Sequence[T]]) -> None:
        self.batches = batches
        self._ready: list[T] = []

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._ready:
            self._ready += reversed(await self.batches.__anext__())
        return self._ready.pop()
