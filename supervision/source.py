"""The one source of wall time, randomness and ids."""

import random
import time


class Source:
    """A simulation passes a seed and overrides `now`. Durations come from the event loop."""

    def __init__(self, seed: int | None = None) -> None:
        self.random = random.Random(seed)
        self._last_id = 0

    def now(self) -> float:
        """Seconds since the Unix epoch."""
        return time.time()

    def new_id(self, after: str | None = None) -> str:
        """32 hex digits that sort after every earlier id of this source, and after `after`.

        The first 48 bits are milliseconds, so ids also sort by age across processes.
        """
        noise = self.random.getrandbits(80)
        floor = self._last_id if after is None else max(self._last_id, int(after, 16))
        self._last_id = max(int(self.now() * 1000) << 80 | noise >> 1, floor + 1 + (noise >> 32))
        return f"{self._last_id:032x}"
