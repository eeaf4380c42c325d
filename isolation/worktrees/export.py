"""Handing a worktree's work to its checkout, and finding what has not been handed over."""

import os
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from callboard.domain.errors import InvalidInput, IsolationError
from callboard.isolation.environment import TRAILER_VARIABLE
from callboard.isolation.git import Git
from callboard.isolation.worktrees.record import Record
from callboard.isolation.worktrees.shadow import Shadow
from callboard.isolation.worktrees.source import source_git

_EXPORTED = "refs/exported/"
_RECENT_COMMITS = 1000  # Of the checkout, among which a squashed export is looked for.


class Export:
    """Of one worktree."""

    def __init__(self, record: Record, shadow: Shadow, host_env: Mapping[str, str]) -> None:
        self.record = record
        self._shadow = shadow
        self._git = shadow.git(**record.identity)
        self._env = host_env

    async def plan(self, branch: str, force: bool) -> dict[str, str]:
        """The commit for each branch to be made. Raises if the checkout cannot take them all."""
        survey = await self._shadow.survey()
        commit = survey.head or self.record.base
        if survey.tree != await self._tree_of(commit):
            commit = await self._commit(survey.tree, commit, "Add the uncommitted work")
        planned = {branch: commit} if commit != self.record.base else {}
        others = [*(await self._unpushed_refs([commit]))[0].items()]
        if survey.submodules:
            subject = "Add the files in submodules, as plain folders"
            others.append(
                ("refs/submodules", await self._commit(survey.submodules.after, commit, subject))
            )
        for ref, tip in others:
            name = f"{branch}-{_short(ref).replace('/', '-')}"
            while name in planned:
                name += "-2"
            planned[name] = tip
        for name, tip in planned.items():
            await self._check_target(name, tip, force)
        return planned

    async def send(self, planned: Mapping[str, str]) -> None:
        for branch, commit in planned.items():
            await self._source(GIT_ALLOW_PROTOCOL="file")(
                *("fetch", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"),
                *("--", str(self._shadow.path), f"+{commit}:refs/heads/{branch}"),
                config={"protocol.version": "2", "fetch.fsckObjects": "true"},
            )
            await self._git("update-ref", _EXPORTED + commit, commit)

    async def outstanding(self, moved: Container[Path]) -> list[str]:
        """What only the worktree holds, less the history of worktrees that were `moved` into it."""
        survey, held = await self._shadow.survey(), await self._held_exports()
        refs, commits = await self._unpushed_refs(held)
        found = []
        if stashes := [ref for ref in refs if ref.startswith("refs/stash/")]:
            found.append(f"{len(stashes)} stash{'es' * (len(stashes) > 1)}")
        if commits:
            names = [_short(ref) for ref in refs if ref not in stashes and refs[ref] != survey.head]
            also = " here and" * (survey.head in refs.values())
            found.append(_commits(commits) + (f"{also} on {some_of(names)}" if names else ""))
        trees = [await self._tree_of(each) for each in (survey.head or self.record.base, *held)]
        if survey.tree not in trees:
            found.append("uncommitted changes")
        if survey.submodules and survey.submodules.after not in trees:
            found.append("changed files in submodules")
        for path, count in (await self._shadow.inner_commits(survey, moved)).items():
            found.append(
                f"{_commits(count)} in the inner repository {path}, "
                "of which an export brings the files but not the history"
            )
        return found

    async def _unpushed_refs(self, safe: Iterable[str]) -> tuple[dict[str, str], int]:
        """The refs with commits that neither a remote, the first checkout nor `safe` has.

        The count is of those commits, less the ones that make up stashes.
        """
        own, first = await self._shadow.refs(), await self._git.refs()
        known = {*safe, *(tip for ref, tip in first.items() if not ref.startswith(_EXPORTED))}
        known |= {tip for ref, tip in own.items() if ref.startswith("refs/remotes/")}
        own = {ref: tip for ref, tip in own.items() if tip not in known}
        if not own:
            return {}, 0
        asked = "".join(f"{tip}^{{commit}}\n" for tip in own.values())
        peeled = await self._git("cat-file", "--batch-check=%(objectname)", stdin=asked)
        pairs = zip(own, peeled.split("\n"), strict=True)
        tips = {ref: tip for ref, tip in pairs if " " not in tip}  # A tag may name a file.

        async def new_commits(starts: Iterable[str]) -> set[str]:
            lines = [*starts, *(f"^{tip}" for tip in known)]
            return set((await self._git("rev-list", "--stdin", stdin="\n".join(lines))).split())

        new = await new_commits(tips.values())
        counted = await new_commits(tips[ref] for ref in tips if not ref.startswith("refs/stash/"))
        return {ref: tip for ref, tip in tips.items() if tip in new}, len(counted)

    async def _held_exports(self) -> list[str]:
        """The exported commits that the checkout still has on a ref, as they are or squashed."""
        listing = await self._git("for-each-ref", "--format=%(objectname) %(tree)", _EXPORTED)
        if not listing:
            return []
        try:
            source = self._source()
            recent = await source("rev-list", "--all", f"-{_RECENT_COMMITS}", "--format=%T")
        except IsolationError:
            return []
        trees, held = set(recent.split()) - {await self._tree_of(self.record.base)}, []
        for commit, tree in map(str.split, listing.split("\n")):
            # A stash is a merge, and its untracked files are not in its tree.
            squashed = tree in trees and not await self._git.commit_of(f"{commit}^2")
            if squashed or await _leads_to(source, commit):
                held.append(commit)
        return held

    async def _check_target(self, branch: str, commit: str, force: bool) -> None:
        source, git, path = self._source(), self._git, self.record.source
        if f"\nbranch refs/heads/{branch}\n" in await source("worktree", "list", "--porcelain"):
            raise InvalidInput(f"{branch} is checked out in {path}. Name another branch.")
        listing = await source("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/")
        for other in listing.split("\n"):
            if branch.startswith(f"{other}/") or other.startswith(f"{branch}/"):
                free = branch.replace("/", "-") if len(other) < len(branch) else f"{branch}-work"
                raise InvalidInput(
                    f"{path} has a branch {other}, and git cannot keep {branch} beside it. "
                    f"Name another branch, such as {free}."
                )
        tip = await source.commit_of(f"refs/heads/{branch}")
        if force or not tip or await git.commit_of(_EXPORTED + tip):
            return
        if not await git.commit_of(tip) or await git("rev-list", "-1", tip, f"^{commit}"):
            raise InvalidInput(
                f"The branch {branch} of {path} has commits that this would drop. "
                "Name another branch, or use force."
            )

    def _source(self, **variables: str) -> Git:
        path = self.record.source
        if not any(os.path.exists(os.path.join(path, name)) for name in (".git", "HEAD")):
            raise IsolationError(
                f"The repo {path} is no longer there. Move it back, or run "
                "`callboard diff CONVERSATION | git apply` where it is now."
            )
        return source_git(path, self._env, **variables)

    async def _tree_of(self, commit: str) -> str:
        return await self._git("rev-parse", f"{commit}^{{tree}}")

    async def _commit(self, tree: str, parent: str, subject: str) -> str:
        message = f"{subject}\n\n{self.record.identity.get(TRAILER_VARIABLE, '')}"
        return await self._git("commit-tree", "-p", parent, tree, stdin=message.strip() + "\n")


def some_of(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _short(ref: str) -> str:
    return ref.removeprefix("refs/").removeprefix("heads/")


def _commits(count: int) -> str:
    return f"{count} unpushed commit{'s' * (count > 1)}"


async def _leads_to(git: Git, commit: str) -> bool:
    """Whether any ref does."""
    exists = await git.commit_of(commit)
    return bool(exists and await git("for-each-ref", "--count=1", "--contains", commit))
