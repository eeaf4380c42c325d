"""Following a run or a conversation. A follower holds only a cursor, however slow it is."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import Final, Generic, Self, TypeVar

from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from callboard.domain.conversation import Message
from callboard.domain.errors import InvalidInput
from callboard.domain.events import Done, Event
from callboard.domain.published import DomainEvent
from callboard.domain.runlog import AgentRunLog
from callboard.store import keys
from callboard.store.catalog import outbox
from callboard.store.shelf import Shelf
from callboard.store.store import Store
from callboard.store.stream import read_events

T = TypeVar("T")

READS_BETWEEN_CHECKPOINTS: Final = 32
_CURSOR: Final = re.compile(r"[0-9]{1,14}\.([0-9a-f]{32})?(_[0-9a-f]{32}\.[0-9]{1,14})*")


def stored_events(shelf: Shelf, run_id: str) -> Iterator[Event]:
    """The run's events so far."""
    after = 0
    while events := read_events(shelf, run_id, after):
        yield from events
        if type(events[-1]) is Done:
            return
        after = events[-1].seq


class Follower(Generic[T]):
    """Gives what is new, a batch at a time. Its cursor moves only as it returns one."""

    __slots__ = ("_bell", "_bells", "_reads")

    def __init__(self, store: Store, bell: Hashable) -> None:
        self._bells = store.bells
        self._bell = bell
        self._reads = 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[T]:
        while True:
            self._reads += 1
            if self._reads > READS_BETWEEN_CHECKPOINTS:
                self._reads = 0
                await checkpoint()
            if found := self._read():
                return found
            if found is None:
                self._reads = 0
                await self._bells.wait(self._bell)

    def _read(self) -> list[T] | None:
        """None means to wait for the bell, and an empty list to read again."""
        raise NotImplementedError


class RunFeed(Follower[Event]):
    """`present` is applied to the log in the `done` event."""

    __slots__ = ("_after", "_present", "_run_id", "_shelf")

    def __init__(
        self, shelf: Shelf, run_id: str, after: int, present: Callable[[AgentRunLog], AgentRunLog]
    ) -> None:
        super().__init__(shelf.store, shelf.id)
        self._shelf = shelf
        self._run_id = run_id
        self._after: int | None = after
        self._present = present

    def _read(self) -> list[Event] | None:
        if self._after is None:
            raise StopAsyncIteration
        events = read_events(self._shelf, self._run_id, self._after)
        if not events:
            if self._run_id not in self._shelf.store.streams:
                self._shelf.run(self._run_id)  # Raises if it has been deleted.
            return None
        last = events[-1]
        self._after = last.seq
        if type(last) is Done:
            self._after = None
            if last.log.output is not None:
                events[-1] = replace(last, log=self._present(last.log))
        return events


class Page(list[T]):
    """A batch of a feed. `cursor` is the place just after it."""

    __slots__ = ("cursor",)
    cursor: str


class ConversationFeed(Follower[Event | Message]):
    """Messages and runs in the order in which they began, with each run's events as they come."""

    def __init__(self, shelf: Shelf, *, replay: bool) -> None:
        super().__init__(shelf.store, shelf.id)
        self._shelf = shelf
        self._message_seq = 0 if replay else shelf.last_message_seq()
        self._run_id = None if replay else shelf.last_run_id()
        newest = self._run_id or ""
        self._following = {run_id: 0 for run_id in shelf.open_run_ids() if run_id <= newest}

    @property
    def cursor(self) -> str:
        """The last message, the newest run, and the last `seq` of each run that is not done."""
        following = "".join(f"_{run_id}.{seq}" for run_id, seq in self._following.items())
        return f"{self._message_seq}.{self._run_id or ''}{following}"

    def seek(self, cursor: str) -> None:
        if not isinstance(cursor, str) or not _CURSOR.fullmatch(cursor):
            raise InvalidInput(f"{cursor!r:.60} is not a conversation's cursor.")
        (message_seq, newest), *following = (part.split(".") for part in cursor.split("_"))
        self._message_seq, self._run_id = int(message_seq), newest or None
        self._following = {run_id: int(seq) for run_id, seq in following}
        for run_id in self._following:
            self._shelf.run(run_id)  # Live streams are found by id alone, so it must be of ours.

    def _page(self, items: Iterable[Event | Message]) -> Page[Event | Message]:
        page = Page(items)
        page.cursor = self.cursor
        return page

    def _read(self) -> list[Event | Message] | None:
        shelf = self._shelf
        # Read in this order, a reply never overtakes its run, whenever a commit lands.
        message = shelf.message(self._message_seq + 1)
        record = next(shelf.runs(self._run_id), None)
        for run_id, after in self._following.items():
            if events := read_events(shelf, run_id, after):
                del self._following[run_id]  # It goes to the back, so each run has its turn.
                if type(events[-1]) is not Done:
                    self._following[run_id] = events[-1].seq
                return self._page(events)
        if record is not None and record.after_seq <= self._message_seq:
            self._run_id = record.log.id
            self._following[record.log.id] = 0
            return []
        if message is not None and message.run_id not in self._following:
            self._message_seq = message.seq
            return self._page([message])
        if not self._following:
            shelf.info()  # Raises if it has been deleted.
        return None


class OutboxFeed(Follower[DomainEvent]):
    def __init__(self, store: Store, after: int) -> None:
        super().__init__(store, keys.OUTBOX)
        self._store = store
        self._after = after

    def _read(self) -> list[DomainEvent] | None:
        events = list(islice(outbox(self._store, self._after), 256))
        self._after = events[-1].seq if events else self._after
        return events or None


async def last_log(shelf: Shelf, run_id: str) -> AgentRunLog:
    """Wait for the closed log of this run, or of the last of those that recover it."""
    while True:
        log = shelf.run(run_id).log
        if log.successor_run_id is not None:
            run_id = log.successor_run_id
        elif log.closed:
            return log
        else:
            await shelf.store.bells.wait(run_id)
