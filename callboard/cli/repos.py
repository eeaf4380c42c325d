"""From `--repo` and `--pr` to a conversation's repos."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from callboard.cli.setup_options import Topic
from callboard.config.schema import FILE_NAME
from callboard.domain.errors import InvalidInput
from callboard.domain.repo import REPO_NAME, Repo
from callboard.isolation.repos import check_repos


def named(text: str) -> Repo:
    """`PATH` or `NAME=PATH`."""
    name, _, path = text.partition("=")
    if path and REPO_NAME.fullmatch(name) and not os.path.isdir(text):
        return Repo(path, name)
    return Repo(text)


def surprises(repos: Sequence[Repo], config: str | None) -> list[str]:
    """What a person who starts a conversation may wrongly take for granted."""
    here = Path.cwd()
    if not repos and any((f / ".git").exists() for f in (here, *here.parents) if f != Path.home()):
        return ["The agent works in an empty folder. `--repo .` gives it a copy of this checkout."]
    files = [] if config == "" else [Path(repo.path, FILE_NAME) for repo in repos]
    return [
        f"{file} is not in use. Name it with --config, or run from its folder."
        for file in files
        if file.exists() and not (config and file.samefile(config))
    ]


def repos_of(topic: Topic, declared: Sequence[Repo]) -> tuple[Repo, ...]:
    """A declared repo keeps its settings, whether it is picked by its name or by its path."""
    known = check_repos(declared)
    picked = []
    for text in topic.repos:
        if (repo := next((each for each in known if each.name == text), None)) is None:
            given = named(text)
            [repo] = check_repos(given)
            repo = next((each for each in known if each.path == repo.path), repo)
            repo = replace(repo, name=given.name or repo.name)
        picked.append(repo)
    return pinned(check_repos(picked or known), topic.pr)


def pinned(repos: tuple[Repo, ...], pr: str | None) -> tuple[Repo, ...]:
    if pr is None:
        return repos
    found = re.fullmatch(r"(?:(.*)#)?([0-9]{1,9})", pr)
    meant = [repo for repo in repos if found and found[1] in (None, "", repo.name)]
    if found is None or len(meant) != 1:
        raise InvalidInput("--pr takes a number, with one --repo. With several, write REPO#N.")
    return tuple(replace(r, pr=int(found[2]), ref=None) if r in meant else r for r in repos)
