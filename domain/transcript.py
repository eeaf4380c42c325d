"""A run's events as a person reads them afterwards."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from callboard.domain.events import Debug, Event, Text, Thinking, ToolResult


def segments(events: Iterable[Event]) -> list[Event]:
    """Merge neighbouring deltas, and leave out what was discarded and partial results."""
    kept: list[Any] = []
    for event in events:
        if isinstance(event, Debug) and event.discard_from is not None:
            while kept and kept[-1].seq >= event.discard_from:
                kept.pop()
        elif not (isinstance(event, ToolResult) and event.partial):
            kept.append(event)
    merged: list[Event] = []
    for kind, alike in groupby(kept, type):
        run = list(alike)
        if kind in (Text, Thinking):
            run = [replace(run[0], text="".join(delta.text for delta in run))]
        merged += run
    return merged
