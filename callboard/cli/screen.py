"""The one place that writes to stdout and stderr."""

import sys
import threading
from collections import deque
from collections.abc import Callable
from io import TextIOWrapper
from itertools import groupby
from os import environ
from typing import Any, Self, TextIO

import click
import msgspec

from callboard.cli.records import RECORDS
from callboard.cli.text import json_line, plain


class Screen:
    """Collects output until `flush`, which may block. All that it is given is printed as text.

    With `as_json`, stdout gets only records, and the readable output goes to stderr. Each
    readable line starts with `margin`. While `divert` is set, it gets all the output.
    """

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self._records = RECORDS.get(sys.stdout)
        self._readable = sys.stderr if as_json else sys.stdout
        self._coloured = [each for each in (sys.stdout, sys.stderr) if _takes_colour(each)]
        self.is_terminal = self._readable.isatty()
        self._waiting: deque[tuple[TextIO, str]] = deque()
        self._flushing = threading.Lock()
        self._in_line = False
        self.margin = ""
        self.divert: Callable[[str], None] | None = None
        if isinstance(self._records, TextIOWrapper):
            self._records.reconfigure(encoding="utf-8" if as_json else None, errors="replace")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end_line()
        self.flush()

    def write(self, text: str, indent: str = "", **style: Any) -> None:
        """Go on with the current line. Each new line starts with `indent`."""
        if text := plain(text):
            indent = self.margin + indent
            body = text.removesuffix("\n").replace("\n", f"\n{indent}")
            self._add(self._readable, body if self._in_line else indent + body, style)
            self._in_line = True
            if text.endswith("\n"):
                self.end_line()

    def line(self, text: str = "", indent: str = "", **style: Any) -> None:
        self.end_line()
        self.write(f"{text}\n", indent, **style)

    def end_line(self) -> None:
        if self._in_line:
            self._waiting.append((self._readable, "\n"))
            self._in_line = False

    def notice(self, text: str) -> None:
        """One line from the command itself, on stderr."""
        self.end_line()
        self._add(sys.stderr, plain(text).replace("\n", " "), {"dim": True})
        self._waiting.append((sys.stderr, "\n"))

    def record(self, value: object) -> None:
        self._waiting.append((self._records, json_line(msgspec.json.encode(value))))

    def flush(self) -> None:
        """Safe to call from any thread."""
        with self._flushing:
            pieces = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if self.divert is not None:
                self.divert("".join(text for _, text in pieces))
                return
            for stream, alike in groupby(pieces, lambda piece: piece[0]):
                stream.write("".join(text for _, text in alike))
                stream.flush()

    def _add(self, stream: TextIO, text: str, style: dict[str, Any]) -> None:
        styled = style and stream in self._coloured
        self._waiting.append((stream, click.style(text, **style) if styled else text))


def _takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"
