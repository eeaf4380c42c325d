import anyio
import pytest

from callboard import BudgetThresholdCrossed, InvalidInput, Price, Usage
from tests.support import Script, ask, call, echo, virtual_time

pytestmark = pytest.mark.anyio


@virtual_time
async def test_budgets_react_once_a_month_and_never_refuse_work(opened):
    async with opened(Script(["Done.", Usage(cost_cents=30)]), monthly_budget_cents=100) as runtime:
        chat, seen = await runtime.conversation("c"), []
        for _ in range(5):
            assert (await ask(chat)).delivered
            budget = await runtime.budget("coder")
            seen.append((budget.status, [incident.threshold for incident in budget.incidents]))
        assert seen == [
            *[("active", [])] * 2,
            ("active", ["warning"]),
            *[("paused", ["warning", "hard"])] * 2,
        ]
        events = await anext(runtime.published().batches)
        crossings = [
            (e.threshold, e.spent_cents) for e in events if type(e) is BudgetThresholdCrossed
        ]
        assert crossings == [("warning", 90), ("hard", 120)]
        await anyio.sleep(31 * 86_400)
        await ask(chat)
        assert (await runtime.budget("coder")).status == "active"
        assert (await runtime.budget("coder", budget.month)).spent_cents == 150


async def test_a_crash_of_the_budget_actor_counts_nothing_twice(opened):
    async with opened(Script(["Done.", Usage(cost_cents=1)])) as runtime:
        chat = await runtime.conversation("c")
        for skip in range(3):
            opened.machine.crash("budget", "Poll", skip)
            await ask(chat)
            await ask(chat)
            budget = await runtime.budget("coder")
    assert (budget.spent_cents, budget.status) == (6, "active")


async def test_tiny_costs_add_up_exactly(opened):
    turns = [[call("echo", n=n), Usage(1, 1, 2, 3)] for n in range(99)]
    price = Price(0.1, 0.2, cache_read=0.01, cache_write=0.3)
    async with opened(Script(*turns, ["Done.", Usage(1, 1, 2, 3)]), echo, price=price) as runtime:
        log = await ask(await runtime.conversation("c"))
    assert log.cost_cents == 0.0122
    assert (log.input_tokens, log.cache_read_tokens, log.cache_write_tokens) == (100, 200, 300)


async def test_the_cost_is_null_where_the_price_is_unknown(opened):
    async with opened(Script(["Done.", Usage(10, 10)])) as runtime:
        assert (await ask(await runtime.conversation("c"))).cost_cents is None


async def test_a_cap_ends_a_run_before_its_next_model_call(opened):
    model = Script(*[[call("echo", n=n), Usage(cost_cents=4)] for n in range(9)])
    async with opened(model, echo) as runtime:
        log = await ask(await runtime.conversation("c"), max_cost_cents=10)
    assert (log.cost_cents, log.error_family, log.stop_reason) == (12, "budgetExceeded", "costCap")


async def test_a_cap_is_refused_for_a_model_with_no_price(opened):
    env = {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
    async with opened("openai:no-such-model", env=env) as runtime:
        chat = await runtime.conversation("c")
        with pytest.raises(InvalidInput, match="needs a price"):
            await chat.send("Go", max_cost_cents=10)
        assert await chat.messages() == []
