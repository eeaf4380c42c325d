import anyio
import pytest

from callboard import Context, Debug, Limits, ModelError, Text, Thinking, Usage, tool
from tests.support import Gate, Script, ask, call, echo, events_of, until, virtual_time

pytestmark = pytest.mark.anyio


async def test_a_run_is_one_numbered_sequence_that_ends_in_done(opened):
    model = Script([Thinking("Hm"), "Let me ", "see.", call("echo", "c1", n=7)], "Seven.")
    async with opened(model, echo) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        events = await events_of(run)
        assert await events_of(run) == events  # Now they come from the disk.
    assert [event.type for event in events] == [
        *("debug", "thinking", "text", "text", "usage", "toolCall", "toolResult"),
        *("text", "usage", "done"),
    ]
    assert [(event.seq, event.run_id) for event in events] == [(n, run.id) for n in range(1, 11)]
    assert (events[6].id, events[6].content) == ("c1", "7")
    log = events[-1].log
    assert (log.status, log.liveness, log.delivered) == ("completed", "completed", True)
    assert (log.summary, log.turns, log.model) == ("Seven.", 2, "scripted")


async def test_a_subscriber_resumes_after_any_seq_and_always_gets_done(opened):
    async with opened(Script(["a", "b", "c", call("echo", n=1)], ["d", "e"]), echo) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        events = await events_of(run)
        for after in range(len(events) + 3):
            assert [e async for e in run.events(after)] == (events[after:] or events[-1:])


async def test_a_delta_reaches_a_subscriber_before_its_turn_ends(opened):
    gate = Gate()
    async with opened(Script([gate, "early", never := Gate()])) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await gate.reached.wait()
        assert (await run.log()).liveness == "alive"
        gate.open()
        assert (await until(run, "text")).text == "early"
        assert (await run.log()).liveness == "productive"
        assert never.reached.is_set()


@virtual_time
async def test_deltas_reach_the_disk_within_50_ms(opened):
    async with opened(Script(["early", gate := Gate()])) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await gate.reached.wait()
        await anyio.sleep(0.05)
        assert runtime._stage.store.streams[run.id].tail == []
        assert (await run.transcript())[-1].text == "early"


async def test_a_stalled_subscriber_neither_slows_the_run_nor_holds_its_events(opened):
    held = []

    async def measure():
        held.append(len(next(iter(runtime._stage.store.streams.values())).tail))

    async with opened(Script(["x", measure] * 5_000)) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        feed = run.events()
        first = await anext(feed)
        await run.wait()
        seqs = [first.seq] + [event.seq async for event in feed]
    assert seqs == list(range(1, 5_004))
    assert max(held) < 1_100


async def test_text_from_a_failed_attempt_is_discarded(opened):
    model = Script(["wrong", Usage(5, 1, cost_cents=2), ModelError("Cut.")], ["ri", "ght"])
    async with opened(model, limits=Limits(retry_backoff_s=0)) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        events = await events_of(run)
        discard = next(e for e in events if isinstance(e, Debug) and e.code == "discard")
        assert events[discard.discard_from - 1].text == "wrong"
        assert [e.text for e in await run.transcript() if isinstance(e, Text)] == ["right"]
        assert [message.text for message in await chat.messages()] == ["Go", "right"]
    assert events[-1].log.cost_cents == 2  # The failed attempt was paid for all the same.


async def test_a_conversation_is_followed_across_its_runs_and_messages(opened):
    async def told(feed):
        seen = []
        async for item in feed:
            if item.type in ("message", "text", "done"):
                seen.append((item.type, getattr(item, "text", None)))
            if len(seen) == 8:
                break
        return seen

    async with opened(Script("one", "two")) as runtime:
        chat = await runtime.conversation("c")
        feed = chat.events()
        await ask(chat, "first")
        await ask(chat, "second")
        assert (
            await told(feed)
            == await told(chat.events(replay=True))
            == [
                *[("message", "first"), ("text", "one"), ("done", None), ("message", "one")],
                *[("message", "second"), ("text", "two"), ("done", None), ("message", "two")],
            ]
        )
        later = chat.events()
        await chat.send("third")
        assert (await anext(later)).text == "third"


async def test_a_tool_in_a_thread_can_report_progress(opened):
    @tool
    def slow(context: Context) -> str:
        context.report("half")
        return "whole"

    model = Script(call("slow", "c1"), "Done.")
    async with opened(model, slow) as runtime:
        events = await events_of(await (await runtime.conversation("c")).send("Go"))
    told = [(e.id, e.content, e.partial) for e in events if e.type == "toolResult"]
    assert told == [("c1", "half", True), ("c1", "whole", False)]
    assert "half" not in repr(model.requests[-1].messages)


async def test_the_reply_is_published_after_its_run(opened):
    async with opened(Script("Hello.")) as runtime:
        chat = await runtime.conversation("c")
        feed = runtime.published()
        run = await chat.send("Go")
        completed, received = await anext(feed), await anext(feed)
        assert (await chat.messages())[received.message_seq - 1].text == "Hello."
    assert (completed.run_id, completed.final, completed.delivered) == (run.id, True, True)
    assert (completed.seq, received.seq, received.run_id) == (1, 2, run.id)


async def test_a_feed_goes_on_after_a_wait_for_it_is_cancelled(opened):
    async with opened(Script([gate := Gate(), "late"])) as runtime:
        feed = (await (await runtime.conversation("c")).send("Go")).events()
        assert (await anext(feed)).code == "start"
        with anyio.move_on_after(0):
            await anext(feed)
        gate.open()
        assert [event.type async for event in feed] == ["text", "usage", "done"]
