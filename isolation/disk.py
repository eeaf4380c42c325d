"""Where things live in the data directory, and the file operations that they share."""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

from callboard.domain.errors import InvalidInput

T = TypeVar("T")


class Blocking(Protocol):
    """Runs a blocking callable in the runtime's thread pool."""

    def __call__(self, function: Callable[[], T], /) -> Awaitable[T]: ...


def _part(identifier: str) -> str:
    if not re.fullmatch(r"[\w-][\w.-]{0,199}", identifier):
        raise InvalidInput(f"{identifier[:80]!r} is not the id of a workspace or conversation.")
    return identifier


def workspace_folder(data_dir: Path, workspace_id: str) -> str:
    return os.path.join(data_dir, "workspaces", _part(workspace_id))


def conversation_folder(data_dir: Path, workspace_id: str, conversation_id: str) -> str:
    """Not a `Path`, which would intern the id of a conversation that may never have files."""
    workspace = workspace_folder(data_dir, workspace_id)
    return os.path.join(workspace, "conversations", _part(conversation_id))


class Folders:
    """One conversation's directory. Children see `root`, `home` and `tmp`, but never `state`."""

    def __init__(self, data_dir: Path, workspace_id: str, conversation_id: str) -> None:
        self.top = Path(conversation_folder(data_dir.resolve(), workspace_id, conversation_id))
        self.root = self.top / "root"
        self.home = self.top / "home"
        self.tmp = self.top / "tmp"
        self.state = self.top / "state"

    def mirror(self, source: str) -> Path:
        """The workspace's own copy of the history of the checkout at `source`."""
        name = hashlib.sha256(os.fsencode(source)).hexdigest()[:24]
        return self.top.parents[1] / "mirrors" / name

    def create(self) -> None:
        self.top.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.root, self.home, self.tmp, self.state):
            folder.mkdir(exist_ok=True)


def search_path(env: Mapping[str, str]) -> list[str]:
    """The folders of PATH, less the relative ones, which would find programs in a worktree."""
    return [entry for entry in env.get("PATH", os.defpath).split(os.pathsep) if entry[:1] == "/"]


def read_if_there(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def write_private(path: Path, content: bytes) -> None:
    """Replace a file in one step, synced, with mode 0600."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def remove_tree(path: Path) -> None:
    """Remove a directory if it is there, even one whose folders are write-protected."""
    shutil.rmtree(path, ignore_errors=True)
    if not path.exists():
        return
    path.chmod(0o700)
    for parent, names, _ in os.walk(path):
        for folder in (Path(parent, name) for name in names):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)


def _aside(folder: str) -> str:
    parent, name = os.path.split(folder)
    return os.path.join(parent, f".discarded-{name}")


def has_remains(folder: str) -> bool:
    """Whether `discard_folder` has anything to do."""
    return os.path.lexists(folder) or os.path.lexists(_aside(folder))


def discard_folder(folder: str) -> None:
    """Move it aside first, so that a crash never leaves half a worktree in use."""
    if has_remains(folder):
        remove_tree(aside := Path(_aside(folder)))
        if os.path.exists(folder):
            remove_tree(Path(folder).rename(aside))
