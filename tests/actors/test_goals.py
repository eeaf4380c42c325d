from itertools import pairwise

import anyio
import pytest

from callboard import Busy, InvalidInput, IsolationSettings, Limits, ModelError, Price, Usage
from callboard.domain.goal import parse_terms
from callboard.testing import FunctionModel
from tests.support import (
    Gate,
    Script,
    ask,
    call,
    echo,
    results,
    run_until_killed,
    said,
    tool_names,
    virtual_time,
)

pytestmark = pytest.mark.anyio

FREE_HAND = {"autonomous": True, "price": Price(1, 1)}


def spender(cents):
    async def work(request):
        requests.append(request)
        yield call("echo", n=request.turn)
        yield Usage(cost_cents=cents)

    model = FunctionModel(work)
    model.requests = requests = []
    return model


def test_options_stand_anywhere_and_the_goal_keeps_its_words():
    terms = parse_terms(
        "goal", "--max=3 don't use --force\never --verify 'make test' --budget $2.50"
    )
    assert (terms.text, terms.verify) == ("don't use --force\never", "make test")
    assert (terms.budget_cents, terms.max_segments) == (250, 3)


@pytest.mark.parametrize(
    "rest",
    [
        "--max 3",
        "x --max 0",
        "x --budget lots",
        "x --days",
        "x --budgt 5",
        "x --max-cost 1",
        "x --budget 7.50",
        "x --verify 'a",
    ],
)
def test_a_bad_goal_is_refused(rest):
    with pytest.raises(InvalidInput):
        parse_terms("goal", rest)


async def test_a_goal_goes_on_in_segments_until_it_is_complete(opened):
    model = Script("Started.", "Further.", call("complete_goal"), "Met.")
    async with opened(model, **FREE_HAND) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("/goal Tidy up", key="k")
        await chat.idle()
        await chat.send("/goal Tidy up", key="k")
        goal, logs = await chat.goal(), await chat.runs()
        await ask(chat, "Thanks")
    assert (goal.status, goal.segments) == ("completed", 3)
    assert [log.goal_id for log in logs] == [goal.id] * 3
    assert all(text.endswith("Tidy up") and "/goal" not in text for text in said(model.requests[2]))
    assert "complete_goal" not in tool_names(model.requests[-1])


async def test_a_goal_is_complete_only_when_its_check_passes(opened):
    model = Script(*[call("complete_goal")] * 2, "Met.")
    async with opened(model, isolation=IsolationSettings(sandbox="off"), **FREE_HAND) as runtime:
        chat = await runtime.conversation("c")
        await chat.send(
            "/goal Tidy --verify 'test -e seen || { touch seen; echo Not yet; exit 3; }'"
        )
        await chat.idle()
        assert (await chat.goal()).status == "completed"
    refused, accepted = results(model.requests[-1])
    assert (
        "exited with 3" in refused.content
        and "Not yet" in refused.content
        and not accepted.is_error
    )


@virtual_time
@pytest.mark.parametrize(
    ("option", "costs"), [("--budget 1150", [500, 500, 200]), ("", [500] * 10)]
)
async def test_segments_are_capped_warned_once_and_shrunk_to_the_budget(opened, option, costs):
    async with opened(model := spender(100), echo, **FREE_HAND) as runtime:
        chat = await runtime.conversation("c")
        await chat.send(f"/loop Sweep {option}")
        await chat.idle()
        goal = await chat.goal()
        assert [log.cost_cents for log in await chat.runs()] == costs
    assert (goal.status, goal.spent_cents) == ("exhausted", sum(costs))
    warned = [r.turn for r in model.requests[:5] if "80%" in getattr(r.messages[-1], "text", "")]
    assert warned == [4] and "complete_goal" not in tool_names(model.requests[0])


@virtual_time
@pytest.mark.parametrize(("option", "segments"), [("--max 4", 4), ("--days 1", 3)])
async def test_a_loop_stops_at_its_other_bounds(opened, option, segments):
    async with opened(Script([lambda: anyio.sleep(30_000), "Swept."]), **FREE_HAND) as runtime:
        chat = await runtime.conversation("c")
        await chat.send(f"/loop Sweep {option}")
        await chat.idle()
        assert len(await chat.runs()) == (await chat.goal()).segments == segments


