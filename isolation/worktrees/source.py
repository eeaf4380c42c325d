"""Reading a source checkout. Nothing here writes to it."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from callboard.domain.errors import IsolationError
from callboard.domain.repo import Repo
from callboard.isolation.git import Git
from callboard.isolation.redaction import Secrets

_SHARED_REFS = ("refs/heads/", "refs/tags/", "refs/remotes/origin/")


class Source(Struct, frozen=True):
    """A checkout at one moment. `refs` are those that a worktree gets, and `head` may be ""."""

    git: Git
    git_dir: Path
    object_format: str
    bare: bool
    head: str
    refs: dict[str, str]

    @property
    def lend(self) -> dict[str, str]:
        """The variable that lets another repository read this one's objects."""
        quoted = json.dumps(str(self.git_dir / "objects"), ensure_ascii=False)
        return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": quoted}

    def is_partial(self) -> bool:
        return any(self.git_dir.glob("objects/pack/*.promisor"))

    async def start_of(self, repo: Repo, *, on_default_branch: bool) -> str:
        """The commit that a worktree starts from."""
        if repo.ref is not None:
            for name in (repo.ref, f"refs/remotes/origin/{repo.ref}"):
                if commit := await self.git.commit_of(name):
                    return commit
            raise IsolationError(f"{repo.path} has no branch, tag or commit {repo.ref!r}.")
        if on_default_branch:
            for name in ("refs/remotes/origin/HEAD", "refs/heads/main", "refs/heads/master"):
                if name in self.refs:
                    return self.refs[name]
        if not self.head:
            raise IsolationError(f"{repo.path} has no commits yet. Make one, so work can start.")
        return self.head

    async def uncommitted(self) -> list[str]:
        """The paths that are changed or untracked."""
        if self.bare:
            return []
        status = await self.git("status", "--porcelain", "--no-renames", "--ignore-submodules")
        return [line[3:] for line in status.split("\n") if line]


async def read_source(repo: Repo, host_env: Mapping[str, str]) -> Source:
    git = source_git(repo.path, host_env)
    questions = ("--show-object-format", "--is-bare-repository", "--git-common-dir")
    object_format, bare, git_dir = (await git("rev-parse", *questions)).split("\n", 2)
    refs = await git.refs()
    shared = {name: value for name, value in refs.items() if name.startswith(_SHARED_REFS)}
    head = refs.get("HEAD", "")
    return Source(git, Path(repo.path, git_dir), object_format, bare == "true", head, shared)


def source_git(path: str, host_env: Mapping[str, str], **variables: str) -> Git:
    if not os.path.isdir(path):
        raise IsolationError(f"The repo {path} is no longer there.")
    # The ceiling keeps git from taking an enclosing repository for one that has lost its `.git`.
    ceiling = os.path.dirname(path)
    return Git.as_user(host_env, Path(path), GIT_CEILING_DIRECTORIES=ceiling, **variables)


async def find_upstream(repo: Repo, host_env: Mapping[str, str], secrets: Secrets) -> str | None:
    """Where fetches and pushes go: an HTTP URL with no credential in it, or a local path."""
    remote = repo.remote
    if remote is None:
        with suppress(IsolationError):  # A worktree outlives its source.
            remote = await source_git(repo.path, host_env)("config", "remote.origin.url")
    if not remote:
        return None
    # A password, or a token in the place of the user's name.
    if match := re.match(r"https?://(?:[^/:]*:([^/]*)|([^/:]{32,}))@", remote, re.IGNORECASE):
        secret = match[1] or match[2] or ""
        secrets.know(secret, unquote(secret))
    upstream = normal_remote(remote, repo.path)
    return None if upstream in (repo.path, f"{repo.path}/.git") else upstream


def normal_remote(remote: str, checkout: str) -> str | None:
    """SSH keys are the user's own, so an SSH remote is reached over HTTPS."""
    if "://" not in remote:
        if short := re.fullmatch(r"(?:[^/@]+@)?([^/:]+):(?!:)(.+)", remote):
            return f"https://{short[1].lower()}/{short[2].strip('/')}"
        return os.path.realpath(os.path.join(checkout, os.path.expanduser(remote)))
    url = urlsplit(remote)
    match url.scheme:
        case "http" | "https":
            return f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}{url.path.rstrip('/')}"
        case "ssh" | "git" | "git+ssh":
            return f"https://{url.hostname}{url.path.rstrip('/')}"
        case "file":
            return os.path.realpath(unquote(url.path))
    return None
