"""The runtime's view of a worktree.

An agent can write its own `.git`, and git runs programs that a repository's configuration names.
So the runtime looks at the files through a git directory of its own, the shadow, which borrows
the worktree's objects and nothing else of it.
"""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from callboard.domain.errors import IsolationError
from callboard.isolation.disk import Blocking, Folders, read_if_there, remove_tree
from callboard.isolation.git import Git, create_repository

_PLACEHOLDER = ".callboard-placeholder"
_READ_BY_US = ("HEAD", "commondir", "config", "objects", "packed-refs", "refs")
PLAIN_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty")


class State(Struct, frozen=True, array_like=True):
    """The commit that is checked out, if any, and a tree of all files that are not ignored."""

    head: str
    tree: str


def create_shadow(folders: Folders, name: str, mirror: Path, object_format: str) -> Path:
    path = folders.state / f"{name}.git"
    remove_tree(path)
    borrows = (mirror / "objects", folders.root / name / ".git/objects")
    create_repository(path, head="none", object_format=object_format, bare=True, borrows=borrows)
    return path


class Shadow:
    """Of the worktree `name`. With the name "", of the files that lie in the root itself."""

    def __init__(
        self, folders: Folders, name: str, host_env: Mapping[str, str], blocking: Blocking
    ) -> None:
        self.path = folders.state / f"{name}.git"
        self._name = name
        self._files = folders.root / name
        self._env = host_env
        self._blocking = blocking

    def git(self, **variables: str) -> Git:
        return Git(self._env, self.path, GIT_DIR=".", **variables)

    async def refs(self) -> dict[str, str]:
        """The worktree's own refs. Listing them runs nothing that its configuration names."""
        git_dir = self._files / ".git"
        if not self._name or not await self._blocking(lambda: self._check_own(git_dir)):
            return {}
        return await Git(self._env, self.path, GIT_DIR=str(git_dir)).refs()

    async def state(self, skip: Iterable[str] = ()) -> State:
        """Read the files as they are now, leaving out the top-level names in `skip`."""
        head = (await self.refs()).get("HEAD", "")
        index = self.path / f"index-{secrets.token_hex(4)}"
        git = Git(
            self._env,
            self._files,
            GIT_DIR=str(self.path),
            GIT_WORK_TREE=str(self._files),
            GIT_INDEX_FILE=str(index),
        )
        try:
            await self._blocking(lambda: self._seed(index))
            if head:
                await git("read-tree", "--reset", head)
            await _stage_tracked(git)
            await _stage_untracked(git, skip)
            return State(head, await git("write-tree"))
        finally:
            index.unlink(missing_ok=True)

    def _seed(self, index: Path) -> None:
        """The index from the day of the checkout spares git reading the files that are the same."""
        if self._name:
            shutil.copy2(self.path / "index", index)
        elif not (self.path / "HEAD").exists():
            create_repository(self.path, head="none", object_format="sha1", bare=True)

    def _check_own(self, git_dir: Path) -> bool:
        """Whether it exists. It must not lead us to read a repository that the agent cannot."""
        if not os.path.lexists(git_dir):
            return False
        if git_dir.is_symlink() or git_dir.is_file() or any(map(_leads_away, _contents(git_dir))):
            raise IsolationError(f"{git_dir} has been replaced by a link, or holds one.")
        if not _lenders(git_dir) <= _lenders(self.path):
            raise IsolationError(f"{git_dir} borrows objects from another repository.")
        return True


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


def _lenders(git_dir: Path) -> set[Path]:
    lines = os.fsdecode(read_if_there(git_dir / "objects/info/alternates")).splitlines()
    return {(git_dir / "objects" / line).resolve() for line in lines}


# `git add` would be shorter, but it runs `git status` inside nested repositories, under their
# configuration.
async def _stage_tracked(git: Git) -> None:
    listing = await git("diff-files", "--name-status", "-z", "--ignore-submodules=dirty")
    fields = listing.split("\0")
    changes = list(zip(fields[0::2], fields[1::2], strict=False))
    await _update(git, "--force-remove", [path for status, path in changes if status == "D"])
    await _update(git, "--remove", [path for status, path in changes if status != "D"])


async def _stage_untracked(git: Git, skip: Iterable[str]) -> None:
    excluded = [f"--exclude=/{name}" for name in skip]
    placeholders: list[str] = []
    while True:
        listing = await git("ls-files", "-z", "--others", "--exclude-standard", *excluded)
        paths = list(filter(None, listing.split("\0")))
        await _update(git, "--add", [path for path in paths if not path.endswith("/")])
        # Git lists a nested repository as "folder/", and enters it once it has a tracked file.
        nested = sorted({p + _PLACEHOLDER for p in paths if p.endswith("/")} - set(placeholders))
        if not nested:
            return await _update(git, "--force-remove", placeholders)
        empty = await git("hash-object", "-w", "--stdin")
        entries = "".join(f"100644 {empty}\t{path}\0" for path in nested)
        await git("update-index", "-z", "--index-info", stdin=entries)
        placeholders += nested


async def _update(git: Git, how: str, paths: list[str]) -> None:
    if paths:
        await git("update-index", how, "--replace", "-z", "--stdin", stdin="\0".join(paths) + "\0")
