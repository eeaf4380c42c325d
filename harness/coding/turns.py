"""Searches in several threads take turns.

Each system call lets go of the GIL. Threads that make thousands of them side by side spend most
of their time in handing it over, and take three times as long as they would one after another.
"""

import math
import threading
import time
from typing import Final

TURN_S: Final = 0.01
PATIENCE_S: Final = 0.05  # With a search that is stuck on its disk.

_floor: Final = threading.Lock()
_next_up: Final = threading.Lock()  # Else whoever gave up the floor would take it straight back.


class Turns:
    """One search's turns, inside the block. It never waits long for another's to end."""

    def __init__(self) -> None:
        self._holding = False
        self._ends_at = math.inf

    def __enter__(self) -> None:
        with _next_up:
            self._holding = _floor.acquire(timeout=PATIENCE_S)
        self._ends_at = time.monotonic() + (TURN_S if self._holding else 10 * PATIENCE_S)

    def __exit__(self, *_: object) -> None:
        if self._holding:
            _floor.release()
        self._holding, self._ends_at = False, math.inf

    def give_way(self, now: float) -> None:
        if now >= self._ends_at:
            self.__exit__()
            self.__enter__()