@virtual_time
async def test_three_failures_end_a_goal_and_an_outage_only_backs_off(opened):
    outage = [ModelError("Down.")] * 3 * 6
    model = Script(*outage, ModelError("No.", "refused"))
    limits = Limits(model_retries=0, recovery_backoff_s=0)
    async with opened(model, limits=limits, **FREE_HAND) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("/goal Tidy")
        await chat.idle()
        starts = [log.started_at for log in await chat.runs() if not log.attempt]
        assert (await chat.goal()).status == "failed"
    waits = [round((later - earlier).total_seconds()) for earlier, later in pairwise(starts)]
    assert waits == [30, 60, 120, 240, 480, 900, 900, 900]


async def test_a_goal_is_paused_resumed_and_cancelled(opened):
    first, second = Gate(), Gate()
    async with opened(Script([first], "An aside.", [second]), **FREE_HAND) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("/goal Tidy")
        await first.reached.wait()
        assert "paused" in (await ask(chat, "/goal pause")).summary
        await chat.idle()
        assert (await ask(chat, "A question")).goal_id is None
        with pytest.raises(InvalidInput, match="/goal cancel"):
            await chat.send("/goal Another")
        await chat.control_goal("resume")
        await second.reached.wait()
        assert (await chat.control_goal("cancel")).status == "cancelled"
        await chat.idle()
        assert [log.stop_reason for log in await chat.runs()] == ["stopped", "finished", "stopped"]


async def test_a_goal_needs_an_agent_that_is_free_and_a_price(opened):
    async with opened(Script([Gate()]), autonomous=True) as runtime:
        with pytest.raises(InvalidInput, match="needs a price"):
            await (await runtime.conversation("c")).send("/goal Tidy")
    async with opened(Script([Gate()]), autonomous=True, price=Price(0, 0)) as runtime:
        chat = await runtime.conversation("c")
        with pytest.raises(InvalidInput, match="--max"):
            await chat.send("/goal Tidy")
        await chat.send("Work")
        with pytest.raises(Busy):
            await chat.send("/goal Tidy --max 2")
        assert await chat.goal() is None


async def test_a_goal_killed_in_mid_segment_resumes_with_its_spend(opened):
    run_until_killed(
        opened.data,
        """
        async def main():
            model = Script(*[[call("echo", n=n), Usage(cost_cents=100)] for n in range(7)], [die])
            free_hand = {"autonomous": True, "price": Price(1, 1)}
            agent = Agent(name="coder", model=model, tools=[echo], **free_hand)
            async with Runtime.open(DATA, agents=[agent]) as runtime:
                await (await runtime.conversation("c")).send("/goal Tidy --budget 1200")
                await runtime.idle()
        """,
    )
    async with opened(model := spender(100), echo, **FREE_HAND) as runtime:
        await runtime.idle()
        chat = await runtime.conversation("c")
        assert [log.cost_cents for log in await chat.runs()] == [500, 200, 300, 200]
        assert (
            (await chat.goal()).spent_cents == (await runtime.budget("coder")).spent_cents == 1200
        )
    assert len(model.requests) == 5


async def test_a_subagents_spend_counts_against_the_budget_as_it_happens(opened):
    async def work(request):
        top = "Tidy" in said(request)[0]
        for part in [call("task", prompt="Dig")] * 2 if top else [call("echo", n=request.turn)]:
            yield part
        yield Usage(cost_cents=10)

    async with opened(FunctionModel(work), echo, **FREE_HAND) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("/goal Tidy --budget 95")
        await chat.idle()
        assert 95 <= (await chat.goal()).spent_cents < 95 + 2 * 10


@pytest.mark.parametrize("own", [None, 200])
async def test_the_caps_of_the_message_and_of_the_agent_bind_a_goal(opened, own):
    async with opened(spender(100), echo, max_cost_cents=own, **FREE_HAND) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("/goal Tidy --budget 4000", max_cost_cents=300)
        await chat.idle()
        assert [log.cost_cents for log in await chat.runs()] == ([200, 100] if own else [300])
