"""The files that a search covers: no links, nothing of git's own, and nothing that git ignores."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Final

from callboard.harness.coding.patterns import IgnoreRules, compile_glob
from callboard.harness.coding.reading import TIME_LIMIT_S
from callboard.harness.coding.tree import MAX_DEPTH, Folder, Tree
from callboard.harness.coding.turns import Turns

MAX_IGNORE_BYTES: Final = 2**20

# For each ignore file in force, nearest first: the length of its folder's path, and its rules.
Rules = tuple[tuple[int, IgnoreRules], ...]

_parse_rules: Final = lru_cache(maxsize=32)(IgnoreRules)


class Walk:
    """Yields the open folder, the name and the path to show of each file at or under `path`.

    What `path` itself names is covered even if git ignores it.
    """

    def __init__(self, tree: Tree, path: str, glob: str | None, include_ignored: bool) -> None:
        self._tree = tree
        self._place = tree.locate(path)
        self._include_ignored = include_ignored
        self._deadline = time.monotonic() + TIME_LIMIT_S
        self._wanted = compile_glob(glob) if glob else None
        self._base = len("".join(f"{name}/" for name in self._place))
        self._turns = Turns()
        self.unreadable = 0
        self._timed_out = False

    def out_of_time(self) -> bool:
        """Call it between small pieces of work. Other searches may have their turns meanwhile."""
        self._turns.give_way(now := time.monotonic())
        self._timed_out = now >= self._deadline
        return self._timed_out

    def report(self, lines: list[str], if_empty: str) -> str:
        """The result for the model, which says what the walk did not cover."""
        lines = lines or [if_empty]
        if self._timed_out:
            lines.append(f"[Incomplete: gave up after {TIME_LIMIT_S} s. Name a smaller folder.]")
        if self.unreadable:
            lines.append(f"[Files or folders that could not be read: {self.unreadable}.]")
        return "\n".join(lines)

    def __iter__(self) -> Iterator[tuple[Folder, str, str]]:
        tree, place = self._tree, self._place
        if not tree.is_folder(place):
            tree.open(place).close()
            with tree.folder(place[:-1]) as folder:
                if self._wanted is None or self._wanted(place[-1]):
                    yield folder, place[-1], tree.show(place)
            return
        rules: Rules = ()
        prefix = ""
        for depth, name in enumerate(place):
            with tree.folder(place[:depth]) as folder:
                rules = self._rules_in(folder, {e.name for e in folder.entries()}, prefix, rules)
            if _ignored(prefix + name, rules, is_folder=True):
                rules = ()
            prefix += f"{name}/"
        with tree.folder(place) as folder, self._turns:
            yield from self._descend(folder, prefix, rules)

    def _descend(
        self, folder: Folder, prefix: str, rules: Rules
    ) -> Iterator[tuple[Folder, str, str]]:
        entries = folder.entries()
        rules = self._rules_in(folder, {entry.name for entry in entries}, prefix, rules)
        shown = f"{self._tree.show(tuple(prefix.split('/')))}/".removeprefix("./")
        for entry in entries:
            name = entry.name
            path = prefix + name
            if self.out_of_time():
                return
            if name == ".git":
                continue
            if entry.is_file(follow_symlinks=False):
                relative = path[self._base :]
                if (self._wanted is None or self._wanted(relative)) and not _ignored(path, rules):
                    yield folder, name, shown + name
            elif entry.is_dir(follow_symlinks=False) and not _ignored(path, rules, is_folder=True):
                if path.count("/") >= MAX_DEPTH:
                    self.unreadable += 1
                    continue
                try:
                    with folder.enter(name) as inner:
                        yield from self._descend(inner, path + "/", rules)
                except OSError:
                    self.unreadable += 1

    def _rules_in(self, folder: Folder, names: set[str], prefix: str, rules: Rules) -> Rules:
        if self._include_ignored:
            return ()
        text = b""
        if ".git" in names:
            rules = ()
            with suppress(OSError), folder.enter(".git") as git, git.enter("info") as info:
                text = info.head("exclude", MAX_IGNORE_BYTES) + b"\n"
        if ".gitignore" in names:
            with suppress(OSError):
                text += folder.head(".gitignore", MAX_IGNORE_BYTES).removeprefix(b"\xef\xbb\xbf")
        if not text:
            return rules
        return ((len(prefix), _parse_rules(text.decode(errors="replace"))), *rules)


def _ignored(path: str, rules: Rules, *, is_folder: bool = False) -> bool:
    for start, file in rules:
        if (verdict := file.ignores(path[start:], is_folder=is_folder)) is not None:
            return verdict
    return False
