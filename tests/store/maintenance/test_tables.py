import inspect

import pytest

from callboard.store import keys
from callboard.store.maintenance.tables import TABLES
from callboard.store.maintenance.work_tables import WORK_TABLES
from tests.store.released.__main__ import PAGE, staged_rows

ID = "ab" * 16


def beginnings():
    """Each key, or start of a key, that the `keys` module can make."""
    workspace = keys.WorkspaceKeys("default")
    for holder in (keys, workspace, keys.ConversationKeys(workspace, ID)):
        for name, value in inspect.getmembers(holder):
            if inspect.ismethod(value) and not name.startswith("_"):
                wanted = inspect.signature(value).parameters
                value = value(*("2031-04" if each == "month" else ID for each in wanted))
            if isinstance(value, bytes):
                yield name, value


def could_begin(table, start):
    """Whether some key of the table, cut anywhere, can take `start` as its beginning."""
    sizes = {word.strip("{}").partition(":")[::2] for word in table.pattern.split() if "{" in word}
    sample = table.key({name: b"\1" * int(size.strip("*") or 16) for name, size in sizes})
    return table.regex.fullmatch(start + sample[len(start) :])


def test_every_key_that_the_store_can_make_is_described():
    unknown = [
        name for name, start in beginnings() if not any(could_begin(t, start) for t in TABLES)
    ]
    assert unknown == []
    assert not any(could_begin(table, keys.RUNTIME + b"?") for table in TABLES)


@pytest.mark.anyio
async def test_a_runtime_fills_every_table_and_writes_no_other_key(tmp_path):
    found = {TABLES.table_of(key) for key in await staged_rows(tmp_path)}
    assert found == set(TABLES) - set(WORK_TABLES)  # Those have a test of their own.


def test_no_key_fits_two_tables(rows):
    for key in rows:
        assert sum(bool(table.regex.fullmatch(key)) for table in TABLES) == 1


def test_the_docs_list_the_tables():
    assert TABLES.as_markdown() in PAGE.read_text(), "Run `make released`."
