"""The simple commands of a bash line, with their words unquoted.

tree-sitter's grammar is made for editors, and in a few places accepts a line while reading it
otherwise than bash does. Each such place is either mended here or raises `Unreadable`.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Final, NamedTuple

from callboard.domain.heredocs import FOLDED, fold_heredocs

if TYPE_CHECKING:
    from tree_sitter import Language, Node

Words = tuple[str | None, ...]
"""None stands for whatever an expansion gives at run time."""

ASSIGNMENT: Final = re.compile(r"\w+=")

_ESCAPE: Final = re.compile(r"\\(.)", re.DOTALL)
_QUOTED_ESCAPE: Final = re.compile(r'\\([$`"\\])|\\\n')
_BACKTICK_ESCAPE: Final = re.compile(r"\\([$`\\])")
_BACKTICKED: Final = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_SUBSTITUTION: Final = re.compile(r"`|\$\(|[<>]\(")
_PATTERN: Final = re.compile(r"[*?]|\[.[^][]*\]|\{[^{}]*(?:,|\.\.)")
_BEFORE_COMMENT: Final = re.compile(rb"(?:\A|(?<!\\)[ \t\n;&|()]|[ \t]\\\n)\Z")
# For each expansion in a here-document, the parser reads its line again from the start.
_MAX_RESCANS: Final = 5_000_000
_CHECKED_ALONE: Final = (
    "command_substitution",
    "arithmetic_expansion",
    "expansion",
    "string",
    "subscript",
    "concatenation",
    "process_substitution",
    "array",
)
_SPLIT: Final = re.compile(r"\$[\s\\]")
_HOLE: Final = "\0"
_DECLARATIONS: Final = ("declaration_command", "unset_command")
_REDIRECTS: Final = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_LAST_TAKES_REDIRECTS: Final = ("list", "pipeline", "negated_command", "redirected_statement")


class Unreadable(Exception):
    """The line cannot be read with certainty. The message says why."""


class Simple(NamedTuple):
    """`stdin` is the text of a here-document or here-string, if it is fixed."""

    words: Words
    text: str
    stdin: str | None = None


def simple_commands(line: str) -> Iterator[Simple | str]:
    """Yield each command, and the text of each substitution that must be parsed on its own."""
    from tree_sitter import Parser

    if _HOLE in line:
        raise Unreadable("it holds a NUL character")
    if "<<" in line and sum(len(row) * row.count("$") for row in line.split("\n")) > _MAX_RESCANS:
        raise Unreadable("its here-document has too many expansions in one line")
    parser = Parser(_bash())
    source, root = fold_heredocs(line.encode(errors="replace"), lambda s: parser.parse(s).root_node)
    if root.has_error:
        raise Unreadable("it cannot be parsed")
    redirects: dict[int, list[Node]] = {}
    stack = [root]
    while stack:
        node = stack.pop()
        kind, children = node.type, node.named_children
        if kind == "redirected_statement":
            target = node.child_by_field_name("body")
            while target and target.type in _LAST_TAKES_REDIRECTS and target.id not in redirects:
                target = target.named_children[-1]
            if target is not None:
                redirects.setdefault(target.id, []).extend(node.children_by_field_name("redirect"))
        elif kind == "command":
            yield _simple(node, redirects.get(node.id, []), source)
        elif kind in _DECLARATIONS:
            yield Simple((node.children[0].type, *map(_word, children)), _text(node))
        elif kind == "command_substitution" and _text(node).lstrip("$ \t").startswith("`"):
            for inner in _BACKTICKED.findall(_text(node)):
                yield _BACKTICK_ESCAPE.sub(r"\1", inner)
            continue
        elif kind == "heredoc_redirect":
            _check_extent(node, source)
            if _is_quoted(node):
                children = [child for child in children if child.type != "heredoc_body"]
        elif kind in ("heredoc_body", "string", "expansion"):
            _check_expanded(node, source)
            children = [child for child in children if child.type in _CHECKED_ALONE]
        elif kind in ("simple_expansion", "concatenation"):
            if _SPLIT.match(_text(node)) or any(child.type == "``" for child in node.children):
                raise Unreadable("it has an empty expansion")
        elif kind == "comment":
            if not _BEFORE_COMMENT.search(source[max(node.start_byte - 3, 0) : node.start_byte]):
                raise Unreadable("it has a `#` that may not start a comment")
        elif kind in ("word", "regex", "extglob_pattern"):
            _check_inert(_text(node))
        stack += reversed(children)


@cache
def _bash() -> "Language":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _check_inert(text: str) -> None:
    if _SUBSTITUTION.search(_ESCAPE.sub("", text)):
        raise Unreadable("it has a substitution in a place where that cannot be parsed")


def _check_expanded(node: "Node", source: bytes) -> None:
    """Every substitution in a string, an expansion or a here-document must have been parsed."""
    start = node.start_byte
    parsed = [child for child in node.named_children if child.type in _CHECKED_ALONE]
    for end, resume in [*((c.start_byte, c.end_byte) for c in parsed), (node.end_byte, 0)]:
        # `<(` is plain text here.
        _check_inert(re.sub("[<>]", " ", source[start:end].decode(errors="replace")))
        start = resume


def _check_extent(heredoc: "Node", source: bytes) -> None:
    """bash ends a here-document at the first line that is exactly its delimiter."""
    parts = {child.type: child for child in heredoc.children}
    start, end = parts["heredoc_start"], parts["heredoc_end"]
    delimiter = re.escape(re.sub(rb"""['"\\]""", b"", start.text or b""))
    closing = rb"\n%s%s(?=[\n)]|\Z)" % (rb"\t*" if "<<-" in parts else b"", delimiter)
    text = source[start.end_byte : end.end_byte + 1]
    text = text if _is_quoted(heredoc) else text.replace(b"\\\n", b"")
    found = re.search(closing, text)
    if found is None or found.end() < len(text) - 1:
        raise Unreadable("the end of its here-document is unclear")


def _is_quoted(heredoc: "Node") -> bool:
    start = next(child for child in heredoc.children if child.type == "heredoc_start")
    return any(quote in _text(start) for quote in "'\"\\")


def _simple(command: "Node", outer_redirects: "list[Node]", source: bytes) -> Simple:
    parts = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    redirects = [c for c in command.named_children if c.type in _REDIRECTS] + outer_redirects
    if any(child.end_byte == parts[0].start_byte for child in command.named_children):
        raise Unreadable("it is unclear where its program's name starts")
    stdin = None
    for redirect in redirects:
        # The grammar files the words that follow a redirection under that redirection.
        parts += redirect.children_by_field_name("destination")[1:]
        parts += redirect.children_by_field_name("argument")
        redirects += redirect.children_by_field_name("redirect")
        if redirect.type != "file_redirect":
            stdin = _stdin(redirect)
        elif source.startswith(FOLDED, redirect.start_byte):
            stdin = _word(redirect.children_by_field_name("destination")[0])
    parts.sort(key=lambda part: part.start_byte)
    groups: list[list[Node]] = []
    for part in parts:
        gap = source[groups[-1][-1].end_byte : part.start_byte] if groups else b" "
        gap = gap.replace(b"\\\n", b"")
        if b"\n" in gap or _text(part).startswith("\n"):
            raise Unreadable("one of its lines starts with a backslash")
        if gap:
            groups.append([])
        groups[-1].append(part)
    words = [_word(*groups[0], program=True), *(_word(*group) for group in groups[1:])]
    if ASSIGNMENT.match(words[0] or ""):
        raise Unreadable("one of its assignments is split over two lines")
    if words[0] and words[0].rpartition("/")[2] in ("env", "sudo", "time"):
        # Keep `env PATH=$PATH:bin make` readable: the program is `make`, whatever the value.
        for position, group in enumerate(groups):
            if words[position] is None and (assigned := ASSIGNMENT.match(_text(group[0]))):
                words[position] = f"{assigned[0]}$"
    return Simple(tuple(words), " ".join("".join(map(_text, group)) for group in groups), stdin)


def _stdin(redirect: "Node") -> str | None:
    if redirect.type == "herestring_redirect":
        return _word(redirect.named_children[-1])
    body = "".join(_text(child) for child in redirect.children if child.type == "heredoc_body")
    return body if _is_quoted(redirect) or not re.search(r"[$`\\]", body) else None


def _word(*nodes: "Node", program: bool = False) -> str | None:
    value, unquoted = "", ""
    stack = list(reversed(nodes))
    while stack:
        node = stack.pop()
        kind, text = node.type, _text(node)
        if kind in ("command_name", "concatenation"):
            stack += reversed(node.children)
        elif kind in ("word", "number", "variable_name", "==", "=~") and not node.child_count:
            value += _ESCAPE.sub(r"\1", text)
            unquoted += _ESCAPE.sub("_", text)
        elif kind == "simple_expansion" and text in ("$HOME", "$PWD"):
            value += _HOLE
        elif kind == "process_substitution":
            value += "/dev/fd/63"
        elif (quoted := _quoted(node, text)) is not None:
            value += quoted
            unquoted += "_"
        else:
            return None
    if _PATTERN.search(unquoted):
        return None
    if program and _HOLE not in value.rpartition("/")[2]:
        return value.replace(_HOLE, "$")  # "$VENV/bin/python" is some python.
    return None if _HOLE in value else value


def _quoted(node: "Node", text: str) -> str | None:
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "ansi_c_string" and "\\" not in text:
        return text[2:-1]
    if node.type != "string" or "$@" in text or "[@]" in text or "${@" in text:
        return None
    holes = [child for child in node.named_children if child.type != "string_content"]
    if holes:
        text = f'"{_HOLE}' + (node.text or b"")[holes[-1].end_byte - node.start_byte :].decode()
    return _QUOTED_ESCAPE.sub(r"\1", text[text.index('"') + 1 : -1])
