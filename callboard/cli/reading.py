"""Reading a data directory, beside its runtime or without one."""

import re
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path

from msgspec import Struct

from callboard.domain.agent import workspace_id
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import Busy, InvalidInput, NotFound
from callboard.isolation.disk import Folders
from callboard.store.catalog import Catalog
from callboard.store.directory import read_only, store_path
from callboard.store.shelf import Shelf
from callboard.store.store import Store


class Mark(Struct, frozen=True):
    """Where a conversation stood: its newest run, and the last event of each open one."""

    newest_run_id: str = ""
    open_runs: dict[str, int] = {}
    busy: bool = False


def mark_of(shelf: Shelf) -> Mark:
    seqs = {run: shelf.store.last_number(shelf.keys.events(run)) for run in shelf.open_run_ids()}
    return Mark(shelf.last_run_id() or "", seqs, shelf.busy())


def folders_of(data: Path, workspace: str, conversation_id: str) -> Folders:
    return Folders(data, str(workspace_id(workspace)), conversation_id)


def find_conversation(data: Path, workspace: str, name: str | None) -> ConversationInfo:
    """With None, that of the newest run."""
    with reading(data) as store:
        catalog = Catalog(store, workspace)
        shelf = find_run(catalog, None)[0] if name is None else catalog.named(name)
        if shelf is None:
            raise no_conversation(name)
        return shelf.info()


def no_conversation(name: str | None) -> NotFound:
    return NotFound(f"There is no conversation {name!r:.80}. `callboard runs` lists them.")


def owner_of(data: Path) -> int | None:
    """The process whose runtime has the directory. Trying the lock could make an open fail."""
    import psutil

    lock = (data / "lock").resolve()
    try:
        pid = int(lock.read_bytes())
        return pid if str(lock) in [f.path for f in psutil.Process(pid).open_files()] else None
    except psutil.AccessDenied:
        return pid
    except (OSError, ValueError, psutil.NoSuchProcess):
        return None


def refuse_if_owned(data: Path, advice: str) -> None:
    if (pid := owner_of(data)) is not None:
        raise Busy(
            f"Process {pid} is using {data}, and is not a server. {advice}, "
            "or next time start `callboard serve` first."
        )


def require_store(data: Path) -> None:
    if not store_path(data).exists():
        raise NotFound(
            f"Nothing has run in {data}. Start with `callboard run`, or name another --data."
        )


def reading(data: Path) -> AbstractContextManager[Store]:
    require_store(data)
    return read_only(data)


def find_run(catalog: Catalog, start: str | None) -> tuple[Shelf, str]:
    """The one run whose id begins with `start`. With None, the newest."""
    digits = (start or "").strip().lower()
    if start is not None and not re.fullmatch(r"[0-9a-f]{1,32}", digits):
        raise InvalidInput(f"{start!r:.60} is not a run's id. `callboard runs` lists them.")
    low, high = bytes.fromhex(digits.ljust(32, "0")), bytes.fromhex(digits.ljust(32, "f"))
    rows = catalog.store.scan(catalog.keys.runs, start=low, stop=high + b"\0", reverse=True)
    found = [key[-16:].hex() for key, _ in islice(rows, 2 if digits else 1)]
    if not found:
        raise NotFound(
            f"Workspace {catalog.name!r} has no run {digits or 'yet'}. `callboard runs` lists them."
        )
    if len(found) > 1:
        raise InvalidInput(f"Both {' and '.join(found)} begin with {digits}. Give more digits.")
    return catalog.shelf_of_run(found[0]), found[0]
