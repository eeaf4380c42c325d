"""How a table is described: the pattern of its keys, its decoder, and what each row relies on."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Final, NamedTuple

from msgspec import DecodeError
from msgspec.msgpack import Decoder

from callboard.store import keys
from callboard.store.store import Store

Parts = Mapping[str, bytes]

DAMAGE: Final = (DecodeError, UnicodeError, RecursionError)
"""What decoding raises for bytes that are not the value that it expects."""

_PART: Final = re.compile(r"\{(\w+)(?::(\d+|\*))?\}")


class Row(NamedTuple):
    """`parts` are the pieces of the key, by their names in the table's pattern."""

    table: "Table"
    key: bytes
    parts: Parts
    value: Any

    @property
    def seq(self) -> int:
        return int.from_bytes(self.parts["seq"])

    def id(self, part: str) -> str:
        return self.parts[part].hex()


class Link(NamedTuple):
    """The row of `table` whose key has these `parts`, and for the rest those of the linking row.

    It must be there if and only if `present`, and its value must satisfy `agrees`.
    """

    table: str
    parts: Parts = MappingProxyType({})
    agrees: Callable[[Any], bool] | None = None
    present: bool = True


@dataclass(slots=True, eq=False)
class Table:
    """In `pattern`, `0` is 16 zero bytes, a letter is itself, and `{name}` is a 16-byte part.

    `{name:N}` has N bytes, and `{name:*}` is the rest of the key. `check` yields a row's links, and
    a sentence for each flaw. `check_series` gets the rows that differ only in a final `{seq:6}`, in
    order. A `derived` table holds nothing of its own, and is left out of exports.
    """

    name: str
    pattern: str
    decoder: Decoder[Any]
    about: str
    check: Callable[[Row, Store], Iterable[Link | str]] | None = None
    check_series: Callable[[Iterator[Row], Store], Iterable[str]] | None = None
    derived: bool = False
    regex: re.Pattern[bytes] = field(init=False)
    _pieces: list[bytes | str] = field(init=False)

    def __post_init__(self) -> None:
        self._pieces, expression = [], ""
        for word in self.pattern.split():
            if part := _PART.fullmatch(word):
                count = "+" if part[2] == "*" else f"{{{part[2] or 16}}}"
                expression += f"(?P<{part[1]}>.{count})"
                self._pieces.append(part[1])
            else:
                expression += r"\0{16}" if word == "0" else re.escape(word)
                self._pieces.append(keys.RUNTIME if word == "0" else word.encode())
        self.regex = re.compile(expression.encode(), re.DOTALL)

    def key(self, parts: Parts) -> bytes:
        return b"".join([parts[each] if isinstance(each, str) else each for each in self._pieces])


class Schema:
    def __init__(self, *tables: Table) -> None:
        self._tables = tables
        self._by_name = {table.name: table for table in tables}
        assert len(self._by_name) == len(tables), "Two tables have one name."
        bare = (re.sub(rb"\(\?P<\w+>", b"(?:", table.regex.pattern) for table in tables)
        self._any = re.compile(b"|".join(b"(%b)" % each for each in bare), re.DOTALL)

    def __iter__(self) -> Iterator[Table]:
        return iter(self._tables)

    def __getitem__(self, name: str) -> Table:
        return self._by_name[name]

    def table_of(self, key: bytes) -> Table | None:
        found = self._any.fullmatch(key)
        return None if found is None else self._tables[(found.lastindex or 0) - 1]

    def read(self, key: bytes, value: bytes) -> Row:
        """Raises `Unreadable`."""
        if (table := self.table_of(key)) is None:
            raise Unreadable("unknown", "No table has such a key.")
        found = table.regex.fullmatch(key)
        assert found is not None
        try:
            return Row(table, key, found.groupdict(), table.decoder.decode(value))
        except DAMAGE as error:
            raise Unreadable(table.name, f"Its value does not decode: {error}.") from error

    def as_markdown(self) -> str:
        lines = [f"| `{each.name}` | `{each.pattern}` | {each.about} |" for each in self]
        return "\n".join(["| Table | Key | Value |", "|---|---|---|", *lines])


class Unreadable(Exception):
    def __init__(self, table: str, why: str) -> None:
        super().__init__(why)
        self.table = table
