import anyio
import pytest

from callboard import Agent, InvalidInput, ToolCall, tool
from tests.support import (
    Gate,
    Script,
    ask,
    call,
    codes_of,
    echo,
    said,
    virtual_time,
    waiting_tool,
)

pytestmark = pytest.mark.anyio


def nudged_turns(model):
    return [r.turn for r in model.requests if "three times" in getattr(r.messages[-1], "text", "")]


@pytest.mark.parametrize(
    ("numbers", "nudged"),
    [
        ([1] * 7, [3, 6]),
        ([1, 1, 2, 1, 1, 3], []),
        ([1, 2] * 3, [6]),
        ([9, *[1, 2, 3] * 3], [10]),
        ([1, 2, 3, 4] * 3, []),
    ],
)
async def test_a_loop_is_nudged_in_the_next_call_once_per_streak(opened, numbers, nudged):
    model = Script(*[call("echo", n=n) for n in numbers], "Done.")
    async with opened(model, echo) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        assert (await codes_of(run)).count("doomLoop") == len(nudged)
        assert (await run.wait()).delivered
    assert nudged_turns(model) == nudged


async def test_calls_are_the_same_in_any_key_order_and_within_one_turn(opened):
    @tool
    async def add(a: int, b: int) -> int:
        return a + b

    calls = [ToolCall("", "add", each) for each in ({"a": 1, "b": 2}, {"b": 2, "a": 1}) * 2]
    model = Script(calls[:3], "Done.")
    async with opened(model, add) as runtime:
        await ask(await runtime.conversation("c"))
    assert nudged_turns(model) == [1]


async def test_a_run_is_looping_until_it_does_something_else(opened):
    same, other = call("echo", n=1), call("echo", n=2)
    first, second = Gate(), Gate()
    model = Script(same, same, same, same, [first, other], [second])
    async with opened(model, echo) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await first.reached.wait()
        assert (await run.log()).liveness == "looping"
        first.open()
        await second.reached.wait()
        assert (await run.log()).liveness == "productive"


@pytest.mark.parametrize(
    ("actor", "message", "skip"),
    [("detector", "Observe", n) for n in range(5)]
    + [("steering:coder", "Nudge", 0), ("steering:coder", "Drain", 3)],
)
async def test_a_crash_of_the_detector_or_the_queue_changes_no_nudge(opened, actor, message, skip):
    model = Script(*[call("echo", n=1)] * 7, "Done.")
    opened.machine.crash(actor, message, skip)
    async with opened(model, echo) as runtime:
        assert (await ask(await runtime.conversation("c"))).attempt == 0
    assert nudged_turns(model) == [3, 6]
    assert len(said(model.requests[-1])) == 3


@virtual_time
async def test_there_is_no_turn_limit(opened):
    model = Script(*[call("echo", n=n) for n in range(600)], "Done.")
    async with opened(model, echo) as runtime:
        assert (await ask(await runtime.conversation("c"))).turns == 601
    assert [len(request.messages) for request in model.requests[:3]] == [1, 3, 5]


@virtual_time
@pytest.mark.parametrize(("mode", "limit_s"), [("chat", 900), ("review", 600)])
async def test_silence_marks_a_run_stalled_without_ending_it(opened, mode, limit_s):
    first, second = Gate(), Gate()
    async with opened(Script([first, "Back.", second])) as runtime:
        run = await (await runtime.conversation("c", mode=mode)).send("Go")
        await anyio.sleep(limit_s - 1)
        assert (await run.log()).liveness == "alive"
        await anyio.sleep(2)
        assert (await run.log()).liveness == "stalled"
        await anyio.sleep(10 * limit_s)
        first.open()
        await second.reached.wait()
        assert (await run.log()).liveness == "productive"
        second.open()
        assert (await run.wait()).delivered


@virtual_time
@pytest.mark.parametrize("crash", [False, True])
async def test_an_agents_own_limit_ends_the_run_that_long_after_its_last_output(opened, crash):
    async def pause():
        await anyio.sleep(50)

    if crash:
        opened.machine.crash("watchdog", "Check")
    model = Script([pause, "a", pause, "b", pause, call("wait")])
    async with opened(model, waiting_tool(Gate(), timeout_s=None), silence_limit_s=60) as runtime:
        log = await ask(await runtime.conversation("c"))
    assert (log.status, log.liveness, log.error_family) == ("error", "stalled", "silentRun")
    assert (log.ended_at - log.started_at).total_seconds() == pytest.approx(210, abs=0.1)


@pytest.mark.parametrize("limit_s", [59, 240 * 60 + 1])
def test_a_silence_limit_is_one_to_240_minutes(limit_s):
    with pytest.raises(InvalidInput, match="silence_limit_s"):
        Agent(name="a", model="openai:x", silence_limit_s=limit_s)
