"""What can go wrong with one request.

`after` counts the events of the stream that are sent first. The default is half of them, and a
negative number counts from the end.
"""

from typing import Literal

from msgspec import Struct


class Fault(Struct, frozen=True):
    """Base of all faults."""


class HttpError(Fault, frozen=True):
    """An error response in the format's own shape, such as a 500 or a 401."""

    status: int = 500
    message: str = "The mock provider failed on purpose."
    code: str | None = None


class RateLimit(Fault, frozen=True):
    """A 429 with `Retry-After`."""

    retry_after_s: float | None = 1


class RejectAttachment(Fault, frozen=True):
    """A 400 for the next request that has an attachment, and each later one that repeats it."""


class Cut(Fault, frozen=True):
    """The connection drops in mid-stream. With `clean`, the body ends in good order instead."""

    after: int | None = None
    clean: bool = False


class Silence(Fault, frozen=True):
    """The stream stays open and says nothing, or only sends a keep-alive now and then."""

    after: int | None = None
    keep_alive_s: float | None = None


class Garbage(Fault, frozen=True):
    """An event that is not JSON, in the middle of the stream."""

    after: int | None = None


class StopEarly(Fault, frozen=True):
    """The provider ends the reply halfway through its last part, and says why."""

    reason: Literal["outputLimit", "contentFilter"] = "outputLimit"


class RawBody(Fault, frozen=True):
    """Exactly these bytes, for imitating a server that bends the format."""

    body: bytes
    status: int = 200
    content_type: str = "text/event-stream"
