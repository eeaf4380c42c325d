"""Making a conversation's worktree of one repo.

It is built beside the root and renamed into place, so a crash leaves all of it or nothing.
"""

import os
import secrets
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from callboard.domain.errors import IsolationError
from callboard.domain.repo import Repo
from callboard.domain.text import scrub
from callboard.isolation.broker import Broker
from callboard.isolation.disk import Folders, read_if_there
from callboard.isolation.environment import TRAILER_VARIABLE
from callboard.isolation.git import REMOTE_SCHEME, Git, GitFailed, create_repository, pack_refs
from callboard.isolation.tasks import task_group
from callboard.isolation.worktrees.backend import check_cow, reflink
from callboard.isolation.worktrees.export import some_of
from callboard.isolation.worktrees.mirror import Mirror
from callboard.isolation.worktrees.record import Record
from callboard.isolation.worktrees.shadow import create_shadow
from callboard.isolation.worktrees.source import Source, read_source

if TYPE_CHECKING:
    from callboard.isolation.site import Site

# Below this size git writes a file as fast as the volume clones it.
_REFLINK_FROM_BYTES = 16_384
_PARALLEL = {"checkout.workers": str(min(os.cpu_count() or 1, 8))}
_TRAILER_HOOK = f"""#!/bin/sh
test -z "${TRAILER_VARIABLE}" || exec git interpret-trailers --in-place --no-divider \\
    --if-exists addIfDifferent --trailer "${TRAILER_VARIABLE}" "$1"
"""


