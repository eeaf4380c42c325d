"""Files to send with a message."""

import mimetypes
from pathlib import Path

from callboard.domain.attachments import MAX_ATTACHMENT_BYTES, MEDIA_TYPES, Attachment
from callboard.domain.errors import InvalidInput


def attachment(path: Path) -> Attachment:
    mimetypes.add_type("image/webp", ".webp")  # Python knows it only from 3.13.
    media_type = mimetypes.guess_type(path.absolute().as_uri())[0]
    if media_type is None or media_type not in MEDIA_TYPES:
        raise InvalidInput(
            f"Cannot attach {path}: give a PNG, JPEG, GIF, WebP or PDF file. "
            "Put text in the prompt or the repo."
        )
    if not 0 < path.stat().st_size <= MAX_ATTACHMENT_BYTES:
        raise InvalidInput(
            f"Cannot attach {path}: give a file of 1 to {MAX_ATTACHMENT_BYTES:,} bytes."
        )
    return Attachment(path.read_bytes(), media_type, path.name)
