"""Bringing an index of the runtime's own up to date with a worktree's files."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from callboard.isolation.git import Git

_PLACEHOLDER = ".callboard-placeholder"


class Entry(NamedTuple):
    mode: str
    object_id: str


async def index_entries(git: Git) -> dict[str, Entry]:
    return _entries(await git("ls-files", "-z", "--stage"), object_at=1)


async def tree_entries(git: Git, commit: str) -> dict[str, Entry]:
    return _entries(await git("ls-tree", "-z", "-r", "--full-tree", commit), object_at=2)


def _entries(listing: str, object_at: int) -> dict[str, Entry]:
    rows = (row.partition("\t") for row in listing.split("\0") if row)
    return {path: Entry(facts[:6], facts.split()[object_at]) for facts, _, path in rows}


def gitlinks(entries: Mapping[str, Entry]) -> dict[str, str]:
    """The folders that git records as a commit of another repository, and does not look into."""
    return {path: entry.object_id for path, entry in entries.items() if entry.mode == "160000"}


async def enter(git: Git, entries: Mapping[str, Entry]) -> None:
    if entries:
        rows = "".join(f"{mode} {name}\t{path}\0" for path, (mode, name) in entries.items())
        await git("update-index", "-z", "--index-info", stdin=rows)


# `git add` would be shorter, but it runs `git status` inside nested repositories, under their
# configuration.
async def stage_tracked(git: Git) -> None:
    listing = await git("diff-files", "--name-status", "-z", "--ignore-submodules=dirty")
    fields = listing.split("\0")
    changes = list(zip(fields[0::2], fields[1::2], strict=False))
    await update(git, "--force-remove", [path for status, path in changes if status == "D"])
    await update(git, "--remove", [path for status, path in changes if status != "D"])


async def stage_untracked(git: Git, skip: Iterable[str] = ()) -> list[str]:
    """Returns the folders that are repositories of their own. Their files are staged too."""
    excluded = [f"--exclude=/{name}" for name in skip]
    placeholders: list[str] = []
    while True:
        listing = await git("ls-files", "-z", "--others", "--exclude-standard", *excluded)
        paths = list(filter(None, listing.split("\0")))
        await update(git, "--add", [path for path in paths if not path.endswith("/")])
        # Git lists a nested repository as "folder/", and enters it once it has a tracked file.
        nested = sorted({p + _PLACEHOLDER for p in paths if p.endswith("/")} - set(placeholders))
        if not nested:
            await update(git, "--force-remove", placeholders)
            return [path.removesuffix("/" + _PLACEHOLDER) for path in placeholders]
        empty = await git("hash-object", "-w", "--stdin")
        await enter(git, dict.fromkeys(nested, Entry("100644", empty)))
        placeholders += nested


async def update(git: Git, how: str, paths: list[str]) -> None:
    if paths:
        await git("update-index", how, "--replace", "-z", "--stdin", stdin="\0".join(paths) + "\0")
