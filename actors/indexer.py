"""The indexer: it makes long conversations searchable, off the path of any run."""

from functools import partial
from itertools import islice
from typing import Final

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from callboard.actors.reaction import Reaction
from callboard.actors.stage import Stage
from callboard.domain.limits import HISTORY_WINDOW_CHARS
from callboard.domain.published import DomainEvent, MessageReceived
from callboard.harness.memory import embedded
from callboard.store.batch import Batch
from callboard.store.catalog import Catalog
from callboard.store.shelf import Shelf

# A search reads the messages that are not indexed, so a few of them need no index.
UNINDEXED_MESSAGES: Final = 32
MESSAGES_PER_BATCH: Final = 128


class Indexer(Reaction):
    """Owns the search indexes. They record their own progress, and a restart forgets only which
    are behind: each catches up after its conversation's next reply.
    """

    name = "indexer"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._least = UNINDEXED_MESSAGES if stage.embedder is None else 1
        self._behind: dict[str, Shelf] = {}
        self._working = False

    def wants(self, event: DomainEvent) -> bool:
        return type(event) is MessageReceived and event.message_seq >= self._least

    def react(self, events: list[DomainEvent], batch: Batch) -> None:
        for event in events:
            assert isinstance(event, MessageReceived)
            catalog = Catalog(self.stage.store, event.workspace)
            self._behind[event.conversation_id] = catalog.shelf(event.conversation_id)
        if self._behind and not self._working:
            self._working = True
            self.start_task(self._work)

    async def _work(self) -> None:
        while self._behind:
            shelf = self._behind.pop(next(iter(self._behind)))
            # A close waits for this: to exit with a thread inside the embedding model is to abort.
            with anyio.CancelScope(shield=True):
                batch = await self.system.executor.run(partial(self._next_batch, shelf), "runtime")
            await checkpoint_if_cancelled()
            if batch.changes and shelf.exists():
                await self.submit(batch)
                self._behind.setdefault(shelf.id, shelf)
        self._working = False

    def _next_batch(self, shelf: Shelf) -> Batch:
        from callboard.harness.recall import Index

        embedder, batch = self.stage.embedder, Batch()
        index = Index(shelf.store, shelf.keys.search_index, embedder)
        indexed = index.indexed_through()
        if not indexed and _is_short(shelf):
            return batch
        if shelf.last_message_seq() - indexed >= self._least:
            fresh = _documents(shelf, indexed, None)
            index.add(batch, fresh, embedded(embedder, [text for _, text in fresh]))
        elif embedder is not None:
            old = _documents(shelf, index.embedded_through(), indexed + 1)
            if old and (vectors := embedded(embedder, [text for _, text in old])) is not None:
                index.backfill(batch, [seq for seq, _ in old], vectors)
        return batch


def _is_short(shelf: Shelf) -> bool:
    """Such a conversation is not worth an index, or the loading of an embedding model."""
    texts = [message.text for message in islice(shelf.messages(), UNINDEXED_MESSAGES)]
    return len(texts) < UNINDEXED_MESSAGES and sum(map(len, texts)) < HISTORY_WINDOW_CHARS // 10


def _documents(shelf: Shelf, after: int, before: int | None) -> list[tuple[int, str]]:
    messages = islice(shelf.messages(after, before), MESSAGES_PER_BATCH)
    return [(message.seq, message.text) for message in messages]
