"""The bound on concurrent requests of one credential."""

import math
from collections import OrderedDict
from typing import Final

import anyio

MAX_PAUSE_S: Final = 60.0
_GROWTH_PER_SUCCESS: Final = 0.25
_DOUBLING_TIME_S: Final = 60.0


class Throttle:
    """Hands out slots, in turn to each workspace that waits.

    A 429 halves the number of requests in flight. The bound grows back with successes and with
    time. No task of its own is needed: whoever holds a slot sits out the pause.
    """

    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self._limit = float(ceiling)
        self._active = 0
        self._round = 0
        self._grown_at = 0.0
        self._paused_until = -math.inf
        self._waiting: OrderedDict[str, OrderedDict[anyio.Event, None]] = OrderedDict()

    @property
    def limit(self) -> int:
        return int(self._limit)

    async def acquire(self, workspace: str) -> int:
        """Wait for a slot. Return the ticket that `tighten` takes."""
        self._grow(0)
        if self._active < self.limit:
            self._active += 1
        else:
            await self._queue(workspace)
        try:
            while anyio.current_time() < self._paused_until:  # noqa: ASYNC110 - a 429 extends it
                await anyio.sleep_until(self._paused_until)
        except BaseException:
            self.release(succeeded=False)
            raise
        return self._round

    def release(self, *, succeeded: bool) -> None:
        self._active -= 1
        self._grow(_GROWTH_PER_SUCCESS if succeeded else 0)

    def tighten(self, ticket: int, retry_after_s: float | None) -> None:
        """Hear of a 429, before its slot is released. A burst of them counts once."""
        now = anyio.current_time()
        if retry_after_s:
            self._paused_until = max(self._paused_until, now + min(retry_after_s, MAX_PAUSE_S))
        if ticket == self._round:
            self._round += 1
            self._limit = max(1.0, min(self._limit, self._active) / 2)
            self._grown_at = now

    async def _queue(self, workspace: str) -> None:
        granted = anyio.Event()
        line = self._waiting.setdefault(workspace, OrderedDict())
        line[granted] = None
        try:
            await granted.wait()
        except BaseException:
            if granted.is_set():
                self.release(succeeded=False)
            else:
                del line[granted]
                if not line:
                    del self._waiting[workspace]
            raise

    def _grow(self, step: float) -> None:
        """Raise the bound and fill it. Afterwards a slot is free only if nobody waits."""
        if self._limit < self._ceiling:
            now = anyio.current_time()
            doublings = min((now - self._grown_at) / _DOUBLING_TIME_S, 32)
            self._limit = min(self._limit * 2**doublings + step, self._ceiling)
            self._grown_at = now
        while self._waiting and self._active < self.limit:
            workspace, line = self._waiting.popitem(last=False)
            line.popitem(last=False)[0].set()
            self._active += 1
            if line:
                self._waiting[workspace] = line
