"""An async feed as an iterator for another thread."""

import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, Final, Generic, TypeVar

import anyio
import pykka

from callboard.feed import Feed
from callboard.portal import Portal

T = TypeVar("T")

BATCHES_AHEAD: Final = 16


class _Forwarder(Generic[T]):
    """The loop's side. It pushes batches unasked, since a round trip costs more than a batch."""

    def __init__(self, batches: AsyncIterator[Sequence[T]]) -> None:
        self._batches = batches
        self._scope: anyio.CancelScope | None = None
        self.queue: SimpleQueue[Sequence[T] | None] = SimpleQueue()

    async def forward(self) -> bool:
        """Go on until the reader is well behind. Return whether there may be more."""
        with anyio.CancelScope() as self._scope:
            async for batch in self._batches:
                self.queue.put(batch)
                if self.queue.qsize() >= BATCHES_AHEAD:
                    return True
        return False

    def cancel(self) -> None:
        if self._scope is not None:
            self._scope.cancel()


class Items(Iterator[T]):
    """Leave it at any point: its task ends when it is garbage."""

    def __init__(self, portal: Portal[Any], feed: Feed[T]) -> None:
        self._portal = portal
        self._forwarder = _Forwarder(feed.batches)
        self._ready: deque[T] = deque()
        self._stretch: pykka.Future[bool] | None = None
        self._ended = False
        self._finaliser = weakref.finalize(self, portal.post, self._forwarder.cancel)

    def __next__(self) -> T:
        while not self._ready:
            forwarder, queue = self._forwarder, self._forwarder.queue
            if self._ended:
                raise StopIteration
            if self._stretch is None:
                self._stretch = self._portal.submit(forwarder.forward, partial(queue.put, None))
            if (batch := queue.get()) is not None:
                self._ready += batch
                continue
            stretch, self._stretch = self._stretch, None
            if not stretch.get():
                self._ended = True
                self._finaliser.detach()
        return self._ready.popleft()
