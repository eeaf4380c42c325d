import pytest

from callboard.store.board import Board
from callboard.store.maintenance.tables import TABLES
from callboard.store.maintenance.verify import verify
from callboard.store.maintenance.work_tables import WORK_TABLES
from tests.store.released import load, stored
from tests.store.released.team import Team

pytestmark = pytest.mark.anyio


async def test_work_fills_its_tables_with_rows_that_verify(tmp_path):
    team, data = Team(), tmp_path / "data"
    async with team.open(data) as runtime:
        await team.stage(runtime)
        board = Board(runtime._catalog)
        assert (board.needs("launch"), board.needs("held")) == (
            "a follow-up is scheduled",
            "a wake is owed",
        )
    rows = stored(data)
    found = [TABLES.table_of(key) for key in rows]
    assert [table.name for table in WORK_TABLES if table not in found] == []
    assert verify(data).flaws == []
    for name in ("owed", "work_indexes", "steps_due", "follow_ups_due", "checks_homes"):
        lost = {key: value for key, value in rows.items() if TABLES.table_of(key).name != name}
        assert name in verify(load(lost, tmp_path / name)).flaws[0].message
