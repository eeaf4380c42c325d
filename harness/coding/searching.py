"""Looking through the files of a walk: by name, by regex, and by rank."""

import heapq
import math
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

from rapidfuzz.distance import OSA, LCSseq

from callboard.harness.coding.patterns import compile_regex
from callboard.harness.coding.reading import MAX_OUTPUT_CHARS
from callboard.harness.coding.tree import Folder
from callboard.harness.coding.walk import Walk
from callboard.harness.tool import ToolError

BLOCK_BYTES: Final = 8 * 2**20
MAX_SHOWN_LINE_BYTES: Final = 400
RANKED_HEAD_BYTES: Final = 2**16
MAX_WORDS: Final = 16


def list_paths(walk: Walk, limit: int) -> str:
    return walk.report(_first((shown for _, _, shown in walk), limit), "No file matches.")


def grep(
    walk: Walk, pattern: str, *, ignore_case: bool, around: int, paths_only: bool, limit: int
) -> str:
    compile_regex(pattern)  # So that a complaint quotes only what the model wrote.
    regex = compile_regex(f"(?m){pattern}", ignore_case=ignore_case, one_line=True)

    def results() -> Iterator[str]:
        for folder, name, shown in walk:
            try:
                for first_line, block in _blocks(folder, name, walk):
                    if (match := regex.search(block)) is None:
                        continue
                    hits = _hits(regex, block, match, first_line, around, shown)
                    if not paths_only:
                        yield from hits
                    elif any(hits):
                        yield shown
                        break
            except OSError:
                walk.unreadable += 1

    return walk.report(_first(results(), limit), "No line matches.")


def _first(results: Iterator[str], limit: int) -> list[str]:
    kept: list[str] = []
    room = MAX_OUTPUT_CHARS
    for result in results:
        room -= len(result) + 1
        if len(kept) == limit or room < 0:
            return [*kept, f"[There are more than these {len(kept)}. Narrow the search.]"]
        kept.append(result)
    return kept


def _blocks(folder: Folder, name: str, walk: Walk) -> Iterator[tuple[int, bytes]]:
    """A text file in pieces of whole lines that end in LF, each with its first line's number."""
    fd, status = folder.open(name)
    try:
        left = status.st_size
        block = os.read(fd, min(left, BLOCK_BYTES))
        if block.find(b"\0", 0, 8192) >= 0:
            return
        left -= len(block)
        block = block.removeprefix(b"\xef\xbb\xbf")
        line = 1
        while block:
            more = os.read(fd, min(left, BLOCK_BYTES)) if left else b""
            left -= len(more)
            if more and (end := block.rfind(b"\n") + 1):
                block, more = block[:end], block[end:] + more
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield line, block
            if not more or walk.out_of_time():
                return
            line += block.count(b"\n")
            block = more
    finally:
        os.close(fd)


def _hits(regex: Any, block: bytes, match: Any, line: int, around: int, path: str) -> Iterator[str]:
    """Each matching line as `path:number:text`, with its neighbours as `path-number-text`."""
    last = len(block) - block.endswith(b"\n")
    counted = shown_to = 0
    while match is not None and (at := match.start()) <= last:
        start, end = block.rfind(b"\n", 0, at) + 1, _line_end(block, at)
        line += block.count(b"\n", counted, start)
        counted = start
        match = regex.search(block, end + 1) if end < last else None
        stop = last + 1 if match is None else block.rfind(b"\n", 0, match.start()) + 1

        rows = [f"{path}:{line}:{_excerpt(block, start, end, at)}"]
        for n in range(1, around + 1):
            if start > shown_to:
                above = block.rfind(b"\n", 0, start - 1) + 1
                rows.insert(0, f"{path}-{line - n}-{_excerpt(block, above, start - 1, above)}")
                start = above
            if end + 1 < stop:
                below, end = end + 1, _line_end(block, end + 1)
                rows.append(f"{path}-{line + n}-{_excerpt(block, below, end, below)}")
        shown_to = end + 1
        yield "\n".join(rows)


def _line_end(block: bytes, at: int) -> int:
    end = block.find(b"\n", at)
    return len(block) if end < 0 else end


def _excerpt(block: bytes, start: int, end: int, focus: int) -> str:
    left = max(start, min(focus - MAX_SHOWN_LINE_BYTES // 4, end - MAX_SHOWN_LINE_BYTES))
    right = min(end, left + MAX_SHOWN_LINE_BYTES)
    text = block[left:right].decode(errors="replace")
    return "[...]" * (left > start) + text + "[...]" * (right < end)


def rank(walk: Walk, query: str, limit: int) -> str:
    """The files that best fit the words of `query`. A word that few files have counts for more."""
    words = list(islice(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())), MAX_WORDS))
    if not words:
        raise ToolError("The query has no letters or digits.")
    encoded = [word.encode() for word in words]
    found: list[tuple[str, list[float]]] = []
    total = 0
    for folder, name, shown in walk:
        total += 1
        path, lower_name = shown.lower(), name.lower()
        parts = re.findall(r"[^\W_]+", lower_name)
        fits = [_fit(word, path, lower_name, parts) for word in words]
        if not all(fits):
            try:
                head = folder.head(name, RANKED_HEAD_BYTES).lower()
            except OSError:
                walk.unreadable += 1
                head = b""
            if b"\0" not in head:
                counts = [head.count(word) for word in encoded]
                fits = [fit or 0.4 * n / (n + 1) for fit, n in zip(fits, counts, strict=True)]
        if any(fits):
            found.append((shown, fits))

    having = [sum(fits[n] > 0 for _, fits in found) for n in range(len(words))]
    weights = [math.log(1 + total / (count or 1)) for count in having]

    def order(entry: tuple[str, list[float]]) -> tuple[float, int]:
        path, fits = entry
        return -sum(fit * weight for fit, weight in zip(fits, weights, strict=True)), len(path)

    best = heapq.nsmallest(limit, found, key=order)
    return walk.report([path for path, _ in best], "No file matches.")


def _fit(word: str, path: str, name: str, parts: list[str]) -> float:
    """How well a word fits a path, from 0 to 1. A word in the contents counts for under 0.4."""
    if word in path:
        return 1.0 if word in parts else 0.8 if word in name else 0.6
    if len(word) < 4:
        return 0.0
    for part in parts:
        if OSA.distance(word, part, score_cutoff=1) <= 1:  # A typo.
            return 0.5
    abbreviates = word[0] == name[0] and LCSseq.similarity(word, name) == len(word)
    return 0.45 if abbreviates else 0.0
