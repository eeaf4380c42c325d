from contextlib import suppress

import anyio
import pytest

from callboard import (
    Context,
    Limits,
    ModelError,
    RuntimeClosed,
    StoreError,
    Text,
    Unconfirmed,
    tool,
)
from callboard.testing import FunctionModel
from tests.support import (
    Gate,
    Script,
    ask,
    assert_paired,
    call,
    echo,
    events_of,
    results,
    run_until_killed,
    said,
    virtual_time,
    waiting_tool,
)

pytestmark = pytest.mark.anyio


async def test_after_sigkill_an_effect_is_not_repeated_and_the_rest_of_the_turn_runs(opened):
    run_until_killed(
        opened.data,
        """
        @tool
        async def pay() -> str:
            open(DATA + "/paid", "a").write("x")
            await die()

        async def main():
            model = Script([Usage(cost_cents=3), call("echo", n=1), call("pay"), call("echo", n=2)])
            agent = Agent(name="coder", model=model, tools=[pay, echo])
            async with Runtime.open(DATA, agents=[agent]) as runtime:
                await ask(await runtime.conversation("c"))
        """,
    )

    @tool
    async def pay() -> str:
        raise AssertionError("It ran twice.")

    model = Script()
    async with opened(model, pay, echo) as runtime:
        chat = await runtime.conversation("c")
        await chat.idle()
        dead, successor = await chat.runs()
        assert (await (await runtime.run(dead.id)).wait()) == successor
        assert (await runtime.budget("coder")).spent_cents == 3
    assert (opened.data / "paid").read_text() == "x"
    assert (dead.status, dead.liveness, dead.error_family) == ("error", "dead", "processLost")
    assert (dead.turns, dead.cost_cents, dead.successor_run_id) == (1, 3, successor.id)
    assert (successor.wake_reason, successor.attempt) == ("recovery", 1)
    assert (successor.parent_run_id, successor.delivered) == (dead.id, True)
    assert "1 turn" in successor.continuation_summary
    (request,) = model.requests
    first, unknown, second = (result.content for result in results(request))
    assert (first, second) == ("1", "2")
    assert "outcome is unknown" in unknown


async def test_after_sigkill_a_read_only_call_reruns_with_the_same_id(opened):
    run_until_killed(
        opened.data,
        """
        @tool(read_only=True)
        async def look(context: Context) -> str:
            open(DATA + "/id", "w").write(context.call_id)
            await chat.send("Acknowledged")
            await die()

        async def main():
            global chat
            agent = Agent(name="coder", model=Script(call("look")), tools=[look])
            async with Runtime.open(DATA, agents=[agent]) as runtime:
                await ask(chat := await runtime.conversation("c"), metadata={"user": 7})
        """,
    )

    @tool(read_only=True)
    async def look(context: Context) -> str:
        return f"{context.call_id} {context.metadata['user']}"

    async with opened(model := Script(), look) as runtime:
        assert await runtime.idle() == []
    assert results(model.requests[0])[0].content == (opened.data / "id").read_text() + " 7"
    assert said(model.requests[0]) == ["Go", "Acknowledged"]


async def test_a_subscriber_past_what_a_crash_kept_is_told_what_to_drop(opened):
    run_until_killed(
        opened.data,
        """
        async def main():
            async def flushed():
                while any(stream.tail for stream in runtime._stage.store.streams.values()):
                    await anyio.sleep(0.01)

            model = Script(["stored", flushed, "lost", "lost", "lost", die])
            async with Runtime.open(DATA, agents=[Agent(name="coder", model=model)]) as runtime:
                await ask(await runtime.conversation("c"))
        """,
    )
    async with opened(Script()) as runtime:
        run = await runtime.run((await runtime.runs())[-1].id)
        for after in (2, 3, 4, 5, 99):
            events = [event async for event in run.events(after)]
            assert [event.type for event in events] == ["debug", "error", "done"]
            assert (events[0].code, events[0].discard_from) == ("discard", 2)
            assert events[0].seq > after
        assert not any(isinstance(event, Text) for event in await run.transcript())


async def test_a_run_whose_agent_is_not_declared_waits_for_an_open_that_declares_it(opened):
    async with opened(Script([gate := Gate()])) as runtime:
        await (await runtime.conversation("c")).send("Go")
        await gate.reached.wait()
    async with opened() as runtime:
        ((log, why),) = await runtime.idle()
        assert log.status == "pending" and "no agent 'coder'" in why
    async with opened(Script()) as runtime:
        assert (await (await runtime.run(log.id)).wait()).delivered


async def test_without_recover_only_the_conversations_that_are_used_go_on(opened):
    async with opened(Script([Gate()])) as runtime:
        for name in "ab":
            await (await runtime.conversation(name)).send("Go")
    async with opened(model := Script(), recover=False) as runtime:
        await (await runtime.conversation("a")).idle()
        assert [request.conversation for request in model.requests] == ["a"]
        await runtime.idle()
        assert [request.conversation for request in model.requests] == ["a", "b"]


@pytest.mark.parametrize("actor", ["conversation", "conversations", "writer"])
async def test_a_crash_anywhere_above_a_run_recovers_it(opened, actor):
    model = Script(call("wait"), "Done.")
    async with opened(model, waiting_tool(gate := Gate())) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        trap = {"conversation": (chat.id, "Send"), "conversations": (actor, "Deliver")}
        opened.machine.crash(*trap.get(actor, (actor, "Flush")))
        for _ in range(5):
            with suppress(StoreError):
                await chat.send("More", key="k")
        assert (await events_of(run))[-1].log.error_family == "processLost"
        assert (await run.wait()).delivered
        await chat.idle()
        opened.machine.crashes.clear()
    assert_paired(model.requests[-1])
    assert "outcome is unknown" in results(model.requests[-1])[0].content
    assert said(model.requests[-1]) == ["Go", "More"]