class Provisioning:
    """One attempt. The caller holds the conversation's lock."""

    def __init__(self, site: "Site", folders: Folders, repo: Repo, upstream: str | None) -> None:
        self._site = site
        self._folders = folders
        self._repo = repo
        self._name = str(repo.name)
        self._upstream = upstream
        self._branch = "callboard/" + folders.top.name.replace(".", "-")
        self._mirror = Mirror(folders.mirror(repo.path), site.env, site.blocking)
        self._draft = folders.state / f".draft-{secrets.token_hex(4)}"
        self._left_out: list[str] = []
        self._cow = False

    async def run(self, broker: Broker, identity: dict[str, str], *, reviewing: bool) -> Record:
        """With `reviewing`, some repo of the conversation is pinned to a pull request."""
        site, repo = self._site, self._repo
        source = await read_source(repo, site.env)
        await site.blocking(lambda: self._start(source))
        async with task_group() as tasks:
            tasks.start_soon(self._find_left_out, source)
            if repo.pr is not None:
                base = await self._pull_request(source, broker)
            else:
                base = await source.start_of(repo, on_default_branch=reviewing)
                tasks.start_soon(self._catch_up, source, base)
            await self._check_out(source, base)
        if await site.blocking(source.is_partial):
            async with site.locks.hold(self._mirror.path):
                await self._mirror.complete(source, base)
        return await site.blocking(lambda: self._finish(source, base, identity))

    def _start(self, source: Source) -> None:
        for abandoned in self._folders.state.glob(".draft-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        target = self._folders.root / self._name
        if target.is_symlink():
            target.unlink()
        elif target.exists():
            raise IsolationError(f"{target} is in the way of a worktree. Rename it or the repo.")
        self._cow = self._site.backend == "cow"
        if self._cow:
            check_cow(source.git_dir, self._folders.state)
        (self._mirror.path / "objects").mkdir(parents=True, exist_ok=True)
        create_repository(
            self._draft / ".git",
            head=self._branch,
            object_format=source.object_format,
            bare=False,
            borrows=(self._mirror.path / "objects",),
        )

    async def _find_left_out(self, source: Source) -> None:
        self._left_out = await source.uncommitted()

    async def _catch_up(self, source: Source, base: str | None) -> None:
        async with self._site.locks.hold(self._mirror.path):
            await self._mirror.catch_up(source, source.refs | ({"base": base} if base else {}))

    async def _pull_request(self, source: Source, broker: Broker) -> str:
        ref = f"refs/pull/{self._repo.pr}/head"
        missing = f"Could not get pull request {self._repo.pr} of {self._repo.path}"
        if self._upstream is None:
            if not (base := await source.git.commit_of(ref)):
                raise IsolationError(f"{missing}: it has neither a remote nor {ref}.")
            await self._catch_up(source, base)
            return base
        await self._catch_up(source, None)
        try:
            async with (
                broker.access(self._upstream, write=False) as authorization,
                self._site.locks.hold(self._mirror.path),
            ):
                return await self._mirror.fetch(self._upstream, ref, authorization)
        except GitFailed as failure:
            raise IsolationError(f"{missing}: {failure}") from failure

    async def _check_out(self, source: Source, base: str) -> None:
        # It reads from the source, so that it need not wait for the mirror.
        git = Git(self._site.env, self._draft, GIT_DIR=".git", **source.lend)
        if not self._cow:
            await git("read-tree", "--reset", "-u", base, config=_PARALLEL)
            return
        await git("read-tree", base)  # This also refuses paths that would leave the worktree.
        listing = await git("ls-tree", "-r", "-l", "-z", base)
        await self._site.blocking(lambda: self._reflink_large_files(listing))
        # Git compares each clone with the commit, and writes what differs or is missing.
        await git.maybe("update-index", "-q", "--refresh")
        await git("checkout-index", "--all", "--force", "--index", config=_PARALLEL)

    def _reflink_large_files(self, listing: str) -> None:
        for entry in filter(None, listing.split("\0")):
            facts, _, path = entry.partition("\t")
            mode, _, _, size = facts.split()
            if not mode.startswith("100") or int(size) < _REFLINK_FROM_BYTES:
                continue
            original, clone = Path(self._repo.path, path), self._draft / path
            try:
                found = original.lstat()
            except (FileNotFoundError, NotADirectoryError):
                continue
            if stat.S_ISREG(found.st_mode) and found.st_size == int(size):
                clone.parent.mkdir(parents=True, exist_ok=True)
                reflink(original, clone)

    def _finish(self, source: Source, base: str, identity: dict[str, str]) -> Record:
        # A branch "callboard" could not exist beside "callboard/...".
        refs = {name: tip for name, tip in source.refs.items() if name != "refs/heads/callboard"}
        refs[f"refs/heads/{self._branch}"] = base
        lines = self._describe(base) + self._copy_ignored()
        shared = {
            "packed-refs": pack_refs(refs),
            "shallow": read_if_there(source.git_dir / "shallow"),
            "info/exclude": read_if_there(source.git_dir / "info/exclude")
            + os.fsencode("".join(f"\n/{Path(path)}\n" for path in self._repo.copy)),
        }
        git_dir = self._draft / ".git"
        shadow = create_shadow(self._folders, self._name, self._mirror.path, source.object_format)
        _write_files(git_dir, shared)
        _write_files(shadow, shared)
        shutil.copy2(git_dir / "index", shadow / "index")
        self._configure(git_dir)
        record = Record(
            name=self._name, source=self._repo.path, base=base, identity=identity, lines=lines
        )
        record.save(self._folders)
        self._draft.rename(self._folders.root / self._name)
        return record

    def _configure(self, git_dir: Path) -> None:
        hook = git_dir / "hooks/prepare-commit-msg"
        hook.write_text(_TRAILER_HOOK)
        hook.chmod(0o755)
        if self._upstream is not None:
            with open(git_dir / "config", "a", encoding="utf-8") as config:
                config.write(
                    f'[remote "origin"]\n\turl = {REMOTE_SCHEME}{self._name}\n'
                    "\tfetch = +refs/heads/*:refs/remotes/origin/*\n[push]\n\tdefault = current\n"
                )

    def _describe(self, base: str) -> list[str]:
        pin = f"pull request {self._repo.pr}" if self._repo.pr else self._repo.ref
        lines = [f"{self._name}: based on {base[:12]}" + (f" ({pin})" if pin else "")]
        if self._left_out:
            shown = some_of(self._left_out)
            lines.append(scrub(f"{self._name}: uncommitted changes left out: {shown}"))
        if (self._draft / ".gitmodules").exists():
            lines.append(f"{self._name}: submodules are not checked out")
        attributes = self._draft / ".gitattributes"
        if not attributes.is_symlink() and b"filter=lfs" in read_if_there(attributes):
            lines.append(f"{self._name}: files kept in Git LFS are only pointers")
        return lines

    def _copy_ignored(self) -> list[str]:
        copy_file = reflink if self._cow else shutil.copy2
        lines = []
        for path in self._repo.copy:
            original, copy = Path(self._repo.path, path), self._draft / path
            if not original.exists():
                lines.append(f"{self._name}: {path} is not there to copy")
                continue
            if os.path.lexists(copy) or copy.resolve() != copy:
                raise IsolationError(
                    f"{self._name}: copy is for ignored paths, but the commit has {path}, "
                    "or a link on the way to it."
                )
            if self._folders.top.is_relative_to(original.resolve()):
                raise IsolationError(f"{self._name}: cannot copy {path}: the data is inside it.")
            copy.parent.mkdir(parents=True, exist_ok=True)
            if original.is_dir():
                shutil.copytree(original, copy, symlinks=True, copy_function=copy_file)
            else:
                copy_file(original, copy)
        return lines


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        if content:
            (folder / name).write_bytes(content)
