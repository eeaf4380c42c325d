"""Images and PDFs that travel with a message or a tool result."""

from typing import Final

from msgspec import Struct

from callboard.domain.errors import InvalidInput

MAX_ATTACHMENT_BYTES: Final = 32 * 2**20
MEDIA_TYPES: Final = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class Attachment(Struct, frozen=True):
    """The bytes of one image or PDF."""

    data: bytes
    media_type: str
    name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            raise InvalidInput(f"An attachment's data is bytes, not {type(self.data).__name__}.")
        if self.media_type not in MEDIA_TYPES:
            raise InvalidInput(
                f"An attachment cannot be {self.media_type!r}. Use one of {', '.join(MEDIA_TYPES)}."
            )
        if len(self.data) > MAX_ATTACHMENT_BYTES:
            raise InvalidInput(
                f"The attachment has {len(self.data):,} bytes; "
                f"the limit is {MAX_ATTACHMENT_BYTES:,}."
            )

    def __repr__(self) -> str:
        return f"Attachment({self.name!r}, {self.media_type}, {len(self.data)} bytes)"