async def test_one_conversations_crashes_never_touch_another(opened):
    async with opened(Script([gate := Gate(), "Done."])) as runtime:
        bystander = await (await runtime.conversation("a")).send("Go")
        chat = await runtime.conversation("b")
        for _ in range(4):
            opened.machine.crash(chat.id, "Send")
            with pytest.raises(Unconfirmed):
                await chat.send("Go")
        gate.open()
        assert (await bystander.wait()).attempt == 0


async def test_a_run_that_crashes_as_it_is_stopped_stays_stopped(opened):
    async with opened(Script([gate := Gate()])) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        opened.machine.crash("/run", "Stop")
        assert (await run.stop()).stop_reason == "stopped"
        assert len(await chat.runs()) == 1


@virtual_time
async def test_an_outage_is_retried_then_recovered_with_back_off_until_the_chain_ends(opened):
    model = Script(ModelError("Down.", code="503"))
    async with opened(model, limits=Limits(model_retries=2)) as runtime:
        chat = await runtime.conversation("c")
        last = await ask(chat)
        first, second, third = await chat.runs()
        finals = [event.final async for event in take(runtime.published(), 3)]
    assert (last, len(model.requests), finals) == (third, 9, [False, False, True])
    assert (last.error_family, last.attempt, last.summary) == ("transientUpstream", 2, "Down.")
    assert (second.started_at - first.ended_at).total_seconds() == 0
    assert (third.started_at - second.ended_at).total_seconds() > 1


async def take(feed, count):
    for _ in range(count):
        yield await anext(feed)


@virtual_time
async def test_a_chain_that_makes_progress_goes_on_past_three_deaths(opened):
    turns = [each for n in range(6) for each in (call("echo", n=n), ModelError("Down."))]
    async with opened(Script(*turns, "Done."), echo, limits=Limits(model_retries=0)) as runtime:
        log = await ask(await runtime.conversation("c"))
    assert (log.attempt, log.delivered) == (6, True)


@virtual_time
async def test_a_recovery_that_is_backing_off_can_be_stopped(opened):
    limits = Limits(model_retries=0, recovery_backoff_s=30)
    async with opened(Script(ModelError("Down.")), limits=limits) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await anyio.sleep(1)
        log = await run.stop()
    assert (log.attempt, log.stop_reason) == (2, "stopped")


async def test_a_bug_in_a_model_fails_the_run_and_is_not_recovered(opened):
    async def wrong(request):
        yield "a plain string"

    async with opened(FunctionModel(wrong)) as runtime:
        log = await ask(await runtime.conversation("c"))
    assert (log.status, log.liveness, log.error_family) == ("error", "failed", "unknown")
    assert "a model yields Text" in log.summary and log.attempt == 0


@virtual_time
async def test_closing_lets_a_tool_finish_and_costs_no_attempt(opened):
    async def slow():
        await anyio.sleep(29)

    model = Script([call("wait"), call("echo", n=2)], "Done.")
    tools = waiting_tool(slow), echo
    async with opened(model, *tools) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await anyio.sleep(1)
    assert len(model.requests) == 1
    with pytest.raises(RuntimeClosed):
        await run.wait()
    async with opened(model, *tools) as runtime:
        await runtime.idle()
        ended, successor = await (await runtime.conversation("c")).runs()
    assert (ended.status, ended.stop_reason, ended.delivered) == ("completed", "shutdown", False)
    assert (successor.attempt, successor.delivered) == (0, True)
    assert [result.content for result in results(model.requests[1])] == ["waited", "2"]


@virtual_time
async def test_closing_gives_up_on_a_tool_after_the_grace_time(opened):
    model = Script(call("wait"), "Done.")
    async with opened(model, waiting_tool(gate := Gate())) as runtime:
        await (await runtime.conversation("c")).send("Go")
        await gate.reached.wait()
        began = anyio.current_time()
    assert anyio.current_time() - began == pytest.approx(30, abs=0.1)
    async with opened(model) as runtime:
        await runtime.idle()
    assert "outcome is unknown" in results(model.requests[1])[0].content


@virtual_time
async def test_an_idle_conversation_is_put_away_and_comes_back_whole(opened):
    async with opened(model := Script()) as runtime:
        chat = await runtime.conversation("c")
        await ask(chat, "One")
        await anyio.sleep(10)
        assert (await runtime.tree()).children[-1].children == []
        await ask(chat, "Two")
    assert [item.text for item in model.requests[1].messages] == ["One", "Done.", "Two"]


async def test_a_run_does_not_crash_on_asking_a_conversation_that_has_just_been_stopped(opened):
    @tool(effects=["prPublish"])
    async def publish() -> None: ...

    async def before_tool(call, context):
        await gate()

    gate, model = Gate(), Script(call("publish"), "Done.")
    async with opened(model, publish, before_tool=before_tool, approver=bool) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        opened.machine.crash("conversations", "Deliver")
        gate.open()  # The run is already woken when the crash stops its conversation.
        await chat.idle()
        assert (await run.wait()).attempt == 1
