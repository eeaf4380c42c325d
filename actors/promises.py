"""Waiting for several promises without a task."""

from collections.abc import Sequence
from typing import Any

from callboard.supervision import Promise


def all_of(promises: Sequence[Promise[Any]]) -> Promise[None]:
    """Kept when all of them are, and rejected when the first of them is."""
    joined: Promise[None] = Promise()
    left = len(promises)

    def settled(promise: Promise[Any]) -> None:
        nonlocal left
        left -= 1
        if promise.error is not None:
            joined.reject(promise.error)
        elif not left:
            joined.resolve(None)

    for promise in promises:
        promise.on_settled(settled)
    return joined if promises else Promise.resolved(None)
