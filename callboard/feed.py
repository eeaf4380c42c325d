"""What the `events` methods return."""

from collections.abc import AsyncIterator, Sequence
from typing import Generic, TypeVar

T = TypeVar("T", covariant=True)


class Feed(Generic[T]):
    """An async iterator that holds no resource, so it can be left or cancelled at any point.

    `batches` gives the same items, as many at a time as are ready.
    """

    __slots__ = ("_items", "batches")

    def __init__(self, batches: AsyncIterator[Sequence[T]]) -> None:
        self.batches = batches
        self._items = _flat(batches)

    def __aiter__(self) -> AsyncIterator[T]:
        return self._items

    async def __anext__(self) -> T:
        return await anext(self._items)


async def _flat(batches: AsyncIterator[Sequence[T]]) -> AsyncIterator[T]:
    async for batch in batches:
        for item in batch:
            yield item
