"""Reading unified diffs and `*** Begin Patch` blocks into one form.

Models miscount lines, so the counts in a hunk's header only settle what would be ambiguous.
"""

import codecs
import os
import re
from typing import Final

from msgspec import Struct

from callboard.harness.coding.document import BOM
from callboard.harness.tool import ToolError

_RANGES: Final = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+\d+(?:,(\d{1,12}))? @@")
_SECTION: Final = re.compile(r"\*\*\* (Add File|Delete File|Update File|Move to): *(.+)")
_GIT_NAMES: Final = re.compile(r'diff --git ("?)(a/)?(.+)\1 \1(?(2)b/)\3\1')
_GIT_MODE: Final = re.compile(r"(new file|deleted file|new|old) mode (\d+)")
_NOISE: Final = ("diff ", "index ", "Index: ", "====", "similarity ", "dissimilarity ", "```")


class Hunk(Struct):
    """Lines, each marked " ", "-" or "+", and what the patch says of their place."""

    lines: list[tuple[str, str]] = []
    start: int | None = None
    anchors: list[str] = []
    at_end: bool = False
    final_newline: bool | None = None


class Change(Struct):
    """What happens to one file. A new file has no `source`, and a deleted one no `target`."""

    source: str | None
    target: str | None
    hunks: list[Hunk] = []
    mode: int | None = None

    @property
    def removes(self) -> bool:
        return self.source is not None and self.source != self.target


def parse_patch(patch: str) -> list[Change]:
    lines = patch.removeprefix(BOM).rstrip("\r\n").split("\n")
    if lines[0].endswith("\r"):
        lines = [line.removesuffix("\r") for line in lines]
    begin = next((n for n, line in enumerate(lines) if line.startswith(("*** ", "--- "))), 0)
    if lines[begin].strip() == "*** Begin Patch" or _SECTION.match(lines[begin]):
        changes = _parse_sections(lines, begin)
    else:
        changes = _parse_unified(lines)
    if not changes:
        raise ToolError(
            "The patch names no file. Send a unified diff, with `--- a/path` and `+++ b/path` "
            "lines, or a `*** Begin Patch` block."
        )
    for change in changes:
        for hunk in change.hunks:
            while hunk.lines and hunk.lines[-1][0] == "":  # Blank lines between hunks.
                hunk.lines.pop()
            hunk.lines = [(mark or " ", text) for mark, text in hunk.lines]
        if change.source == change.target and not change.hunks and change.mode is None:
            raise ToolError(f"The patch has no hunk for {change.source or 'one of its files'}.")
    return changes


def _unexpected(lines: list[str], n: int) -> ToolError:
    return ToolError(
        f"Line {n + 1} of the patch is out of place: {lines[n][:200]!r}. A hunk follows a file's "
        "header, and each of its lines starts with a space, `-` or `+`."
    )


def _take(hunk: Hunk, line: str) -> bool:
    """Add the line to the hunk, if it is of a kind that hunks hold."""
    if line[:1] in ("", " ", "-", "+"):
        hunk.lines.append((line[:1], line[1:]))
    elif line.startswith("\\ ") and hunk.lines:  # "\ No newline at end of file"
        hunk.final_newline = hunk.lines[-1][0] == "-" and hunk.final_newline is not False
        hunk.at_end = True
    else:
        return False
    return True


def _parse_sections(lines: list[str], begin: int) -> list[Change]:
    changes: list[Change] = []
    ended = False
    for n, line in enumerate(lines[begin:], begin):
        change = changes[-1] if changes and not ended else None
        if line.rstrip() in ("*** Begin Patch", "*** End Patch"):
            ended = "End" in line
        elif section := _SECTION.fullmatch(line.rstrip()):
            verb, path = section.groups()
            ended = False
            if verb != "Move to":
                changes.append(
                    Change(
                        None if verb == "Add File" else path,
                        None if verb == "Delete File" else path,
                    )
                )
            elif change and change.source and change.target:
                change.target = path
            else:
                raise _unexpected(lines, n)
        elif change is None or (not line and not change.hunks):
            if line.startswith(("+", "-", "@@")):
                raise _unexpected(lines, n)
        elif line.startswith("@@"):
            if not change.hunks or change.hunks[-1].lines:
                change.hunks.append(Hunk())
            if not _RANGES.match(line) and (anchor := line[2:].removesuffix("@@").strip()):
                change.hunks[-1].anchors.append(anchor)
        else:
            change.hunks = change.hunks or [Hunk()]
            if line.rstrip() == "*** End of File":
                change.hunks[-1].at_end = True
            elif not _take(change.hunks[-1], line):
                raise _unexpected(lines, n)
    if not ended:
        raise ToolError("The patch has no `*** End Patch` line, so it may have been cut short.")
    return changes


