"""Applying a parsed patch: every file is worked out in memory before the first is written."""

from contextlib import suppress
from functools import cached_property
from itertools import groupby, islice

from callboard.harness.coding.document import BOM, Document, ending_of, lines_of, view_of
from callboard.harness.coding.patch_format import Change, Hunk
from callboard.harness.coding.tree import File, Place, Tree
from callboard.harness.tool import ToolError


def apply_changes(tree: Tree, changes: list[Change]) -> str:
    before: dict[Place, File | None] = {}
    after: dict[Place, File | None] = {}

    def current(place: Place) -> File | None:
        if place not in before:
            before[place] = None
            with suppress(FileNotFoundError):
                before[place] = tree.load(place)
        return after.get(place, before[place])

    summary = []
    for change in changes:
        source = None
        if change.source is None:
            file = File(_new_content(change))
        else:
            source = tree.locate_for_change(change.source, removing=change.removes)
            if (found := current(source)) is None:
                raise ToolError(f"{change.source} does not exist.")
            file = found
            if change.hunks:
                file = File(_patched(Document(file.data, change.source), change.hunks), file.mode)
            after[source] = None
        if change.target is None:
            if change.hunks and file.data.removeprefix(BOM.encode()):
                raise ToolError(f"The patch deletes {change.source}, but not all of its lines.")
            summary.append(f"Deleted {change.source}")
            continue
        target = tree.locate_for_change(change.target)
        if current(target) is not None:
            raise ToolError(f"{change.target} already exists.")
        after[target] = File(file.data, change.mode or file.mode)
        verb = "Updated" if source == target else f"Moved {change.source} to" if source else "Added"
        summary.append(f"{verb} {change.target}")
    tree.commit({place: file for place, file in after.items() if file != before[place]}, before)
    return "\n".join(summary)


def _new_content(change: Change) -> bytes:
    lines = [line for hunk in change.hunks for line in hunk.lines]
    if any(mark != "+" and (mark, text) != (" ", "") for mark, text in lines):
        raise ToolError(f"{change.target} is a new file, so each of its lines starts with `+`.")
    text = "".join(f"{text}\n" for _, text in lines)
    if change.hunks and change.hunks[-1].final_newline is False:
        text = text.removesuffix("\n")
    return text.encode()


class _Lines:
    """The lines of a file, to be searched for runs of lines."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    @cached_property
    def _numbers(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for n, line in enumerate(self.lines):
            numbers.setdefault(line, []).append(n)
        return numbers

    def find(self, run: list[str], start: int) -> list[int]:
        """The first few places of `run`, from line `start` on."""
        rarest = min(run, key=lambda line: len(self._numbers.get(line, ())))
        offset = run.index(rarest)
        starts = (n - offset for n in self._numbers.get(rarest, ()) if n - offset >= start)
        return list(islice((n for n in starts if self.lines[n : n + len(run)] == run), 5))


class _Locator:
    """Finds the place of each hunk in turn. It refuses to guess between two places."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._exact = _Lines([line.removesuffix("\n") for line in lines_of(document.view)])
        self._trimmed = _Lines([line.rstrip() for line in self._exact.lines])
        self._cursor = 0
        self._drift = 0

    def locate(self, hunk: Hunk, old: list[str], label: str) -> int:
        start = self._choose(hunk, old, label)
        self._cursor = start + len(old)
        self._drift = self._drift if hunk.start is None else start - hunk.start
        return start

    def _choose(self, hunk: Hunk, old: list[str], label: str) -> int:
        lines = self._exact.lines
        expected = None if hunk.start is None else max(hunk.start + self._drift, 0)
        if hunk.at_end:
            expected = max(len(lines) - len(old), 0)
        cursor = self._cursor
        for n, anchor in enumerate(hunk.anchors):
            cursor = self._anchor(anchor, cursor + (n > 0), label)
        if not old:
            if expected is None:
                return cursor + 1 if hunk.anchors else len(lines)
            if expected > len(lines):
                raise ToolError(f"{label} starts past the end of the file.")
            return expected
        for index, run in ((self._exact, old), (self._trimmed, [line.rstrip() for line in old])):
            if expected is not None and index.lines[expected : expected + len(run)] == run:
                return expected
            if hunk.at_end:
                continue
            places = index.find(run, cursor) or ([] if hunk.anchors else index.find(run, 0))
            if len(places) == 1 or (places and hunk.anchors):
                return places[0]
            if places:
                numbers = ", ".join(str(place + 1) for place in places)
                raise ToolError(f"{label} fits at lines {numbers}. Give it more context.")
        where = " at the end of the file" if hunk.at_end else ""
        raise ToolError(f"{label} does not fit{where}. " + self._document.nearest("\n".join(old)))

    def _anchor(self, anchor: str, cursor: int, label: str) -> int:
        """The line that an `@@` names: the next such line, or else the nearest above."""
        lines = self._exact.lines
        order = (range(cursor, len(lines)), range(min(cursor, len(lines)) - 1, -1, -1))
        for fits in (str.__eq__, str.startswith):
            for numbers in order:
                for n in numbers:
                    if fits(lines[n].strip(), anchor):
                        return n
        raise ToolError(f"{label} names the line {anchor!r}, which is not in the file.")


def _patched(document: Document, hunks: list[Hunk]) -> bytes:
    raw = lines_of(document.raw)
    final_newline = not raw or bool(ending_of(raw[-1]))
    if not final_newline:
        raw[-1] += ending_of(raw[-2]) if len(raw) > 1 else "\n"

    locator = _Locator(document)
    placed = []
    for number, hunk in enumerate(hunks, 1):
        lines = [
            (mark, line)
            for mark, text in hunk.lines
            for line in view_of(text.removesuffix("\r")).split("\n")
        ]
        if not hunk.start:  # git shows the BOM as part of the first line.
            lines = [(mark, line.removeprefix(BOM)) for mark, line in lines]
        old = [line for mark, line in lines if mark != "+"]
        start = locator.locate(hunk, old, f"Hunk {number} of {document.path}")
        placed.append((start, number, lines))
        final_newline = final_newline if hunk.final_newline is None else hunk.final_newline

    pieces: list[str] = []
    done = 0
    for at, number, lines in sorted(placed):
        for unchanged, group in groupby(lines, key=lambda line: line[0] == " "):
            run = list(group)
            end = at + sum(mark != "+" for mark, _ in run)
            if not unchanged:
                if at < done:
                    raise ToolError(f"Hunk {number} of {document.path} overlaps another.")
                new = "".join(f"{line}\n" for mark, line in run if mark == "+")
                newline = ending_of(raw[at if end > at else max(at - 1, 0)]) if raw else "\n"
                pieces += [*raw[done:at], document.rewrite("".join(raw[at:end]), new, newline)]
                done = end
            at = end
    text = "".join([*pieces, *raw[done:]])
    return document.encode(text if final_newline else text.removesuffix("\n").removesuffix("\r"))
