"""Following a run or a conversation. A follower holds only a cursor, however slow it is."""

from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import Final

from anyio.lowlevel import checkpoint

from callboard.domain.conversation import Message
from callboard.domain.events import Done, Event
from callboard.domain.published import DomainEvent
from callboard.domain.runlog import AgentRunLog
from callboard.store import keys
from callboard.store.catalog import outbox
from callboard.store.shelf import Shelf
from callboard.store.store import Store
from callboard.store.stream import read_events

READS_BETWEEN_CHECKPOINTS: Final = 32


def stored_events(shelf: Shelf, run_id: str) -> Iterator[Event]:
    """The run's events so far."""
    after = 0
    while events := read_events(shelf, run_id, after):
        yield from events
        if type(events[-1]) is Done:
            return
        after = events[-1].seq


async def follow_run(shelf: Shelf, run_id: str, after: int) -> AsyncIterator[list[Event]]:
    reads = 0
    while True:
        events = read_events(shelf, run_id, after)
        if not events:
            if run_id not in shelf.store.streams:
                shelf.run(run_id)  # Raises if it has been deleted.
            await shelf.store.bells.wait(shelf.id)
            continue
        last = events[-1]
        yield events
        if type(last) is Done:
            return
        after = last.seq
        reads += 1
        if not reads % READS_BETWEEN_CHECKPOINTS:
            await checkpoint()


class ConversationFeed:
    """Messages and runs in the order in which they began, with each run's events as they come."""

    def __init__(self, shelf: Shelf, *, replay: bool) -> None:
        self._shelf = shelf
        self._message_seq = 0 if replay else shelf.last_message_seq()
        self._run_id = None if replay else shelf.last_run_id()
        newest = self._run_id or ""
        self._following = {run_id: 0 for run_id in shelf.open_run_ids() if run_id <= newest}

    async def batches(self) -> AsyncIterator[list[Event | Message]]:
        while True:
            found = self._read()
            if found:
                yield found
                await checkpoint()
            elif found is None:
                self._shelf.info()  # Raises if it has been deleted.
                await self._shelf.store.bells.wait(self._shelf.id)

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
                return list(events)
        if record is not None and record.after_seq <= self._message_seq:
            self._run_id = record.log.id
            self._following[record.log.id] = 0
            return []
        if message is not None and message.run_id not in self._following:
            self._message_seq = message.seq
            return [message]
        return None


async def follow_outbox(store: Store, after: int) -> AsyncIterator[list[DomainEvent]]:
    while True:
        if events := list(islice(outbox(store, after), 256)):
            after = events[-1].seq
            yield events
            await checkpoint()
        else:
            await store.bells.wait(keys.OUTBOX)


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
