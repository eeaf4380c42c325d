"""Showing a file to a model, in bounded time and memory."""

import io
import re
import time
from typing import BinaryIO, Final

from callboard.domain.attachments import Attachment
from callboard.harness.coding.document import require_text
from callboard.harness.coding.tree import Tree
from callboard.harness.tool import ToolError

MAX_OUTPUT_CHARS: Final = 45_000
MAX_LINE_CHARS: Final = 2000
TIME_LIMIT_S: Final = 30
# A provider that refuses an attachment fails the run. These sizes are 5 and 28 MB in base64.
MAX_IMAGE_BYTES: Final = 3_750_000
MAX_PDF_BYTES: Final = 20 * 2**20

_SIGNATURES: Final = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-\d",
}


def show_file(tree: Tree, path: str, offset: int, limit: int) -> str | list[str | Attachment]:
    place = tree.locate(path)
    if tree.is_folder(place):
        with tree.folder(place) as folder:
            names = [e.name + "/" * e.is_dir(follow_symlinks=False) for e in folder.entries()]
        return _page(io.StringIO("\n".join(names)), offset, limit) or "[The folder is empty.]"
    with tree.open(place) as stream:
        start = stream.read(8192)
        for media_type, signature in _SIGNATURES.items():
            if re.match(signature, start):
                data = _whole(stream, path, media_type)
                return [f"{path} ({media_type})", Attachment(data, media_type, place[-1])]
        require_text(start, path)
        stream.seek(0)
        with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as text:
            return _page(text, offset, limit) or "[The file is empty.]"


def _whole(stream: BinaryIO, path: str, media_type: str) -> bytes:
    max_bytes = MAX_PDF_BYTES if media_type == "application/pdf" else MAX_IMAGE_BYTES
    stream.seek(0)
    data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise ToolError(f"{path} is too large: the limit for {media_type} is {max_bytes:,} bytes.")
    return data


def _page(text: io.TextIOBase, offset: int, limit: int) -> str:
    deadline = time.monotonic() + TIME_LIMIT_S
    shown: list[str] = []
    room = MAX_OUTPUT_CHARS
    number = 0
    while line := text.readline(MAX_LINE_CHARS + 1):
        number += 1
        if len(shown) == limit or room < len(line):
            shown.append(f"[There is more. Go on with offset={number}.]")
            break
        rest, length = line, len(line)
        while rest and not rest.endswith("\n") and time.monotonic() < deadline:
            length += len(rest := text.readline(2**20))
        if number >= offset:
            left_out = length - rest.endswith("\n") - MAX_LINE_CHARS
            if left_out > 0:
                line = f"{line[:MAX_LINE_CHARS]}[... {left_out:,} more characters]"
            shown.append(f"{number}\t" + line.removesuffix("\n"))
            room -= len(shown[-1]) + 1
        if time.monotonic() >= deadline:
            shown.append(f"[Gave up at line {number}, after {TIME_LIMIT_S} s.]")
            break
    if number and not shown:
        raise ToolError(f"The offset is {offset}, but the last line is {number}.")
    return "\n".join(shown)
