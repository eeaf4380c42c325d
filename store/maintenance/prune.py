"""Deleting the conversations and the outbox entries that are older than a date."""

from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import islice, takewhile
from typing import Final, Protocol

from msgspec import Struct

from callboard.domain.conversation import ConversationInfo
from callboard.domain.goal import Goal
from callboard.store import keys, rows
from callboard.store.batch import Batch
from callboard.store.board import Board
from callboard.store.catalog import Catalog, outbox, workspace_names
from callboard.store.shelf import Shelf
from callboard.store.store import Store

CONVERSATIONS_PER_COMMIT: Final = 256
ENTRIES_PER_COMMIT: Final = 8192


class Directories(Protocol):
    """The conversations' files, which are outside the store."""

    def unpushed(self, info: ConversationInfo) -> list[str]: ...

    def reclaim(self, info: ConversationInfo) -> None: ...


class Old(Struct, frozen=True):
    """A conversation that is old enough to go. It stays if there is a `kept_because`."""

    workspace: str
    conversation: str
    last_active_at: datetime
    kept_because: str | None


class Pruned(Struct):
    """How many old conversations went, how many stay, and how many outbox entries went."""

    deleted: int = 0
    kept: int = 0
    outbox_entries: int = 0


def prune(
    store: Store,
    before: datetime,
    reactions: Iterable[str],
    directories: Directories,
    report: Callable[[Old], object],
    *,
    dry_run: bool,
) -> Pruned:
    """Unless it is a dry run, the caller holds the directory's lock."""

    def commit(batch: Batch) -> None:
        if batch.changes and not dry_run:
            store.disk.commit(batch.changes, batch.drops)

    pruned, batch, consumed = Pruned(), Batch(), _consumed(store, reactions)
    awaited = {getattr(event, "conversation_id", None) for event in outbox(store, consumed)}
    for workspace in workspace_names(store):
        catalog = Catalog(store, workspace)
        for info in catalog.conversations():
            shelf = catalog.shelf(info.id)
            if (last_active_at := _last_active(shelf, info, before)) >= before:
                continue
            why = _in_use(shelf, info)
            if why is None and info.id in awaited:
                why = "a reaction has yet to hear of it"
            why = why or "; ".join(directories.unpushed(info)) or None
            report(Old(workspace, info.name, last_active_at, why))
            if why is not None:
                pruned.kept += 1
                continue
            pruned.deleted += 1
            if not dry_run:
                directories.reclaim(info)  # First, so that a crash leaves no files without owner.
                shelf.erase(batch, info)
            if not pruned.deleted % CONVERSATIONS_PER_COMMIT:
                commit(batch)
                batch = Batch()
    commit(batch)

    # The newest entry stays, since the next one takes its number from it.
    through = min(consumed, store.last_number(keys.OUTBOX) - 1)
    spent = takewhile(lambda event: event.seq <= through and event.at < before, outbox(store, 0))
    while part := list(islice(spent, ENTRIES_PER_COMMIT)):
        batch = Batch()
        for event in part:
            batch.delete(keys.OUTBOX + keys.number(event.seq))
        commit(batch)
        pruned.outbox_entries += len(part)
    return pruned


def _consumed(store: Store, reactions: Iterable[str]) -> int:
    """The last outbox entry that everything with a cursor has heard."""
    cursors = {keys.CURSORS + name.encode(): 0 for name in reactions}
    cursors |= {key: rows.NUMBER.decode(value) for key, value in store.scan(keys.CURSORS)}
    return min(cursors.values(), default=0)


def _last_active(shelf: Shelf, info: ConversationInfo, enough: datetime) -> datetime:
    """It stops looking once it has found a time that is recent `enough`."""
    latest = info.created_at
    if latest < enough and (message := next(shelf.messages(reverse=True), None)):
        latest = max(latest, message.at)
    for record in shelf.runs(reverse=True) if latest < enough else ():
        latest = max(latest, record.log.ended_at or record.log.started_at)
    return latest


def _in_use(shelf: Shelf, info: ConversationInfo) -> str | None:
    if shelf.open_run_ids():
        return "a run is open"
    if (goal := shelf.latest_goal()) is not None and goal.status in Goal.OPEN:
        return f"its goal is {goal.status}"
    if (why := Board(Catalog(shelf.store, info.workspace)).needs(info.name)) is not None:
        return why
    return None if info.takeover is None else "a person has taken it over"
