import pytest

from callboard import BudgetPolicy, InvalidInput, Usage
from callboard.store import keys
from tests.support import Gate, Script, ask, virtual_time
from tests.work_support import BROKEN, agent

pytestmark = pytest.mark.anyio


async def test_a_linked_policy_wins_over_the_agents_own_cap(opened):
    policy = BudgetPolicy(name="small", monthly_cents=10, warning_share=0.5)
    options = {"budget_policy": "small", "monthly_budget_cents": 1000}
    model = Script(["Done.", Usage(cost_cents=6)])
    async with opened(model, budget_policies=[policy], **options) as runtime:
        await ask(await runtime.conversation("c"))
        [budget] = await runtime.budgets()
        with pytest.raises(InvalidInput, match="declared at open"):
            await runtime.put_budget_policy(policy)
    assert (budget.cap_cents, [each.threshold for each in budget.incidents]) == (10, ["warning"])


async def test_raising_a_stored_policy_makes_a_paused_agent_active(opened):
    model = Script(["Done.", Usage(cost_cents=6)])
    async with opened(models=[model]) as runtime:
        await runtime.put_budget_policy(BudgetPolicy(name="team", monthly_cents=5))
        await runtime.put_agent(agent("ann", model, budget_policy="team"))
        await ask(await runtime.conversation("c"))
        assert (await runtime.presence())[0].status == "paused"
        await runtime.put_budget_policy(BudgetPolicy(name="team", monthly_cents=50))
        assert (await runtime.budget("ann")).status == "active"
        with pytest.raises(InvalidInput, match="still has"):
            await runtime.remove_budget_policy("team")
        await runtime.remove_agent("ann")
        await runtime.remove_budget_policy("team")
        assert await runtime.budget_policies() == []


async def test_a_misspelt_policy_does_not_leave_an_agent_uncapped(opened):
    with pytest.raises(InvalidInput, match="unknown budget policy"):
        async with opened(Script(), budget_policy="smal"):
            pass


async def test_presence_follows_the_runs(opened):
    gate, seen = Gate(), []

    async def look():
        seen.append((await runtime.presence())[0].activity)

    async with opened(Script([gate, BROKEN], "Done.")) as runtime:
        chat = await runtime.conversation("c")
        await look()
        run = await chat.send("Go")
        await gate.reached.wait()
        await look()
        gate.open()
        await run.wait()
        await look()
        await chat.take_over()
        await chat.send("Again")
        await look()
    assert seen == ["idle", "working", "failed", "blocked"]


@virtual_time
async def test_a_plain_run_makes_no_reaction_write_its_cursor(opened):
    async with opened(Script()) as runtime:
        await ask(chat := await runtime.conversation("c"))
        await chat.idle()
        assert runtime._stage.store.first(keys.CURSORS) is None
