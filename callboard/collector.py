"""Sparing Python's garbage collector the work of a recovery."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

# Collections of the middle generation between two full ones. Python's own default is 10.
SELDOM: Final = 1_009


@contextmanager
def few_full_collections() -> Iterator[None]:
    """For a burst of objects that will all live on, in which a full collection finds nothing.

    Young objects are collected as usual. A threshold that the host sets meanwhile is kept.
    """
    young, middle, before = gc.get_threshold()
    if before >= SELDOM:
        yield
        return
    gc.set_threshold(young, middle, SELDOM)
    try:
        yield
    finally:
        young, middle, now = gc.get_threshold()
        if now == SELDOM:
            gc.set_threshold(young, middle, before)
