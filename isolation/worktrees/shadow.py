"""The runtime's view of a worktree.

An agent can write its own `.git`, and git runs programs that a repository's configuration names.
So the runtime looks at the files through a git directory of its own, the shadow, which borrows
the worktree's objects and nothing else of it.
"""

import json
import os
import re
import secrets
import shutil
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from callboard.domain.errors import IsolationError
from callboard.isolation.disk import Blocking, Folders, remove_tree
from callboard.isolation.git import Git, create_repository
from callboard.isolation.worktrees.git_dir import check_git_dir, inner_git_dir, lenders
from callboard.isolation.worktrees.staging import (
    Entry,
    enter,
    gitlinks,
    index_entries,
    stage_tracked,
    stage_untracked,
    tree_entries,
    update,
)

PLAIN_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty")


class State(Struct, frozen=True, array_like=True):
    """The commit that is checked out, if any, and a tree of all files that are not ignored."""

    head: str
    tree: str


class Submodules(Struct, frozen=True):
    """Two trees in which submodules are plain folders: as their remotes have them, and as now.

    Reading `before` takes the variables in `lend`.
    """

    before: str
    after: str
    lend: dict[str, str]


class Survey(Struct, frozen=True):
    """`submodules` is set if files in them changed. `inner` are folders that git did not enter."""

    head: str
    tree: str
    submodules: Submodules | None
    inner: list[str]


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

    def _git_at(self, git_dir: Path) -> Git:
        return Git(self._env, self.path, GIT_DIR=str(git_dir))

    async def _own_git(self) -> Git | None:
        git_dir = self._files / ".git"
        if not self._name:
            return None
        exists = await self._blocking(lambda: check_git_dir(git_dir, lenders(self.path)))
        return self._git_at(git_dir) if exists else None

    async def refs(self) -> dict[str, str]:
        """The worktree's own refs, with each stash as `refs/stash/<number>`."""
        if not (own := await self._own_git()):
            return {}
        refs = await own.refs()
        if newest := refs.pop("refs/stash", None):
            stashes = (await own("rev-list", "--walk-reflogs", "refs/stash", "--")).split()
            refs |= {f"refs/stash/{n}": commit for n, commit in enumerate(stashes or [newest])}
        return refs

    async def state(self, skip: Iterable[str] = ()) -> State:
        survey = await self.survey(skip)
        return State(survey.head, survey.tree)

    async def survey(self, skip: Iterable[str] = ()) -> Survey:
        """Read the files as they are now, leaving out the top-level names in `skip`."""
        own = await self._own_git()
        head = (await own.refs()).get("HEAD", "") if own else ""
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
            entries = await index_entries(git)
            if own:  # What was staged counts even if it is ignored.
                staged = await index_entries(own)
                await enter(git, {path: staged[path] for path in staged.keys() - entries.keys()})
                entries |= staged
            await stage_tracked(git)
            inner = await stage_untracked(git, skip)
            if not gitlinks(entries):
                return Survey(head, await git("write-tree"), None, inner)
            inner += await self._open_stray_gitlinks(git)
            tree = await git("write-tree")
            return Survey(head, tree, await self._open_submodules(git, inner), inner)
        finally:
            index.unlink(missing_ok=True)

    async def _open_stray_gitlinks(self, git: Git) -> list[str]:
        """`git add` records a nested repository as a commit that nobody else can get."""
        entries = await index_entries(git)
        declared = set(gitlinks(await index_entries(self.git())))
        if modules := entries.get(".gitmodules"):
            text = await git("cat-file", "-p", modules.object_id)
            declared.update(re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$', text))
        stray = await self._filled(gitlinks(entries).keys() - declared)
        await update(git, "--force-remove", stray)
        return stray + await stage_untracked(git)

    async def _open_submodules(self, git: Git, inner: list[str]) -> Submodules | None:
        """Adds their folders to `inner`."""
        links, opened, objects = gitlinks(await index_entries(git)), 0, []
        while filled := await self._filled(links):
            await update(git, "--force-remove", filled)
            inner += filled
            opened += len(filled)
            entries: dict[str, Entry] = {}
            for path in filled:
                with suppress(IsolationError):  # Then all of its files count as new.
                    if git_dir := await self._inner_git_dir(path):
                        theirs = self._git_at(git_dir)
                        if start := await _newest_pushed(theirs, links[path]):
                            files = await tree_entries(theirs, start)
                            entries |= {f"{path}/{name}": files[name] for name in files}
                            objects.append(json.dumps(f"{git_dir}/objects", ensure_ascii=False))
            await enter(git, entries)
            links = gitlinks(entries)
        if not opened:
            return None
        before = await git("write-tree", "--missing-ok")
        await stage_tracked(git)
        inner += await stage_untracked(git)
        after = await git("write-tree")
        lend = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": os.pathsep.join(objects)}
        return Submodules(before, after, lend) if before != after else None

    async def inner_commits(self, survey: Survey, skip: Container[Path]) -> dict[str, int]:
        """For each repository inside, but for `skip`, the commits that none of its remotes has."""
        tree = survey.submodules.after if survey.submodules else survey.tree
        listing = await self.git()("ls-tree", "-r", "-d", "-z", "--name-only", tree)
        folders = sorted({*survey.inner, *listing.split("\0")} - {""})
        counts = {}
        repositories = await self._blocking(
            lambda: [path for path in folders if os.path.lexists(self._files / path / ".git")]
        )
        for path in repositories:
            if self._files / path not in skip and (git_dir := await self._inner_git_dir(path)):
                own = ("--exclude=refs/tags/*", "--all", "--not", "--remotes")
                counts[path] = int(await self._git_at(git_dir)("rev-list", "--count", *own))
        return {path: count for path, count in counts.items() if count}

    async def _inner_git_dir(self, path: str) -> Path | None:
        return await self._blocking(partial(inner_git_dir, self._files / path, self._files))

    async def _filled(self, paths: Iterable[str]) -> list[str]:
        """Those that are folders of the worktree with something in them."""

        def is_filled(path: str) -> bool:
            folder = self._files / path
            plain = os.path.realpath(folder) == str(folder) and folder.is_relative_to(self._files)
            return plain and folder.is_dir() and bool(os.listdir(folder))

        return await self._blocking(lambda: sorted(filter(is_filled, paths)))

    def _seed(self, index: Path) -> None:
        """The index from the day of the checkout spares git reading the files that are the same."""
        if self._name:
            shutil.copy2(self.path / "index", index)
        elif not (self.path / "HEAD").exists():
            create_repository(self.path, head="none", object_format="sha1", bare=True)


async def _newest_pushed(git: Git, commit: str) -> str:
    """`commit` or the nearest of its ancestors that a remote has, or ""."""
    lines = (await git("rev-list", "--boundary", commit, "--not", "--remotes")).split()
    return next((line[1:] for line in lines if line[0] == "-"), "") if lines else commit
