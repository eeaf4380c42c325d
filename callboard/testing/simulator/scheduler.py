"""Trio on a virtual clock, with the order of its tasks taken from a seed.

Trio has no public way to seed its scheduler. These are the two names that it sets itself when it
runs under Hypothesis.
"""

import gc
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from random import Random
from typing import Any, Final

import trio
import trio._core._run as trio_run
from trio.testing import MockClock

MAX_ROUNDS: Final = 300_000

_one_at_a_time: Final = threading.Lock()


class _Shuffler(Random):
    """Other threads may be running trio too. They must not draw from the seeded generator."""

    def __init__(self, seed: int, spinning: Callable[[], None]) -> None:
        super().__init__()
        self._seeded = Random(f"schedule {seed}")
        self._thread = threading.get_ident()
        self._spinning = spinning
        self._rounds = 0

    def shuffle(self, tasks: Any) -> None:
        if threading.get_ident() != self._thread:
            super().shuffle(tasks)
            return
        self._rounds += 1
        if self._rounds == MAX_ROUNDS:
            self._spinning()
        if len(tasks) > 1:
            self._seeded.shuffle(tasks)


def run_seeded(
    main: Callable[[], Awaitable[None]], seed: int, spinning: Callable[[], None]
) -> None:
    """`spinning` is called if the tasks never come to rest."""
    if trio.lowlevel.in_trio_run():
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run_seeded, main, seed, spinning).result()
    internals = vars(trio_run)
    with _one_at_a_time:
        seeded = {"_r": _Shuffler(seed, spinning), "_ALLOW_DETERMINISTIC_SCHEDULING": True}
        before = {name: internals[name] for name in seeded}
        internals.update(seeded)
        # Trio starts a task for each async generator that is collected, whenever that may be.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return Context().run(lambda: trio.run(main, clock=MockClock(autojump_threshold=0)))
        finally:
            internals.update(before)
            if collecting:
                gc.enable()
