"""The seam between a client and a dispatcher: a name and JSON go in, and JSON comes out."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol


class Frame(NamedTuple):
    """A batch of a stream. `items` is a JSON array, and `cursor` is the place just after it."""

    cursor: str
    items: bytes


Frames = AsyncGenerator[Frame, None]


class Dropped(Exception):
    """The request went out, and no whole answer came back."""


class Transport(Protocol):
    """Raises the operation's own error, `Unreachable` if nothing was sent, or else `Dropped`."""

    async def call(self, operation: str, arguments: bytes) -> bytes: ...

    def stream(self, operation: str, arguments: bytes, cursor: str | None) -> Frames:
        """It ends only if the feed does. With a `cursor`, it goes on from there."""

    async def aclose(self) -> None: ...
