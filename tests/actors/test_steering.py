import anyio
import pytest

from callboard import InvalidInput, Limits, ModelError, Overloaded, Text, ToolResult
from callboard.testing import FunctionModel
from tests.support import (
    Gate,
    Script,
    ask,
    assert_paired,
    call,
    codes_of,
    echo,
    results,
    said,
    waiting_tool,
)

pytestmark = pytest.mark.anyio


async def test_a_message_between_two_parallel_results_follows_both(opened):
    first, second = Gate(), Gate()
    tools = waiting_tool(first, "a", read_only=True), waiting_tool(second, "b", read_only=True)
    model = Script([call("a"), call("b")], "Done.")
    async with opened(model, *tools) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await first.reached.wait()
        await second.reached.wait()
        first.open()
        assert (await chat.send("One")).id == (await chat.send("Two")).id == run.id
        second.open()
        assert (await codes_of(run)).count("steering") == 2
    kinds = [getattr(item, "text", "result") for item in model.requests[1].messages]
    assert kinds == ["Go", "", "result", "result", "One", "Two"]


async def test_a_message_during_the_last_reply_is_answered_by_the_same_run(opened):
    model = Script(["First.", gate := Gate()], "Second.")
    async with opened(model) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("Go")
        await gate.reached.wait()
        run = await chat.send("More")
        gate.open()
        assert (await run.wait()).summary == "Second."
        assert len(await chat.runs()) == 1


@pytest.mark.parametrize("steps", range(14))
async def test_a_message_at_any_moment_of_the_closing_is_answered_once(opened, steps):
    requests = []

    async def answer(request):
        requests.append(said(request))
        await gate()
        yield Text(f"Heard {said(request)[-1]}")

    gate = Gate()
    async with opened(FunctionModel(answer)) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("Go")
        await gate.reached.wait()
        gate.open()
        for _ in range(steps):
            await anyio.lowlevel.checkpoint()
        assert (await ask(chat, "Late")).summary == "Heard Late"
        await chat.idle()
    assert requests == [["Go"], ["Go", "Late"]]


async def test_a_full_queue_refuses_before_it_stores(opened):
    model = Script([gate := Gate()], "Done.")
    async with opened(model, limits=Limits(steering_queue=2)) as runtime:
        chat = await runtime.conversation("c")
        for text in ("Go", "One", "Two"):
            await chat.send(text)
            await gate.reached.wait()
        with pytest.raises(Overloaded):
            await chat.send("Three")
        gate.open()
        await chat.idle()
        assert [m.text for m in await chat.messages()] == ["Go", "One", "Two", "Done."]


async def test_a_stop_in_a_tool_pairs_every_call_and_keeps_the_steering(opened):
    model = Script([call("wait"), call("echo", n=1)], "Done.")
    async with opened(model, waiting_tool(gate := Gate()), echo) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        await chat.send("Waiting")
        log = await run.stop()
        assert (log.status, log.stop_reason, log.delivered) == ("completed", "stopped", False)
        await chat.idle()
        assert len(model.requests) == 1
        assert (await ask(chat, "Again")).delivered
    assert_paired(model.requests[1])
    interrupted, skipped = results(model.requests[1])
    assert "may have partly run" in interrupted.content and interrupted.is_error
    assert "did not run" in skipped.content
    assert said(model.requests[1]) == ["Go", "Waiting", "Again"]


async def test_a_stop_in_a_model_call_keeps_nothing_of_it(opened):
    model = Script(["half", call("echo", n=1), gate := Gate()], "Done.")
    async with opened(model, echo) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        await chat.stop()
        assert [event.type for event in await run.transcript()] == ["debug", "done"]
        await ask(chat, "Again")
    assert [item.text for item in model.requests[1].messages] == ["Go", "Again"]


async def test_a_message_sent_while_a_run_stops_starts_the_next(opened):
    model = Script([gate := Gate()], "Done.")
    async with opened(model) as runtime, anyio.create_task_group() as tasks:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        tasks.start_soon(run.stop)
        for _ in range(3):
            await anyio.lowlevel.checkpoint()
        assert (await ask(chat, "Next")).delivered


async def test_steering_that_a_failed_run_never_heard_starts_the_next(opened):
    model = Script([gate := Gate(), ModelError("No.", "refused")], "Done.")
    async with opened(model) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("Go")
        await gate.reached.wait()
        await chat.send("Waiting")
        gate.open()
        await chat.idle()
        assert [log.status for log in await chat.runs()] == ["error", "completed"]
    assert said(model.requests[1]) == ["Go", "Waiting"]


async def test_a_key_makes_sending_safe_to_repeat(opened):
    async with opened(Script()) as runtime:
        chat, runs = await runtime.conversation("c"), []

        async def send():
            runs.append((await chat.send("Go", key="k")).id)

        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(send)
        await chat.idle()
    async with opened(Script()) as runtime:
        chat = await runtime.conversation("c")
        await send()
        with pytest.raises(InvalidInput, match="another message"):
            await chat.send("Else", key="k")
        assert [log.id for log in await chat.runs()] * 4 == runs


@pytest.mark.parametrize("message", ["Queued", "Drain"])
async def test_a_crash_of_the_queue_loses_no_message_and_leaves_the_run_alone(opened, message):
    model = Script(call("wait"), "Done.")
    async with opened(model, waiting_tool(gate := Gate())) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        opened.machine.crash("steering:coder", message)
        await chat.send("One")
        gate.open()
        assert (await run.wait()).id == run.id
    assert said(model.requests[1]) == ["Go", "One"]
    assert isinstance(model.requests[1].messages[-2], ToolResult)
