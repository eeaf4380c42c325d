"""Events, as a person reads them.

Words from a model or a tool are always indented, so they cannot pass for a line of the runtime's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

import msgspec

from callboard.cli.deliverables import HANDED_IN, print_deliverable
from callboard.cli.logs import colour, dollars, outcome, totals
from callboard.cli.screen import Screen
from callboard.cli.text import one_line, plain
from callboard.domain.events import Debug, Done, Event, Text, Thinking, ToolCall, ToolResult, Usage
from callboard.domain.runlog import AgentRunLog
from callboard.domain.text import counted

HEAD_LINES: Final = 6
TAIL_LINES: Final = 4
MAX_LINE_CHARS: Final = 200

_GUTTER: Final = "  │ "
_SUBJECTS: Final = ("command", "pattern", "query", "path", "prompt", "goal", "summary")
_BODIES: Final = {
    "old": ("  - ", "red"),
    "new": ("  + ", "green"),
    "content": ("  + ", "green"),
    "patch": ("    ", "reset"),
}
_NOTES: Final = {
    "steering": ("» steered", "magenta"),
    "doomLoop": ("↻ nudged", "yellow"),
    "reminder": ("↻ reminded", "yellow"),
    "retry": ("↻ retry", "yellow"),
    "fallback": ("↻ fallback", "yellow"),
    "approved": ("✓ approved", "green"),
    "denied": ("✗ denied", "red"),
    "paused": ("‖ paused", "yellow"),
    "discard": ("✗ discarded", "yellow"),
}


@dataclass
class _Call:
    """A call that has no result yet. `shown` are the lines of its output already printed."""

    title: str
    unended: str = ""
    shown: list[str] = field(default_factory=list)


@dataclass
class Spent:
    cents: float | None = 0

    def add(self, cents: float | None) -> None:
        self.cents = None if cents is None or self.cents is None else self.cents + cents


class Display:
    """Long arguments and results are abridged, unless `full`. The cost adds up in `spent`."""

    def __init__(self, screen: Screen, *, full: bool = False, spent: Spent | None = None) -> None:
        self._screen = screen
        self._full = full
        self._calls: dict[str, _Call] = {}
        self._latest: object = None  # What the last line belongs to: a kind of delta, or a call.
        self._spent = spent or Spent()

    def show(self, event: Event) -> None:
        screen = self._screen
        if screen.as_json:
            screen.record(event)
            return
        match event:
            case Text() | Thinking():
                self._delta(event)
            case ToolCall():
                self._call(event)
            case ToolResult():
                self._result(event)
            case Usage(cost_cents=cents):
                self._spent.add(cents)
                self._latest = None
            case Debug(code, message):
                label, fg = _NOTES.get(code, (f"· {code}", None))
                screen.line(f"{label}: {one_line(message)}", fg=fg, dim=fg is None)
                self._latest = None
            case Done(log):
                self._done(log)
            case _ if event.type != "error":  # The log that follows an error repeats it.
                fields = msgspec.json.encode(event).decode()
                screen.line(f"! {one_line(getattr(event, 'message', fields))}", fg="red")

    def _delta(self, delta: Text | Thinking) -> None:
        screen, text = self._screen, delta.text
        if self._latest is not type(delta):
            if not (text := text.lstrip("\n")):
                return
            screen.line()
            self._latest = type(delta)
        if isinstance(delta, Thinking):
            screen.write(text, "  ~ ", dim=True, italic=True)
        else:
            screen.write(text, "  ")

    def knows(self, call_id: str) -> bool:
        return call_id in self._calls

    def remember(self, call: ToolCall) -> None:
        """A call that is not shown, though its result will be."""
        self._calls[call.id] = _Call(self._parts(call)[0])

    def _parts(self, call: ToolCall) -> tuple[str, str, dict[str, str]]:
        """Its title, the further lines of its subject, and its long arguments."""
        raw = call.arguments
        rest = dict(raw) if isinstance(raw, dict) else {"arguments": raw}
        subject = next((str(rest.pop(key)) for key in _SUBJECTS if key in rest), "")
        bodies = {key: str(rest.pop(key)) for key in _BODIES if key in rest}
        if call.name in HANDED_IN:  # It is printed whole when the run ends.
            rest = {}
        first, _, more = subject.partition("\n")
        words = [f"{key}={msgspec.json.encode(value).decode()}" for key, value in rest.items()]
        title = " ".join([call.name, first, *words])
        return one_line(title, 6 * len(title) if self._full else MAX_LINE_CHARS), more, bodies

    def _call(self, call: ToolCall) -> None:
        screen = self._screen
        title, more, bodies = self._parts(call)
        self._latest = self._calls[call.id] = _Call(title)
        screen.end_line()
        screen.write(f"▸ {title}", fg="cyan", bold=True)
        cents = self._spent.cents
        screen.write(f"  [{dollars(cents)}]\n" if cents else "\n", dim=True)
        self._block(_lines(more), "    ", "cyan")
        for key, body in bodies.items():
            self._block(_lines(body), *_BODIES[key])

    def _result(self, result: ToolResult) -> None:
        call = self._calls.setdefault(result.id, _Call("a call made earlier"))
        if not result.partial:
            del self._calls[result.id]
            lines = _lines(result.content)
            if lines[: len(call.shown)] == call.shown:
                del lines[: len(call.shown)]
            lines += [f"[{each.media_type} {each.name}]" for each in result.attachments]
        elif len(call.shown) < HEAD_LINES:
            ended, _, call.unended = (call.unended + result.content).rpartition("\n")
            lines = _lines(ended)[: HEAD_LINES - len(call.shown)]
        else:
            return
        if lines and self._latest is not call:
            self._screen.line(f"  ╭ {call.title}", dim=True)
            self._latest = call
        self._block(lines, _GUTTER, "red" if result.is_error else None, len(call.shown))
        call.shown += lines

    def _block(self, lines: Sequence[str], indent: str, fg: str | None, shown: int = 0) -> None:
        if not self._full:
            head = max(HEAD_LINES - shown, 0)
            if (hidden := len(lines) - head - TAIL_LINES) > 1:
                lines = [*lines[:head], f"… {counted(hidden, 'more line')}", *lines[-TAIL_LINES:]]
            lines = [line[:MAX_LINE_CHARS] + "…" * (len(line) > MAX_LINE_CHARS) for line in lines]
        for line in lines:
            self._screen.line(line, indent, fg=fg, dim=fg is None)

    def _done(self, log: AgentRunLog) -> None:
        screen = self._screen
        print_deliverable(screen, log)
        screen.line()
        screen.write(f"{'✓' if log.delivered else '✗'} {outcome(log)}", fg=colour(log), bold=True)
        screen.write(f" · {totals(log)}\n", dim=True)
        if not log.delivered:
            screen.line(log.summary, "  ", fg=colour(log))
        self._calls.clear()
        self._latest = None


def _lines(text: str) -> list[str]:
    return [plain(line) for line in text.rstrip("\n").split("\n")] if text.strip() else []
