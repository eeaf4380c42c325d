"""What the runtime remembers of a worktree, out of the agent's reach."""

from pathlib import Path

import msgspec
from msgspec import Struct

from callboard.isolation.disk import Folders, read_if_there, write_private


class Record(Struct, frozen=True, kw_only=True):
    """`lines` are shown at the start of each run, and `setup` is the command that has succeeded."""

    name: str
    source: str
    base: str
    identity: dict[str, str]
    lines: list[str]
    setup: str | None = None

    def save(self, folders: Folders) -> None:
        write_private(_path(folders, self.name), msgspec.json.encode(self))


def _path(folders: Folders, name: str) -> Path:
    return folders.state / f"{name}.json"


def load_record(folders: Folders, name: str) -> Record | None:
    """A worktree is whole when both its record and its directory exist."""
    content, worktree = read_if_there(_path(folders, name)), folders.root / name
    if not content or worktree.is_symlink() or not worktree.is_dir():
        return None
    return msgspec.json.decode(content, type=Record)


def load_records(folders: Folders) -> list[Record]:
    records = (load_record(folders, path.stem) for path in sorted(folders.state.glob("*.json")))
    return [record for record in records if record]


def saved_records(folders: Folders) -> list[Record]:
    """Also those whose directory is gone."""
    paths = sorted(folders.state.glob("*.json"))
    return [msgspec.json.decode(path.read_bytes(), type=Record) for path in paths]
