"""The events of a live run: to subscribers at once, and to the disk in chunks."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from callboard.domain.dispatch import Progress
from callboard.domain.events import (
    Debug,
    Done,
    Error,
    Event,
    SandboxViolation,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
)
from callboard.store import rows
from callboard.store.batch import Batch
from callboard.store.keys import number, number_in
from callboard.store.shelf import Shelf
from callboard.supervision import Promise


class Stream:
    """Holds only the events that are not yet on disk. A reader that is behind reads the disk."""

    __slots__ = ("_bells", "_shelf", "_storing", "flushed", "progress", "run_id", "seq", "tail")

    def __init__(self, shelf: Shelf, run_id: str, progress: Progress, seq: int = 0) -> None:
        self._shelf = shelf
        self._bells = shelf.store.bells
        self.run_id = run_id
        self.progress = progress
        self.seq = self.flushed = seq
        self.tail: list[Event] = []
        self._storing: list[int] = []

    def add_delta(self, kind: type[Text | Thinking], text: str) -> None:
        self.seq += 1
        self.tail.append(kind(text, self.seq, self.run_id))
        if self._shelf.id in self._bells.awaited:
            self._bells.ring(self._shelf.id)

    def add(self, event: ToolCall | ToolResult | Usage | Error | SandboxViolation | Debug) -> None:
        self.seq += 1
        self.tail.append(replace(event, seq=self.seq, run_id=self.run_id))
        self._bells.ring(self._shelf.id)

    def flush(self, batch: Batch, *, done: bool = False) -> None:
        count = self.seq - self.flushed
        if count or done:
            pieces = _merged(self.tail[len(self.tail) - count :])
            chunk = rows.Chunk(self.flushed + 1, pieces, done)
            batch.put(self._shelf.keys.events(self.run_id) + number(self.seq + done), chunk)
            self.flushed = self.seq

    def forget_when(self, stored: Promise[None]) -> None:
        """Leaves no new object behind. One for each live run at each flush would set off Python's
        collector all the time, and with it full collections that stall every stream.
        """
        if stored.error is None:
            self._storing.append(self.flushed)
            stored.on_settled(self)

    def __call__(self, stored: Promise[None]) -> None:
        through_seq = self._storing.pop(0)
        if stored.error is None:
            del self.tail[: max(len(self.tail) - (self.seq - through_seq), 0)]


def read_events(shelf: Shelf, run_id: str, after: int) -> list[Event]:
    """Some of the events after `after`; none if the reader must wait for more."""
    store = shelf.store
    stream = store.streams.get(run_id)
    if stream is not None and stream.seq - after <= len(stream.tail):
        store.check_open()
        return stream.tail[len(stream.tail) - (stream.seq - after) :]
    prefix = shelf.keys.events(run_id)
    row = store.last(prefix)
    if row is None:
        return []
    chunk = rows.CHUNK.decode(row[1])
    if chunk.first_seq > after + 1:
        row = store.first(prefix, number(after + 1))
        assert row is not None
        chunk = rows.CHUNK.decode(row[1])
    events = _expanded(chunk, run_id)
    del events[: max(after + 1 - chunk.first_seq, 0)]
    if chunk.done:
        events.append(Done(shelf.run(run_id).log, number_in(row[0]), run_id))
    return events


def provisional_from(shelf: Shelf, run_id: str) -> tuple[int, int]:
    """Where the stored deltas of an unfinished turn begin, and the last stored `seq`."""
    prefix = shelf.keys.events(run_id)
    last = shelf.store.last_number(prefix)
    first = last + 1
    for _, value in shelf.store.scan(prefix, reverse=True):
        for piece in reversed(rows.CHUNK.decode(value).pieces):
            if not isinstance(piece, rows.Deltas):
                return first, last
            first -= len(piece.texts)
    return first, last


def _merged(events: Sequence[Any]) -> list[rows.Piece]:
    pieces: list[rows.Piece] = []
    for kind, alike in groupby(events, type):
        if kind is Text or kind is Thinking:
            pieces.append(rows.Deltas([event.text for event in alike], kind is Thinking))
        else:
            pieces += [replace(event, run_id="") for event in alike]
    return pieces


def _expanded(chunk: rows.Chunk, run_id: str) -> list[Event]:
    events: list[Event] = []
    for piece in chunk.pieces:
        if isinstance(piece, rows.Deltas):
            kind = Thinking if piece.thinking else Text
            numbered = enumerate(piece.texts, chunk.first_seq + len(events))
            events += [kind(text, seq, run_id) for seq, text in numbered]
        else:
            events.append(replace(piece, run_id=run_id))
    return events
