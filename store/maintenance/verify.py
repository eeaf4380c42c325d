"""Reading every row of a store, and checking it against the rows that it relies on."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from pathlib import Path
from typing import Final

from msgspec import Struct, field

from callboard.store.maintenance.access import Frozen, frozen
from callboard.store.maintenance.schema import DAMAGE, Link, Row, Table, Unreadable
from callboard.store.maintenance.tables import TABLES
from callboard.store.store import Store

MAX_FLAWS_KEPT: Final = 100


class Flaw(Struct, frozen=True):
    """`key` is in hex. For a flaw in a series of rows, it is the first of them."""

    table: str
    key: str
    message: str

    def __str__(self) -> str:
        return f"{self.table} {self.key}: {self.message}"


class Verified(Struct):
    """The rows of each table, how many flaws there are, and the first of those."""

    rows: dict[str, int] = field(default_factory=Counter)
    flaw_count: int = 0
    flaws: list[Flaw] = []

    @property
    def ok(self) -> bool:
        return not self.flaw_count


def verify(data: Path) -> Verified:
    with frozen(data) as disk, closing(Store(disk)) as store:
        return _Inspection(disk, store).run()


class _Inspection:
    """One pass in key order. It looks other rows up, and remembers none."""

    def __init__(self, disk: Frozen, store: Store) -> None:
        self._disk = disk
        self._store = store
        self._result = Verified()

    def run(self) -> Verified:
        for (table, _), series in groupby(self._rows(), _series_of):
            if table.check_series is not None:
                first = next(series)
                self._judge(first, table.check_series(chain([first], series), self._store))  # noqa: B031
        rows = self._result.rows
        # A shared fact does not say where it was learned, so this direction is a count.
        if (unowned := rows.get("shared_facts", 0) - rows.get("fact_notes", 0)) > 0:
            self._flaw("shared_facts", b"", f"{unowned} of them belong to no conversation.")
        self._result.rows = dict(rows)
        return self._result

    def _rows(self) -> Iterator[Row]:
        place = None
        for key, value in self._disk.rows():
            try:
                row = TABLES.read(key, value)
            except Unreadable as error:
                self._flaw(error.table, key, str(error))
                continue
            table, parts = row.table, row.parts
            self._result.rows[table.name] += 1
            if "conversation" in parts and place != (parts["workspace"], parts["conversation"]):
                place = parts["workspace"], parts["conversation"]
                self._judge(row, [Link("conversations")])
            if table.check is not None:
                self._judge(row, table.check(row, self._store))
            yield row

    def _judge(self, row: Row, findings: Iterable[Link | str]) -> None:
        try:
            for finding in findings:
                if message := finding if isinstance(finding, str) else self._broken(row, finding):
                    self._flaw(row.table.name, row.key, message)
        except (*DAMAGE, ValueError) as error:  # Such as an id that is not hex.
            self._flaw(row.table.name, row.key, f"It cannot be checked: {error}.")

    def _broken(self, row: Row, link: Link) -> str | None:
        table = TABLES[link.table]
        key = table.key({**row.parts, **link.parts})
        value = self._disk.get(key)
        if value is None:
            return f"Its row in {table.name} is missing ({key.hex()})." if link.present else None
        if not link.present:
            return f"It must have no row in {table.name} ({key.hex()})."
        if link.agrees is not None and not link.agrees(table.decoder.decode(value)):
            return f"Its row in {table.name} disagrees with it ({key.hex()})."
        return None

    def _flaw(self, table: str, key: bytes, message: str) -> None:
        self._result.flaw_count += 1
        if len(self._result.flaws) < MAX_FLAWS_KEPT:
            self._result.flaws.append(Flaw(table, key.hex(), message))


def _series_of(row: Row) -> tuple[Table, bytes]:
    return row.table, row.key[:-6]