def _parse_unified(lines: list[str]) -> list[Change]:
    changes: list[Change] = []
    in_git_header = False
    n = 0
    while n < len(lines):
        line = lines[n]
        if line.startswith("diff --git "):
            names = _GIT_NAMES.fullmatch(line)
            path = _name(names[1] + names[3] + names[1]) if names else ""
            changes.append(Change(path, path))
            in_git_header = True
        elif _starts_file(lines, n):
            if not (in_git_header and changes[-1].removes and changes[-1].target):
                source, target = _names(line[4:], lines[n + 1][4:])
                mode = changes.pop().mode if in_git_header else None
                changes.append(Change(source, target, mode=mode))
            in_git_header = False
            n += 1
        elif line.startswith("@@") and changes:
            in_git_header = False
            n = _read_hunk(lines, n, changes[-1])
            continue
        elif line.startswith(("Binary files ", "GIT binary patch", "copy from ")):
            raise ToolError(f"A patch cannot copy files or change binary ones: {line[:200]}")
        elif in_git_header and line.startswith("rename from "):
            changes[-1].source = _name(line.removeprefix("rename from "))
        elif in_git_header and line.startswith("rename to "):
            changes[-1].target = _name(line.removeprefix("rename to "))
        elif in_git_header and (mode_line := _GIT_MODE.fullmatch(line)):
            _set_mode(changes[-1], *mode_line.groups())
        elif line == "-- " and n + 2 >= len(lines):  # The signature of `git format-patch`.
            break
        elif changes and line.strip() and not line.startswith(_NOISE):
            raise _unexpected(lines, n)
        n += 1
    return changes


def _set_mode(change: Change, kind: str, mode: str) -> None:
    if mode not in ("100644", "100755"):
        raise ToolError("A patch can change only regular files, not links or submodules.")
    if kind == "new file":
        change.source = None
    if kind == "deleted file":
        change.target = None
    if kind.startswith("new"):
        change.mode = int(mode[3:], 8)


def _starts_file(lines: list[str], n: int) -> bool:
    return lines[n].startswith("--- ") and n + 1 < len(lines) and lines[n + 1].startswith("+++ ")


def _read_hunk(lines: list[str], n: int, change: Change) -> int:
    """Add the hunk whose header is line `n`, and return the number of the line after it."""
    hunk = Hunk()
    change.hunks.append(hunk)
    old = new = -1
    if ranges := _RANGES.match(lines[n]):
        old, new = int(ranges[2] or 1), int(ranges[3] or 1)
        hunk.start = max(int(ranges[1]) - (old > 0), 0)
    for at in range(n + 1, len(lines)):
        line = lines[at]
        # Removing "-- a" and adding "++ b" looks just like the header of a file.
        header = _starts_file(lines, at) and (old, new) != (1, 1)
        if header and "".join(lines[at + 2 : at + 3]).startswith("@@"):
            return at
        if (line == "-- " and old == new == 0) or not _take(hunk, line):
            return at
        old -= line[:1] in ("", " ", "-")
        new -= line[:1] in ("", " ", "+")
    return len(lines)


def _names(old: str, new: str) -> tuple[str | None, str | None]:
    source, target = _name(old), _name(new)
    if source.startswith(("a/", "/dev/null")) and target.startswith(("b/", "/dev/null")):
        source, target = source.removeprefix("a/"), target.removeprefix("b/")
    if target == "/dev/null":
        return (None if source == target else source), None
    # Two names alone are no rename: `diff -u x.orig x` has them too.
    return (None if source == "/dev/null" else target), target


def _name(text: str) -> str:
    text = text.partition("\t")[0].strip()
    if not text.startswith('"'):
        return text
    # git quotes a name as C does, with its bytes in octal.
    return os.fsdecode(codecs.decode(text[1:-1].encode(), "unicode_escape").encode("latin-1"))
