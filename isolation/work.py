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
from callboard.isolation.git import Git
from callboard.isolation.worktrees.export import Export, some_of
from callboard.isolation.worktrees.moved import moved_worktrees
from callboard.isolation.worktrees.record import Record, load_records
from callboard.isolation.worktrees.shadow import PLAIN_DIFF, Shadow, State

MAX_CHANGES_CHARS = 12_000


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

    async def diff(self, *, stat: bool = False, binary: bool = False) -> dict[str, str]:
        """The patch from each repo's base commit to its files now, by the repo's name.

        `os.fsencode` gives its exact bytes. With `binary`, it holds binary files too.
        """
        how = (*PLAIN_DIFF, "--stat" if stat else "--binary" if binary else "-p")
        patches = {}
        for record in await self._required_records():
            shadow = self._shadow(record.name)
            survey = await shadow.survey()
            parts = [await shadow.git()(*how, record.base, survey.tree)]
            if inside := survey.submodules:
                parts.append(await shadow.git(**inside.lend)(*how, inside.before, inside.after))
            patches[record.name] = "".join(part + "\n" for part in parts if part)
        return patches

    async def export_branch(self, branch: str, *, force: bool = False) -> list[Exported]:
        """Put the work on `branch` of each source checkout that has any.

        No working file there changes. What is uncommitted becomes one last commit. The worktree's
        other branches, its stashes and files in submodules go to branches named `branch-...`.
        Unless `force` is set, each must be new, behind the work, or as an earlier export left it.
        """
        records, ref = await self._required_records(), f"refs/heads/{branch}"
        if branch.startswith("-") or not await Git(self._env, self._folders.state).maybe(
            "check-ref-format", "--normalize", ref
        ):
            raise InvalidInput(f"{branch!r} is not a valid branch name.")
        plans = [(each, await each.plan(branch, force)) for each in map(self._export, records)]
        for export, planned in plans:
            await export.send(planned)
        return [
            Exported(export.record.name, export.record.source, name, commit)
            for export, planned in plans
            for name, commit in planned.items()
        ]

    async def unpushed(self) -> list[str]:
        """One line for each kind of work that only the conversation's directory holds."""
        root, records = self._folders.root, await self._records()
        moved = await self._blocking(lambda: moved_worktrees(self._folders))
        found = [
            f"the worktree {name} was moved or copied to {folder}, where its history cannot be "
            f"checked or exported until it is back at {root / name}"
            for folder, name in moved.items()
        ]
        for record in records:
            try:
                kinds = await self._export(record).outstanding(moved)
                found += [f"{record.name} has {what}" for what in kinds]
            except IsolationError as error:
                found.append(f"{record.name} cannot be read ({error})")
        worktrees = {*moved, *(root / record.name for record in records)}
        if loose := await self._blocking(lambda: _loose_files(root, worktrees)):
            found.append(f"{root} has {some_of(loose)} outside any repo, to be copied by hand")
        return [scrub(line) for line in found]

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

    def _export(self, record: Record) -> Export:
        return Export(record, self._shadow(record.name), self._env)

    def _shadow(self, name: str) -> Shadow:
        return Shadow(self._folders, name, self._env, self._blocking)

    async def _records(self) -> list[Record]:
        return await self._blocking(lambda: load_records(self._folders))

    async def _required_records(self) -> list[Record]:
        if not (records := await self._records()):
            raise NotFound("This conversation has no worktree.")
        return records


def _loose_files(root: Path, worktrees: set[Path]) -> list[str]:
    """The root's entries that are or hold a file. A link holds no work."""
    return [
        entry.name
        for entry in (sorted(root.iterdir()) if root.exists() else ())
        if entry not in worktrees
        and not entry.is_symlink()
        and (entry.is_file() or any(files for _, _, files in os.walk(entry)))
    ]
