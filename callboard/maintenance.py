"""Looking after a data directory. Every function blocks: in async code, call it in a thread."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal

from callboard.actors.tree import REACTIONS
from callboard.domain.agent import DEFAULT_WORKSPACE, workspace_id
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_name
from callboard.isolation.disk import conversation_folder, discard_folder, remove_tree
from callboard.isolation.work import Work
from callboard.store.directory import store_path
from callboard.store.disk import LmdbDisk
from callboard.store.maintenance import copies
from callboard.store.maintenance import prune as pruning
from callboard.store.maintenance import verify as verifying
from callboard.store.maintenance.access import locked, reading
from callboard.store.maintenance.copies import Copied
from callboard.store.maintenance.export import records
from callboard.store.maintenance.prune import Old, Pruned
from callboard.store.maintenance.verify import Flaw, Verified
from callboard.store.store import Store

__all__ = [
    "Copied",
    "Flaw",
    "Old",
    "Pruned",
    "Verified",
    "backup",
    "compact",
    "export",
    "prune",
    "verify",
]

Place = str | os.PathLike[str]


def verify(data: Place) -> Verified:
    """Check every row of the store, as of one commit. It works beside a runtime."""
    return verifying.verify(_path(data))


def backup(data: Place, target: Place) -> Copied:
    """Copy the store, as of one commit, to a new data directory. It works beside a runtime.

    Worktrees and credentials are left out.
    """
    return copies.backup(_path(data), _path(target))


def export(
    data: Place, *, workspace: str = DEFAULT_WORKSPACE, conversation: str | None = None
) -> Iterator[dict[str, Any]]:
    """The rows of a workspace, or of one conversation. It works beside a runtime."""
    check_name("workspace's name", workspace)
    with reading(_path(data)) as store:
        yield from records(store, workspace, conversation)


def prune(
    data: Place,
    older_than: timedelta,
    *,
    dry_run: bool = False,
    report: Callable[[Old], object] = lambda _: None,
) -> Pruned:
    """Delete the conversations in which nothing has happened for so long, and old outbox entries.

    What is in use or holds unpushed work stays. `report` hears of each old conversation. Only a
    dry run works beside a runtime.
    """
    if not isinstance(older_than, timedelta) or not timedelta() <= older_than <= timedelta(365_000):
        raise InvalidInput(f"The age is a timedelta of 0 to 1,000 years, not {older_than!r:.60}.")
    path, before = _path(data), datetime.now(UTC) - older_than
    with ExitStack() as stack:
        if dry_run:
            store = stack.enter_context(reading(path))
        else:
            stack.enter_context(locked(path))
            disk = stack.enter_context(closing(LmdbDisk(store_path(path))))
            store = stack.enter_context(closing(Store(disk)))
        reactions = [kind.name for kind in REACTIONS]
        return pruning.prune(store, before, reactions, _Directories(path), report, dry_run=dry_run)


def compact(data: Place) -> Copied:
    """Clear every byte that deleted conversations left. No runtime may have the directory open."""
    with locked(path := _path(data)):
        copied = copies.compact(path)
        _sweep(path)
    return copied


class _Directories:
    def __init__(self, data: Path) -> None:
        self._data = data

    def unpushed(self, info: ConversationInfo) -> list[str]:
        if not os.path.exists(self._top(info)):
            return []
        work = Work(self._data, str(workspace_id(info.workspace)), info.id)
        with start_blocking_portal() as portal:  # The caller may have a loop.
            return portal.call(work.unpushed)

    def reclaim(self, info: ConversationInfo) -> None:
        discard_folder(self._top(info))

    def _top(self, info: ConversationInfo) -> str:
        return conversation_folder(self._data, str(workspace_id(info.workspace)), info.id)


def _sweep(data: Path) -> None:
    """Remove what an interrupted deletion left, and the mirrors that no worktree borrows from."""
    for pattern in ("workspaces/.discarded-*", "workspaces/*/*/.discarded-*"):
        for folder in list(data.glob(pattern)):
            remove_tree(folder)
    for workspace in data.glob("workspaces/*"):
        borrowed = {
            Path(os.fsdecode(line)).parent.name
            for listing in workspace.glob("conversations/*/state/*/objects/info/alternates")
            for line in listing.read_bytes().splitlines()
        }
        for mirror in list(workspace.glob("mirrors/*")):
            if mirror.name not in borrowed:
                discard_folder(str(mirror))


def _path(place: Place) -> Path:
    if not os.fspath(place):
        raise InvalidInput("The directory's name is empty.")
    return Path(os.path.abspath(os.path.expanduser(place)))
