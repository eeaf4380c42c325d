from datetime import UTC, datetime

import pytest

from callboard import BudgetPolicy, Limits, Pipeline, Step, ticket_tools
from callboard.store.board import Board
from callboard.store.maintenance.tables import TABLES
from callboard.store.maintenance.verify import verify
from callboard.store.maintenance.work_tables import WORK_TABLES
from tests.actors.test_proposals import proposed, proposing, ticket
from tests.store.released import load, stored
from tests.support import Gate, Script, ask, call
from tests.work_support import agent

pytestmark = pytest.mark.anyio


async def test_work_fills_its_tables_with_rows_that_verify(opened, tmp_path):
    gate = Gate()
    maker = Script([call("create_ticket", title="Made")], "Done.")
    others = [agent("ann", maker, tools=ticket_tools, checker="bob"), agent("bob", Script())]
    steps = [
        Step(id="a", function=lambda _: 1),
        Step(id="b", function=lambda _: gate(), needs=["a"]),
    ]
    options = {"pipelines": [Pipeline(name="p", steps=steps)], "limits": Limits(shutdown_grace_s=0)}
    async with opened(proposing(ticket("a", "bob")), others=others, **options) as runtime:
        await runtime.subscribe("broken", lambda _: 1 / 0, events=["CheckCompleted"], attempts=1)
        await runtime.put_budget_policy(BudgetPolicy(name="b", monthly_cents=1))
        await runtime.approve_orchestration(await proposed(runtime))
        await ask(chat := await runtime.conversation("held", agent="ann"))
        await chat.idle()
        await chat.take_over()
        await chat.send("Wait")
        await runtime.schedule_follow_up("held", "Owed", at=datetime.now(UTC))
        await runtime.schedule_follow_up("c", "Later", after_s=999)
        await runtime.idle()
        await runtime.start_pipeline("p")
        await gate.reached.wait()
        board = Board(runtime._catalog)
        assert (board.needs("c"), board.needs("held")) == (
            "a follow-up is scheduled",
            "a wake is owed",
        )
    rows = stored(opened.data)
    found = [TABLES.table_of(key) for key in rows]
    assert [table.name for table in WORK_TABLES if table not in found] == []
    assert verify(opened.data).flaws == []
    for name in ("owed", "work_indexes", "steps_due", "follow_ups_due", "checks_homes"):
        lost = {key: value for key, value in rows.items() if TABLES.table_of(key).name != name}
        assert name in verify(load(lost, tmp_path / name)).flaws[0].message
