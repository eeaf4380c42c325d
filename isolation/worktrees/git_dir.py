"""Reading a git directory that an agent can write.

Only commands that list refs, history or the index are run there; none of them runs a program that
its configuration names. It must not lead us to read a repository that the agent cannot.
"""

import os
from collections.abc import Iterator, Set
from pathlib import Path

from callboard.domain.errors import IsolationError
from callboard.isolation.disk import read_if_there

_READ_BY_US = ("HEAD", "commondir", "config", "index", "logs", "objects", "packed-refs", "refs")


def check_git_dir(git_dir: Path, may_borrow: Set[Path] = frozenset()) -> bool:
    """Whether it exists. Raises `IsolationError` if it leads elsewhere."""
    if not os.path.lexists(git_dir):
        return False
    if git_dir.is_symlink() or git_dir.is_file() or any(map(_leads_away, _contents(git_dir))):
        raise IsolationError(f"{git_dir} has been replaced by a link, or holds one.")
    if not lenders(git_dir) <= may_borrow:
        raise IsolationError(f"{git_dir} borrows objects from another repository.")
    return True


def inner_git_dir(folder: Path, worktree: Path) -> Path | None:
    """Of the repository at `folder`, if there is one. A submodule's `.git` file is followed."""
    git_dir = folder / ".git"
    if git_dir.is_file() and not git_dir.is_symlink():
        with git_dir.open("rb") as file:
            git_dir = folder / os.fsdecode(file.read(4096)).removeprefix("gitdir: ").strip("\r\n\0")
    git_dir = Path(os.path.realpath(git_dir))
    if not git_dir.is_relative_to(worktree):
        raise IsolationError(f"{folder}/.git is a link to another repository.")
    return git_dir if check_git_dir(git_dir) else None


def lenders(git_dir: Path) -> set[Path]:
    lines = os.fsdecode(read_if_there(git_dir / "objects/info/alternates")).splitlines()
    return {(git_dir / "objects" / line).resolve() for line in lines}


def _contents(git_dir: Path) -> Iterator[os.DirEntry[str]]:
    """All that git reads for refs and objects."""
    folders: list[str | Path] = [git_dir]
    while folders:
        folder = folders.pop()
        for entry in list(os.scandir(folder)):
            if folder != git_dir or entry.name in _READ_BY_US:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def _leads_away(entry: os.DirEntry[str]) -> bool:
    plain = entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False)
    return not plain or entry.name == "commondir"
