"""A text file as a model sees it, and changes to it that leave all other bytes alone.

The model's view has no BOM, ends every line with LF, and shows each byte that is not UTF-8 as
U+FFFD. Changes are matched against that view, and made to the raw text.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Final

from callboard.domain.text import clip, scrub
from callboard.harness.tool import ToolError

BOM: Final = "\ufeff"
UNREADABLE: Final = "\ufffd"

_LINE: Final = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_ENDING: Final = re.compile(r"\r\n?|\n")
_RAW_BYTE: Final = re.compile("[\udc80-\udcff]")
_WIDE_CHARACTER: Final = re.compile("[^\0-\x7f\udc80-\udcff]")


def view_of(raw: str) -> str:
    return scrub(raw).replace("\r\n", "\n").replace("\r", "\n")


def lines_of(raw: str) -> list[str]:
    """The lines with their endings. Unlike `str.splitlines`, only CR and LF end one."""
    return _LINE.findall(raw)


def ending_of(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def require_text(data: bytes, path: str) -> None:
    if b"\0" in data:
        raise ToolError(f"{path} has NUL bytes: it is binary or UTF-16. This tool takes UTF-8.")


class Document:
    def __init__(self, data: bytes, path: str) -> None:
        require_text(data[:8192], path)
        text = data.decode("utf-8", "surrogateescape")
        self.path = path
        self.raw = text.removeprefix(BOM)
        self.view = view_of(self.raw)
        first_ending = _ENDING.search(self.raw)
        self.newline = first_ending[0] if first_ending else "\n"
        self._bom = BOM if text.startswith(BOM) else ""
        self._has_raw_bytes = not text.isascii() and bool(_RAW_BYTE.search(text))

    def encode(self, raw: str) -> bytes:
        """The bytes of the file, with `raw` as its text."""
        legacy = self._has_raw_bytes and not _WIDE_CHARACTER.search(self._bom + self.raw)
        if legacy and (added := _WIDE_CHARACTER.search(raw)):
            raise ToolError(
                f"{self.path} is not UTF-8, so there is no telling how to encode {added[0]!r} "
                "in it. Add only ASCII, or convert the file first."
            )
        return (self._bom + raw).encode("utf-8", "surrogateescape")

    def replace(self, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
        """The file with `old` replaced by `new`, and the number of replacements."""
        if old.startswith(BOM) and self._bom:
            old, new = old[1:], new.removeprefix(BOM)
        old, new = view_of(old), view_of(new)
        if not old or old == new:
            raise ToolError("`old` must have some text, and `new` must differ from it.")
        if old not in self.view:
            old, new = self._with_trailing_blanks(old, new)
        starts = list(_occurrences(self.view, old))
        if not starts:
            raise ToolError(f"`old` is not in {self.path}. {self.nearest(old)}")
        if not everywhere and self.view.find(old, starts[0] + 1) >= 0:
            lines = ", ".join(str(self.view.count("\n", 0, start) + 1) for start in starts[:5])
            raise ToolError(
                f"`old` is in {self.path} more than once (line {lines}). "
                "Include more of the text around it, or set `replace_all`."
            )
        # Where the view is one character shorter than the raw text.
        pairs = [at - n for n, at in enumerate(_occurrences(self.raw, "\r\n"))]
        pieces = []
        done = line_end = 0
        newline = self.newline
        for at in starts:
            start, end = (n + bisect_left(pairs, n) for n in (at, at + len(old)))
            if start >= line_end:
                ending = _ENDING.search(self.raw, start)
                newline, line_end = (ending[0], ending.end()) if ending else (newline, 2**62)
            pieces += [self.raw[done:start], self.rewrite(self.raw[start:end], new, newline)]
            done = end
        return self.encode("".join([*pieces, self.raw[done:]])), len(starts)

    def _with_trailing_blanks(self, old: str, new: str) -> tuple[str, str]:
        """Give `old` and `new` the file's blanks at line ends, which models tend not to see."""
        lines, sought, wanted = self.view.split("\n"), old.split("\n"), new.split("\n")
        trimmed = "\n".join(line.rstrip(" \t") for line in lines)
        part = "\n".join([*(line.rstrip(" \t") for line in sought[:-1]), sought[-1]])
        at = trimmed.find(part)
        if at < 0 or trimmed.find(part, at + 1) >= 0:
            return old, new
        first, column = trimmed.count("\n", 0, at), at - trimmed.rfind("\n", 0, at) - 1
        actual = [*lines[first : first + len(sought) - 1], sought[-1]]
        actual[0] = actual[0][column:]
        for a, b, size in _shared(sought, wanted):
            wanted[b : b + size] = actual[a : a + size]
        return "\n".join(actual), "\n".join(wanted)

    def rewrite(self, raw: str, new: str, newline: str) -> str:
        """The raw form of `new`, which replaces `raw`. What the two share keeps its bytes."""
        if not self._has_raw_bytes and set(_ENDING.findall(raw)) <= {newline}:
            return new.replace("\n", newline)
        before, after = lines_of(raw), lines_of(new)
        pieces = []
        i = j = 0
        for a, b, size in _shared([view_of(line) for line in before], after):
            endings = [ending_of(line) or newline for line in before[i:a]]
            changed = self._keep_raw_bytes("".join(before[i:a]), "".join(after[j:b]))
            for n, line in enumerate(lines_of(changed)):
                newline = endings[n] if n < len(endings) else newline
                pieces.append(line.replace("\n", newline))
            pieces += before[a : a + size]
            i, j = a + size, b + size
        return "".join(pieces)

    def _keep_raw_bytes(self, raw: str, new: str) -> str:
        if not self._has_raw_bytes or UNREADABLE not in new:
            return new
        characters = list(new)
        for a, b, size in _shared(scrub(raw), new):
            characters[b : b + size] = raw[a : a + size]
        return "".join(characters)

    def nearest(self, wanted: str) -> str:
        """Help with a failed match: the lines of the file that look most like `wanted`."""
        from rapidfuzz import fuzz, process

        lines, sought = self.view.split("\n"), wanted.strip("\n").split("\n")
        probe = max(sought, key=lambda line: len(line.strip()))
        stripped = [line.strip()[:200] for line in lines]
        best = process.extractOne(probe.strip()[:200], stripped, scorer=fuzz.ratio, score_cutoff=50)
        advice = "The text must match exactly, tabs and spaces too."
        if best is None:
            return advice
        start = max(best[2] - sought.index(probe), 0)
        excerpt = clip("\n".join(lines[start : start + len(sought)]), 2000)
        return f"{advice} The closest starts at line {start + 1}:\n{excerpt}"


def _occurrences(text: str, part: str) -> Iterator[int]:
    start = 0
    while (start := text.find(part, start)) >= 0:
        yield start
        start += len(part)


def _shared(before: Sequence[str], after: Sequence[str]) -> list[tuple[int, int, int]]:
    """The runs that both have: a start in each, and a length. The last is empty, at both ends."""
    from rapidfuzz.distance import Indel

    if len(before) * len(after) > 10**9:
        raise ToolError("The change is too large to line up with the file. Make it in parts.")
    blocks = Indel.opcodes(before, after).as_matching_blocks()
    return [(block.a, block.b, block.size) for block in blocks]
