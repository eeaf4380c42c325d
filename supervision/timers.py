"""All of a system's timers, in one heap."""

import heapq
import math
from collections.abc import Callable
from typing import Any


class Timer:
    """A pending call. Cancelling one that has fired or was cancelled does nothing."""

    __slots__ = ("_timers", "arguments", "callback", "next_timer", "previous")

    def __init__(
        self, timers: "Timers", callback: Callable[..., object], arguments: tuple[Any, ...]
    ) -> None:
        self._timers = timers
        self.callback: Callable[..., object] | None = callback
        self.arguments = arguments
        # An owner's pending timers are a linked list, which costs far less than a set of one.
        self.previous: Any = None
        self.next_timer: Timer | None = None

    def belong_to(self, owner: Any) -> None:
        """Join the list that starts at `owner.next_timer`, until it fires or is cancelled."""
        self.previous, self.next_timer, owner.next_timer = owner, owner.next_timer, self
        if self.next_timer is not None:
            self.next_timer.previous = self

    def cancel(self) -> None:
        if self.callback is None:
            return
        self.callback, self.arguments = None, ()
        if self.previous is not None:
            self.previous.next_timer = self.next_timer
            if self.next_timer is not None:
                self.next_timer.previous = self.previous
            self.previous = self.next_timer = None
        self._timers.forget_one()


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = 0
        self.pending = 0

    def add(
        self, deadline: float, callback: Callable[..., object], arguments: tuple[Any, ...]
    ) -> Timer:
        timer = Timer(self, callback, arguments)
        self._order += 1
        self.pending += 1
        heapq.heappush(self._heap, (deadline, self._order, timer))
        return timer

    def forget_one(self) -> None:
        self.pending -= 1
        # Most timers are cancelled long before they are due; do not let them pile up.
        if len(self._heap) > 2 * self.pending + 256:
            self._heap = [entry for entry in self._heap if entry[2].callback is not None]
            heapq.heapify(self._heap)

    def next_deadline(self) -> float:
        while self._heap and self._heap[0][2].callback is None:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def fire(self, now: float) -> None:
        # One that is set from here waits for the next round, or `after(0)` could hold the loop.
        newest = self._order
        while self.next_deadline() <= now and self._heap[0][1] <= newest:
            timer = heapq.heappop(self._heap)[2]
            callback, arguments = timer.callback, timer.arguments
            assert callback is not None
            timer.cancel()
            callback(*arguments)
