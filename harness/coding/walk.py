"""The files that a search covers: no links, nothing of git's own, and nothing that git ignores."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final

import re2  # type: ignore[import-untyped]
from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from callboard.domain.text import scrub
from callboard.harness.coding.reading import TIME_LIMIT_S
from callboard.harness.coding.tree import MAX_DEPTH, Folder, Tree
from callboard.harness.tool import ToolError

MAX_IGNORE_BYTES: Final = 2**20

_GLOB_TOKEN: Final = re.compile(r"\*\*/|\*\*|\[[!^]?\]?[^\]]*\]|\\.|.", re.DOTALL)
_WILDCARDS: Final = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

# For each ignore file in force, nearest first: the length of its folder's path, and its rules.
Rules = tuple[tuple[int, GitIgnoreSpec], ...]


def compile_regex(pattern: str, *, ignore_case: bool = False, one_line: bool = False) -> Any:
    """Compile for bytes with RE2, whose time is linear in the text whatever the pattern."""
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.never_nl = one_line
    options.case_sensitive = not ignore_case
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ToolError(f"The pattern is not valid in RE2 syntax: {reason}") from error


def compile_glob(glob: str) -> Callable[[str], bool]:
    """A test of relative paths. A glob with no slash is tried on the last name alone."""
    parts = ["(?s)" if "/" in glob else "(?s)(?:.*/)?"]
    braces = 0
    for token in _GLOB_TOKEN.findall(glob.removeprefix("./")):
        if token == "{" or (braces and token in ",}"):
            braces += {"{": 1, ",": 0, "}": -1}[token]
            parts.append({"{": "(?:", ",": "|", "}": ")"}[token])
        elif token.startswith("[") and len(token) > 2:
            parts.append("[^/" + token[2:] if token[1] in "!^" else token)
        else:
            parts.append(_WILDCARDS.get(token) or re2.escape(token[-1]))
    if braces:
        raise ToolError("The glob has a `{` with no `}`.")
    fullmatch = compile_regex("".join(parts)).fullmatch
    return lambda path: fullmatch(scrub(path).encode()) is not None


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
        self._shown = f"{tree.show(self._place)}/".removeprefix("./")
        if glob and (glob.startswith("/") or ".." in glob.split("/")):
            raise ToolError("A glob is relative to `path`. Name the folder there.")
        self.unreadable = 0
        self._timed_out = False

    def out_of_time(self) -> bool:
        self._timed_out = time.monotonic() >= self._deadline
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
            prefix += f"{name}/"
            if _ignored(prefix, rules):
                rules = ()
        with tree.folder(place) as folder:
            yield from self._descend(folder, prefix, rules)

    def _descend(
        self, folder: Folder, prefix: str, rules: Rules
    ) -> Iterator[tuple[Folder, str, str]]:
        entries = folder.entries()
        rules = self._rules_in(folder, {entry.name for entry in entries}, prefix, rules)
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
                    yield folder, name, self._shown + relative
            elif entry.is_dir(follow_symlinks=False) and not _ignored(path + "/", rules):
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
        spec = _parse_rules(text) if text else None
        return ((len(prefix), spec), *rules) if spec else rules


@lru_cache(maxsize=64)
def _parse_rules(text: bytes) -> GitIgnoreSpec | None:
    patterns = []
    for line in text.decode(errors="replace").splitlines():
        with suppress(ValueError, re.error):  # git skips a malformed line too.
            patterns.append(GitIgnoreSpecPattern(line))
    patterns = [pattern for pattern in patterns if pattern.include is not None]
    return GitIgnoreSpec(patterns, backend="re2") if patterns else None


def _ignored(path: str, rules: Rules) -> bool:
    for start, spec in rules:
        verdict = spec.check_file(scrub(path[start:])).include
        if verdict is not None:
            return verdict
    return False
