"""Regexes, globs and ignore rules. All run on RE2, whose time is linear for any pattern."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

import re2  # type: ignore[import-untyped]

from callboard.domain.text import scrub
from callboard.harness.tool import ToolError

_GLOB_TOKEN: Final = re.compile(
    r"(?<![^/])\*\*+(?:/|$)|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]]){0,256}+\]|\\.|.", re.DOTALL
)
_BRACES: Final = {"{": "(?:", ",": "|", "}": ")"}


def _options() -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return options


def compile_regex(pattern: str, *, ignore_case: bool = False, one_line: bool = False) -> Any:
    """Compile a pattern that searches bytes."""
    options = _options()
    options.never_nl = one_line
    options.case_sensitive = not ignore_case
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ToolError(f"The pattern is not valid in RE2 syntax: {reason}") from error


def compile_glob(glob: str) -> Callable[[str], bool]:
    """A test of relative paths. The syntax is git's, with `{a,b}` added."""
    if glob.startswith("/") or ".." in glob.split("/"):
        raise ToolError("A glob is relative to `path`. Name the folder there.")
    anchored = glob[1:] if glob.startswith("./") else glob
    fullmatch = compile_regex(_translate(anchored, braces=True)).fullmatch
    return lambda path: fullmatch(scrub(path).encode()) is not None


def _translate(glob: str, *, braces: bool) -> str:
    """A glob with no slash matches a name at any depth."""
    parts = ["(?s)" if "/" in glob else "(?s)(?:.*/)?"]
    depth = 0
    for token in _GLOB_TOKEN.findall(glob.removeprefix("/")):
        if token.startswith("**"):
            parts.append("(?:.*/)?" if token.endswith("/") else ".*")
        elif token in "*?":
            parts.append("[^/]*" if token == "*" else "[^/]")
        elif token.startswith("[") and len(token) > 1:
            parts.append(f"[^{token[2:-1]}/]" if token[1] in "!^" else token)
        elif braces and token in _BRACES and (depth or token == "{"):
            depth += (token == "{") - (token == "}")
            parts.append(_BRACES[token])
        else:
            parts.append(re2.escape(token[-1]))
    if depth:
        raise ToolError("The glob has a `{` with no `}`.")
    return "".join(parts)


class IgnoreRules:
    """The rules of one ignore file, all tried in one pass over a path."""

    def __init__(self, text: str) -> None:
        options = _options()
        options.max_mem = 64 * 2**20  # Taken only as needed.
        self._set = re2.Set.FullMatchSet(options)
        self._ignores: list[bool] = []
        for line in text.splitlines():
            rule = line.rstrip(" ")
            if rule.endswith("\\") and rule != line:
                rule += " "
            glob = rule.removeprefix("!").removesuffix("/")
            if glob and not rule.startswith("#"):
                kinds = "d" if rule.endswith("/") else "[df]"
                with suppress(re2.error):  # A malformed rule matches nothing in git too.
                    self._set.Add((kinds + _translate(glob, braces=False)).encode())
                    self._ignores.append(not rule.startswith("!"))
        try:
            self._set.Compile()
        except re2.error as error:
            raise ToolError("An ignore file has too many rules to apply.") from error

    def ignores(self, path: str, *, is_folder: bool) -> bool | None:
        """What the last rule that matches says, or None if none does."""
        matches = self._set.Match((b"d" if is_folder else b"f") + scrub(path).encode())
        return self._ignores[max(matches)] if matches else None
