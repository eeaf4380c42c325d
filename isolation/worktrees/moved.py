"""Finding the worktrees that are no longer where they were made."""

import os
from collections.abc import Iterator
from pathlib import Path

from callboard.isolation.disk import Folders
from callboard.isolation.git import alternates
from callboard.isolation.worktrees.record import saved_records


def moved_worktrees(folders: Folders) -> dict[Path, str]:
    """Each folder under the root that is a moved or copied worktree, with that worktree's name.

    It is known by the relative path to its mirror, which a clone of it does not keep. Ignored
    folders are searched too, since git would never mention what is in them.
    """
    root = folders.root
    names: dict[bytes, list[str]] = {}
    for record in saved_records(folders):
        mirror = folders.mirror(record.source) / "objects"
        names.setdefault(alternates(root / record.name / ".git", (mirror,)), []).append(record.name)
    moved = {}
    for folder, borrowed in _borrowers(root) if names else ():
        homes = [root / name for name in names.get(borrowed, ())]
        if homes and folder not in homes:
            moved[folder] = min(homes, key=os.path.exists).name
    return dict(sorted(moved.items()))


def _borrowers(root: Path) -> Iterator[tuple[Path, bytes]]:
    for parent, inner, _ in os.walk(root):
        if ".git" in inner:
            inner.remove(".git")
            path = Path(parent, ".git/objects/info/alternates")
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with path.open("rb") as file:
                    yield Path(parent), file.read(4096)
