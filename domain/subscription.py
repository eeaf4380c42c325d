"""The embedding program's own reactions."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec import Struct

from callboard.domain.published import DomainEvent


class Subscription(Struct, frozen=True):
    """It hears the events of these `types`, or all if there are none."""

    name: str
    handler: Callable[[Any], object]
    types: tuple[type, ...]
    attempts: int
    timeout_s: float


class DeadLetter(Struct, frozen=True, kw_only=True):
    """An event that a subscriber kept failing on, with the last of its errors."""

    id: str
    subscriber: str
    event: DomainEvent
    error: str
    attempts: int
    at: datetime
