"""Checking the repos that a user names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from callboard.domain.errors import InvalidInput
from callboard.domain.repo import Repo

MAX_REPOS = 100
RepoLike = Repo | str | os.PathLike[str]


def check_repos(repos: Iterable[RepoLike] | RepoLike) -> tuple[Repo, ...]:
    """Give each repo its absolute path and a name. A folder inside a checkout stands for it."""
    given = [repos] if isinstance(repos, Repo | str | os.PathLike) else list(repos)
    if len(given) > MAX_REPOS:
        raise InvalidInput(f"A conversation has at most {MAX_REPOS} repos, not {len(given)}.")
    checked: dict[str, Repo] = {}
    for repo in map(_check, given):
        other = checked.setdefault(str(repo.name).casefold(), repo)
        if other != repo:
            raise InvalidInput(
                f"The repos {other.path} and {repo.path} are both called {repo.name!r}. "
                "Give one of them another name."
            )
    return tuple(checked.values())


def _check(repo: RepoLike) -> Repo:
    if not isinstance(repo, Repo | str | os.PathLike):
        raise InvalidInput(f"A repo is a path or a Repo, not {type(repo).__name__}.")
    if not isinstance(repo, Repo):
        repo = Repo(os.fspath(repo))
    if re.match(r"\w+://|\w+@[\w.-]+:", repo.path):
        raise InvalidInput("A repo is a local checkout, not a URL. Clone it, and give its path.")
    given = Path(os.path.realpath(os.path.expanduser(repo.path)))
    if not os.path.isdir(given):
        raise InvalidInput(f"The repo {repo.path!r} is not a directory.")
    top = next(filter(_is_repository, (given, *given.parents)), None)
    if top is None:
        raise InvalidInput(f"{str(given)!r} is not a git repository. Run `git init` there first.")
    if top != given and top == Path.home().resolve():
        raise InvalidInput(f"{str(given)!r} is not a git repository; only your home directory is.")
    mounts = tuple(os.path.abspath(top / os.path.expanduser(mount)) for mount in repo.mounts)
    for mount in mounts:
        if not os.path.exists(mount):
            raise InvalidInput(f"The repo {str(top)!r} mounts {mount!r}, which does not exist.")
    name = re.sub(r"[^\w.+-]+", "-", top.name.removesuffix(".git")).lstrip(".+-")[:60]
    return replace(repo, path=str(top), name=repo.name or name or "repo", mounts=mounts)


def _is_repository(folder: Path) -> bool:
    bare = all(os.path.exists(folder / name) for name in ("HEAD", "objects", "refs"))
    return os.path.exists(folder / ".git") or (bare and folder.name != ".git")
