"""Turning here-documents into one-word redirections before a line is parsed for good.

tree-sitter's grammar fails on `cat <<EOF 2>&1 | tail`, and ends a document at the first line that
merely starts with its delimiter. It reads `N< 'text'` without trouble.
"""

import re
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_FOLDED: Final = 32
FOLDED: Final = b"2147483647<"
"""Marks the word after it as standard input. No real command can open this descriptor."""

_OPENING: Final = re.compile(
    rb"""(?<![<\d])<<(-?)[ \t]*((['"]?)([\w.-]+)\3)(?=[\s;&|<>)])(?=([^\n]*)\n)"""
)
# With anything else, the command may go on past the end of its line.
_COMPLETE: Final = re.compile(rb"""(?:[^'"`\\(\[{]|'[^']*'|"[^"`\\(\[{]*")*""")


def fold_heredocs(source: bytes, parse: Callable[[bytes], "Node"]) -> tuple[bytes, "Node"]:
    """Leave alone those that hold a substitution, or whose extent is in any doubt."""
    root, position = parse(source), 0
    for _ in range(MAX_FOLDED):
        if (opening := _OPENING.search(source, position)) is None:
            break
        position = opening.end()
        token = root.descendant_for_byte_range(opening.start(2), opening.start(2) + 1)
        if token is None or token.type != "heredoc_start":
            continue
        tabs, _, quote, delimiter, rest = opening.groups()
        start = opening.end(5) + 1
        closing = rb"(?m)^%s%s$\n?" % (rb"\t*" if tabs else b"", re.escape(delimiter))
        end = re.compile(closing).search(source, start)
        if end is None or not _COMPLETE.fullmatch(rest):
            break
        body = source[start : end.start()]
        if not quote and re.search(rb"`|\$\(|\\\n", body):
            break
        fixed = quote or not re.search(rb"[$\\]", body)
        word = shlex.quote(body.decode()).encode() if fixed else b'"$_"'
        head = source[: opening.start()] + b" " + FOLDED + word
        source, position = head + rest + b"\n" + source[end.end() :], len(head)
        root = parse(source)
    return source, root
