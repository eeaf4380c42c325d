"""Text from models, tools and users, made safe to print."""

import re
from typing import Final

from callboard.domain.errors import InvalidInput

# Controls but tab and newline, the marks that reorder a line, and lone surrogates.
_UNSAFE: Final = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR: Final = re.compile(r"\x1b\[[0-9;]{0,40}m")


def plain(text: str) -> str:
    """Spell out each character that a terminal would obey. Colours and CRs are just dropped."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n").removesuffix("\r")
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def exact(text: str) -> str:
    """Drop nothing, and spell out all that cannot be seen, for a person who must vouch for it."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(text: str, max_chars: int = 2000) -> str:
    line = " ".join(plain(text[: max_chars * 8]).split())
    return line if len(line) <= max_chars else f"{line[: max_chars - 1]}…"


def json_line(encoded: bytes) -> str:
    """JSON escapes only some of those characters by itself."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()) + "\n"


def check_decoded(text: str) -> str:
    """UTF-16 that is read as UTF-8 has NULs, or starts with two bytes that are no character."""
    if "\0" in text or text.startswith("\ufffd\ufffd"):
        raise InvalidInput(
            "The input is not UTF-8. If it is UTF-16, pipe it through `iconv -f utf-16`."
        )
    return text
