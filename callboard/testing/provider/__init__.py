"""A model provider on loopback that speaks all three wire formats."""

from callboard.testing.provider.faults import (
    Cut,
    Fault,
    Garbage,
    HttpError,
    RateLimit,
    RawBody,
    RejectAttachment,
    Silence,
    StopEarly,
)
from callboard.testing.provider.mock import MockProvider
from callboard.testing.provider.wire import Received

__all__ = [
    "Cut",
    "Fault",
    "Garbage",
    "HttpError",
    "MockProvider",
    "RateLimit",
    "RawBody",
    "Received",
    "RejectAttachment",
    "Silence",
    "StopEarly",
]
