"""JSON lines from another program: split anywhere, of any shape, and not always JSON."""

import json
from typing import Any, Final

import msgspec

from callboard.domain.model import ModelError
from callboard.domain.text import scrub

MAX_LINE_BYTES: Final = 128 * 2**20  # An attachment of the largest size, in base64, twice over.

Json = dict[str, Any]


class LineSplitter:
    """A line over `max_bytes` is given in pieces if that is harmless, and else ends the run."""

    def __init__(self, max_bytes: int = MAX_LINE_BYTES, *, in_pieces: bool = False) -> None:
        self._max_bytes = max_bytes
        self._in_pieces = in_pieces
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that are now whole, less the blank ones. An empty chunk is the end."""
        *lines, rest = (chunk or b"\n").split(b"\n")
        if lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        if len(self._partial) > self._max_bytes:
            if not self._in_pieces:
                why = f"The program printed a line of more than {self._max_bytes:,} bytes."
                raise ModelError(why, "refused", code="lineLimit")
            lines += self.feed(b"")
        return [line for line in lines if line.strip()]


def decode(data: bytes) -> Json | None:
    """The JSON object that `data` is, if it is one."""
    try:
        try:
            value = msgspec.json.decode(data)
        except ValueError:  # JavaScript writes half a surrogate pair where it has cut a string.
            value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def at(value: Any, *path: str) -> Any:
    """What is under these keys, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *path: str) -> str:
    found = at(value, *path)
    return scrub(found) if isinstance(found, str) else ""


def list_at(value: Any, *path: str) -> list[Any]:
    found = at(value, *path)
    return found if isinstance(found, list) else []
