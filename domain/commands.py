"""Slash commands and @mentions, read from a person's raw text."""

import re
from collections.abc import Collection, Iterable
from typing import Final

from msgspec import Struct

BUILT_IN: Final = ("compact", "goal", "loop", "plan", "todo")

_COMMAND: Final = re.compile(r"\s*/(skill:)?([\w.-]+)(?:\s+|\Z)", re.IGNORECASE)
_CODE: Final = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)


class Command(Struct, frozen=True):
    """`rest` is the text without the command."""

    name: str
    rest: str
    skill: bool = False


def parse_command(text: str, skills: Collection[str]) -> Command | None:
    """A built-in wins over a skill, and any other slash is plain text."""
    match = _COMMAND.match(text)
    if match is None:
        return None
    name, rest = match[2].lower(), text[match.end() :].rstrip()
    if not match[1] and name in BUILT_IN:
        return Command(name, rest)
    return Command(name, rest, skill=True) if match[1] or name in skills else None


def mentions(text: str, agents: Iterable[str]) -> tuple[str, ...]:
    """The agents that the text calls on, in order. Addresses and code are not mentions."""
    names = sorted(agents, key=len, reverse=True)
    if not names:
        return ()
    by_case = {name.lower(): name for name in names}
    pattern = rf"(?<![\w@/.+-])@({'|'.join(map(re.escape, names))})(?![\w@/-]|\.\w)"
    found = re.findall(pattern, _CODE.sub(" ", text), re.IGNORECASE)
    called = (each if each in names else by_case.get(each.lower()) for each in found)
    return tuple(dict.fromkeys(filter(None, called)))
