"""Every command that a shell line would run, including those that its commands start."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from callboard.domain.programs import Script, program, started_by
from callboard.domain.shell_syntax import Simple, Unreadable, Words, simple_commands

MAX_LINE_CHARS: Final = 256_000
MAX_WORDS: Final = 20_000
MAX_WRAPPING: Final = 16


class Command(NamedTuple):
    """`path` is the program as written. `text` is for people."""

    text: str
    path: str
    arguments: Words


class Unknown(NamedTuple):
    """Something that could be any command."""

    text: str
    cause: str


def commands_in(line: str) -> list[Command | Unknown]:
    """Each distinct command once, a wrapper before the command that it wraps."""
    if len(line) > MAX_LINE_CHARS:
        return [Unknown(line, f"it is longer than {MAX_LINE_CHARS:,} characters")]
    found: dict[Command | Unknown, None] = {}
    words = 0
    for command in _script(line, 0):
        words += 1 + len(command.arguments) if isinstance(command, Command) else 1
        if words > MAX_WORDS:
            return [Unknown(line, f"its commands have more than {MAX_WORDS:,} words")]
        found[command] = None
    return list(found)


def _script(text: str, depth: int) -> Iterator[Command | Unknown]:
    try:
        for item in simple_commands(text):
            yield from _script(item, depth + 1) if isinstance(item, str) else _command(item, depth)
    except Unreadable as error:
        yield Unknown(text, str(error))


def _command(simple: Simple, depth: int) -> Iterator[Command | Unknown]:
    path, arguments = simple.words[0], simple.words[1:]
    if path is None:
        yield Unknown(simple.text, "its program is only known at run time")
        return
    if depth > MAX_WRAPPING:
        yield Unknown(simple.text, f"it is wrapped more than {MAX_WRAPPING} deep")
        return
    yield Command(simple.text, path, arguments)
    for inner in started_by(program(path), arguments, simple.stdin):
        if not isinstance(inner, Script):
            if inner:
                text = " ".join("..." if word is None else word for word in inner)
                text = simple.text if inner[0] is None else text
                yield from _command(Simple(inner, text, simple.stdin), depth + 1)
        elif inner.text is None:
            yield Unknown(simple.text, "its script is only known at run time")
        else:
            yield from _script(inner.text, depth + 1)
