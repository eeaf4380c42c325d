"""What was done in a conversation's worktrees. It needs no runtime, and works beside one."""

import os
from collections.abc import Mapping
from pathlib import Path

import anyio.to_thread
import msgspec
from msgspec import Struct

from callboard.domain.errors import InvalidInput, IsolationError, NotFound
from callboard.domain.text import clip, scrub
from callboard.isolation.disk import Blocking, Folders
from callboard.isolation.environment import TRAILER_VARIABLE
from callboard.isolation.git import Git
from callboard.isolation.worktrees.record import Record, load_records
from callboard.isolation.worktrees.shadow import PLAIN_DIFF, Shadow, State
from callboard.isolation.worktrees.source import source_git

MAX_CHANGES_CHARS = 12_000
_EXPORTED = "refs/exported/"


class Exported(Struct, frozen=True):
    """`branch` of the checkout at `source` now points at `commit`."""

    repo: str
    source: str
    branch: str
    commit: str


class Work:
    """The worktrees of one conversation. Uncommitted and untracked files count; ignored do not."""

    def __init__(
        self,
        data_dir: Path | str,
        workspace_id: str,
        conversation_id: str,
        *,
        env: Mapping[str, str] = os.environ,
        blocking: Blocking = anyio.to_thread.run_sync,
    ) -> None:
        self._folders = Folders(Path(data_dir), workspace_id, conversation_id)
        self._env = env
        self._blocking = blocking

    async def diff(self, *, stat: bool = False) -> dict[str, str]:
        """The patch from each repo's base commit to its files now, by the repo's name."""
        patches = {}
        for record in await self._required_records():
            shadow = self._shadow(record.name)
            tree = (await shadow.state()).tree
            patch = await shadow.git()(*PLAIN_DIFF, "--stat" if stat else "-p", record.base, tree)
            patches[record.name] = patch and scrub(patch) + "\n"
        return patches

    async def export_branch(self, branch: str, *, force: bool = False) -> list[Exported]:
        """Put the work on `branch` of each source checkout that has any.

        No working file there changes. What is uncommitted becomes one last commit. Unless
        `force` is set, the branch must be new, behind the work, or as an earlier export left it.
        """
        records, ref = await self._required_records(), f"refs/heads/{branch}"
        if branch.startswith("-") or not await Git(self._env, self._folders.state).maybe(
            "check-ref-format", "--normalize", ref
        ):
            raise InvalidInput(f"{branch!r} is not a valid branch name.")
        planned = []
        for record in records:
            if (commit := await self._commit_all(record)) != record.base:
                await self._check_target(record, branch, commit, force)
                planned.append(Exported(record.name, record.source, branch, commit))
        for export in planned:
            shadow = self._shadow(export.repo)
            await source_git(export.source, self._env, GIT_ALLOW_PROTOCOL="file")(
                *("fetch", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"),
                *("--", str(shadow.path), f"+{export.commit}:{ref}"),
                config={"protocol.version": "2", "fetch.fsckObjects": "true"},
            )
            await shadow.git()("update-ref", _EXPORTED + export.commit, export.commit)
        return planned

    async def _commit_all(self, record: Record) -> str:
        shadow = self._shadow(record.name)
        state, git = await shadow.state(), shadow.git(**record.identity)
        head = state.head or record.base
        if state.tree == await git("rev-parse", f"{head}^{{tree}}"):
            return head
        message = f"Add the uncommitted work\n\n{record.identity.get(TRAILER_VARIABLE, '')}"
        return await git("commit-tree", "-p", head, state.tree, stdin=message.strip() + "\n")

    async def _check_target(self, record: Record, branch: str, commit: str, force: bool) -> None:
        source, git = source_git(record.source, self._env), self._shadow(record.name).git()
        if f"\nbranch refs/heads/{branch}\n" in await source("worktree", "list", "--porcelain"):
            raise InvalidInput(f"{branch} is checked out in {record.source}. Name another branch.")
        tip = await source.commit_of(f"refs/heads/{branch}")
        if force or not tip or await git.commit_of(_EXPORTED + tip):
            return
        if not await git.commit_of(tip) or await git("rev-list", "-1", tip, f"^{commit}"):
            raise InvalidInput(
                f"The branch {branch} of {record.source} has commits that this would drop. "
                "Name another branch, or use force."
            )

    async def unpushed(self) -> list[str]:
        """One line for each kind of work that is neither pushed nor exported."""
        found = []
        for record in await self._records():
            try:
                found += [f"{record.name} has {what}" for what in await self._unpushed(record)]
            except IsolationError as error:
                found.append(f"{record.name} cannot be read ({error})")
        return found

    async def _unpushed(self, record: Record) -> list[str]:
        shadow = self._shadow(record.name)
        state, git = await shadow.state(), shadow.git()
        tips = "".join(
            f"^{tip}\n" if name.startswith("refs/remotes/") else f"{tip}\n"
            for name, tip in (await shadow.refs()).items()
        )
        # The shadow's own refs are those that the worktree started with, and the exports.
        commits = int(await git("rev-list", "--count", "--stdin", "--not", "--all", stdin=tips))
        kept = (await git("for-each-ref", "--format=%(tree)", _EXPORTED)).split()
        kept.append(await git("rev-parse", f"{state.head or record.base}^{{tree}}"))
        found = [f"{commits} unpushed commit{'s' * (commits > 1)}"] if commits else []
        return found if state.tree in kept else [*found, "uncommitted changes"]

    async def snapshot(self) -> str:
        """A short text that `changes_since` takes. It stays good across restarts."""
        return msgspec.json.encode(await self._states()).decode()

    async def changes_since(self, snapshot: str) -> str:
        """New commits and a bounded patch, or "" if nothing has changed."""
        earlier = msgspec.json.decode(snapshot, type=dict[str, State])
        bases = {record.name: record.base for record in await self._records()}
        parts = []
        for name, now in (await self._states()).items():
            git = self._shadow(name).git()
            before = earlier.get(name)
            if before is None:
                base = bases.get(name, "")
                before = State(base, base or await git("mktree"))
            if now.head != before.head and now.head and before.head:
                log = await git("log", "-20", "--format=%h %an: %s", f"{before.head}..{now.head}")
                parts.append(f"In {name}, HEAD moved to {now.head[:12]}.\n{log}".strip())
            if patch := await git(*PLAIN_DIFF, "--stat", "-p", before.tree, now.tree):
                parts.append(f"Files changed in {name or 'the root'}:\n{patch}")
        return clip(scrub("\n\n".join(parts)), MAX_CHANGES_CHARS)

    async def _states(self) -> dict[str, State]:
        if not await self._blocking(self._folders.root.exists):
            return {}
        names = [record.name for record in await self._records()]
        states = {name: await self._shadow(name).state() for name in names}
        return states | {"": await self._shadow("").state(skip=names)}

    def _shadow(self, name: str) -> Shadow:
        return Shadow(self._folders, name, self._env, self._blocking)

    async def _records(self) -> list[Record]:
        return await self._blocking(lambda: load_records(self._folders))

    async def _required_records(self) -> list[Record]:
        if not (records := await self._records()):
            raise NotFound("This conversation has no worktree.")
        return records
