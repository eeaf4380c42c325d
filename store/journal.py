"""The one writer of a live run's thread, events and progress."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Final

from msgspec.structs import replace

from callboard.domain import thread
from callboard.domain.conversation import Message
from callboard.domain.cost import to_nanocents
from callboard.domain.dispatch import Progress, RunRecord
from callboard.domain.events import (
    Debug,
    Error,
    SandboxViolation,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
)
from callboard.domain.history import AssistantMessage, HistoryItem
from callboard.store.batch import Batch, encode
from callboard.store.keys import number
from callboard.store.rows import Head
from callboard.store.shelf import Shelf
from callboard.store.stream import Stream, provisional_from
from callboard.supervision import Promise, System

FLUSH_AFTER_S: Final = 0.035
MAX_UNSTORED_EVENTS: Final = 1024
# Subscribers may have seen events that a crash then lost, and their numbers must not come again.
SEQ_GAP: Final = 1_000_000


class Ticker:
    """Flushes every journal that has something unwritten, together, so they share a commit."""

    def __init__(self, system: System) -> None:
        self.clock = system.clock
        self._call_later = system.call_later
        self._due: dict[Journal, None] = {}
        self._armed = False

    def add(self, journal: "Journal") -> None:
        self._due[journal] = None
        if not self._armed:
            self._armed = True
            self._call_later(FLUSH_AFTER_S, self._tick)

    def _tick(self) -> None:
        due, self._due, self._armed = self._due, {}, False
        for journal in due:
            journal.tick()


class Journal:
    """All that is written between two awaits is stored together or not at all.

    Make it only when the thread's earlier writes can be read. After `close` or `abandon` it
    stores nothing more, so a task that outlives its run can do no harm.
    """

    __slots__ = (
        "_batch",
        "_saved_progress",
        "_sounded",
        "_ticker",
        "excused",
        "head",
        "history",
        "length",
        "lost",
        "open",
        "output_at",
        "parent",
        "progress",
        "run_id",
        "shelf",
        "stream",
        "thread_id",
        "turn_index",
    )

    def __init__(
        self,
        shelf: Shelf,
        record: RunRecord,
        ticker: Ticker,
        parent: "Journal | None" = None,
        *,
        lost: bool = False,
    ) -> None:
        """`lost` takes up a run that died along with its journal, in order to close it."""
        self.parent = parent
        self.excused = 0
        self.shelf = shelf
        self.run_id = run_id = record.log.id
        self.thread_id = record.thread_id
        self.open = True
        self.lost = lost
        self.output_at = ticker.clock()
        self._ticker = ticker
        self._sounded = False
        self._batch: Batch | None = None
        self._saved_progress = b""
        self.progress = shelf.progress(run_id) if lost else Progress()
        self._load_thread(record)
        if lost:
            first, last = provisional_from(shelf, run_id)
            self.stream = Stream(shelf, run_id, self.progress, last + SEQ_GAP)
            self.discard(first, "The run died, and what it had not stored is lost.")
        else:
            self.stream = shelf.store.streams[run_id] = Stream(shelf, run_id, self.progress)

    def _load_thread(self, record: RunRecord) -> None:
        entries = self.shelf.entries(record.thread_id)
        newest = next(entries, None)
        self.length = 0 if newest is None else newest[0]
        self.head = Head() if newest is None else self.shelf.head(record.thread_id)
        if self.head.chain_id != record.chain_id:
            self.head = Head(
                self.head.heard_seq, record.chain_id, self.length + 1, session=self.head.session
            )
        self.history: list[HistoryItem] = []
        self.turn_index = 0
        if newest is not None:
            self.history = thread.window(chain([newest], entries), self.head.whole_from)
            chained = self.shelf.entries(record.thread_id, self.head.whole_from)
            self.turn_index = next((i for i, each in chained if type(each) is AssistantMessage), 0)

    # Events

    def delta(self, kind: type[Text | Thinking], text: str) -> bool:
        """Return whether the model is so far ahead of the disk that it must wait for a commit."""
        if not self._sounded:
            self._sound()
        stream = self.stream
        stream.add_delta(kind, text)
        return len(stream.tail) > MAX_UNSTORED_EVENTS

    def output(self, event: ToolCall | ToolResult) -> None:
        """An event that breaks the silence."""
        if not self._sounded:
            self._sound()
        self.stream.add(event)

    def emit(self, event: Usage | Error | SandboxViolation | Debug) -> None:
        self.touch()
        self.stream.add(event)

    def discard(self, first_seq: int, why: str) -> None:
        self.emit(Debug("discard", why, first_seq))

    def meter(self, usage: Usage) -> None:
        progress = self.progress
        progress.input_tokens += usage.input_tokens
        progress.output_tokens += usage.output_tokens
        progress.cache_read_tokens += usage.cache_read_tokens
        progress.cache_write_tokens += usage.cache_write_tokens
        nanocents = to_nanocents(usage.cost_cents or 0)
        self.emit(usage)
        journal: Journal | None = self
        while journal is not None:
            journal.progress.nanocents += nanocents
            journal.progress.unpriced |= usage.cost_cents is None
            if journal is not self:
                journal.progress.delegated_nanocents += nanocents
            if self.parent is not None:
                journal.commit()  # One commit has a subagent's spend and its ancestors' totals.
            journal = journal.parent

    @contextmanager
    def waiting(self, *, blocked: bool) -> Iterator[None]:
        """This time is not silence. The run is `blocked` if it waits for a person."""
        self.excused += 1
        self.progress.blocked += blocked
        if blocked:
            self.shelf.store.bells.ring(
                self.shelf.keys.open_runs
            )  # For whoever waits for idleness.
        self.touch()
        try:
            yield
        finally:
            self.excused -= 1
            self.progress.blocked -= blocked
            self.output_at = self._ticker.clock()
            self.touch()

    def stall(self) -> None:
        self.progress.stalled = True
        self.touch()

    def heard_from(self) -> None:
        """An outside agent has said something, which need not be an event."""
        self.output_at = self._ticker.clock()

    def touch(self) -> None:
        """Have whatever has changed stored soon."""
        self._ticker.add(self)

    def _sound(self) -> None:
        # Once per tick, not once per delta: the watchdog needs no more.
        self._sounded = True
        self.output_at = self._ticker.clock()
        self.progress.spoke = True
        self.progress.stalled = False
        self.touch()

    # The thread

    def append(self, entry: thread.Entry) -> None:
        self.put(self.shelf.keys.entries(self.thread_id) + number(self.length + 1), entry)
        self.length += 1
        if type(entry) is AssistantMessage:
            self.turn_index = self.length
        self.history = thread.extended(self.history, entry)

    def answer(self, result: ToolResult) -> None:
        self.append(result)
        self.output(result)

    def hear(self, messages: Sequence[Message], metadata_seq: int) -> None:
        """Move messages from the steering queue into the thread."""
        for message in messages:
            self.append(thread.heard(message))
        self.move_head(heard_seq=messages[-1].seq, metadata_seq=metadata_seq)

    def note(self, code: str, text: str, *, once: bool = False) -> bool:
        """Tell the model something. With `once`, only if this chain has not been told already."""
        if once:
            if code in self.head.notes:
                return False
            self.move_head(notes=(*self.head.notes, code))
        self.append(thread.Note(code, text))
        self.emit(Debug(code, text))
        return True

    def put(self, key: bytes, value: object) -> None:
        """Store a row along with whatever the run writes next."""
        if self._batch is None:
            self._batch = Batch()
        self._batch.put(key, value)

    def move_head(self, **changes: Any) -> None:
        self.head = replace(self.head, **changes)
        self.put(self.shelf.keys.head(self.thread_id), self.head)
        self.touch()

    # Storing

    def tick(self) -> None:
        self._sounded = False
        if self.open:
            self.commit()

    def commit(self) -> Promise[None]:
        """Kept when everything written so far is on disk. Never kept once the run has closed."""
        if not self.open:
            return Promise()
        batch, store, self._batch = self._batch or Batch(), self.shelf.store, None
        self.stream.flush(batch)
        if (progress := encode(self.progress)) != self._saved_progress:
            batch.changes[self.shelf.keys.progress(self.run_id)] = self._saved_progress = progress
        if not batch.changes:
            return store.settled()
        stored = store.submit(batch)
        self.stream.forget_when(stored)
        return stored

    def close(self, batch: Batch) -> Promise[None]:
        """Submit the run's closing batch, with all that is unwritten and the `done` event."""
        self.open = False
        if self._batch is not None:
            batch.merge(self._batch)
        self.stream.flush(batch, done=True)
        stored = self.shelf.store.submit(batch)
        stored.on_settled(self._unlist)
        return stored

    def abandon(self) -> None:
        """Save what can be saved, and leave the closing to whoever finds the run open."""
        if self.open:
            self.commit()
            self.open = False
            self._unlist(None)

    def _unlist(self, _: object) -> None:
        self.shelf.store.streams.pop(self.run_id, None)
