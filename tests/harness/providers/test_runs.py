"""Whole runs through the public API, with real providers and the mock behind them."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest

from callboard import Agent, Attachment, Limits, Runtime, Text, Thinking, ToolCall, Usage, tool
from callboard.domain.events import Debug
from callboard.testing.provider import (
    Cut,
    Garbage,
    HttpError,
    MockProvider,
    RateLimit,
    RawBody,
    RejectAttachment,
    Silence,
    StopEarly,
)

pytestmark = pytest.mark.anyio

PNG = Attachment(b"\x89PNG one", "image/png")
THOUGHT = Thinking("I had better think about this first.")
CALLING = [THOUGHT, Text("Noting it down now."), ToolCall("call_1", "note", {"text": "x" * 200})]


@pytest.fixture
def notes():
    return []


@pytest.fixture
def talk(tmp_path, notes):
    @tool
    async def note(text: str) -> str:
        """Write a note."""
        notes.append(text)
        return "noted"

    @asynccontextmanager
    async def start(model, script, *, env=(), idle_s=30, **options):
        agent = Agent(name="clerk", model=model, tools=[note])
        limits = Limits(retry_backoff_s=0.001, model_idle_timeout_s=idle_s)
        with MockProvider(script, **options) as mock:
            env = mock.env | dict(env)
            async with Runtime.open(tmp_path, agents=[agent], limits=limits, env=env) as runtime:
                yield await runtime.conversation("desk", agent="clerk"), mock

    return start


async def answer(chat, text="Go", **options):
    return await (await chat.send(text, **options)).wait()


async def test_a_call_without_an_id_runs(talk, notes):
    calls = [{"function": {"name": "note", "arguments": {"text": text}}} for text in "ab"]
    chunk = {"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]}
    script = [RawBody(f"data: {json.dumps(chunk)}\n\n".encode()), "Done."]
    async with talk("openai:test", script) as (chat, _):
        assert (await answer(chat)).delivered
    assert notes == ["a", "b"]


async def test_broken_streams_are_retried_and_leave_one_answer(talk, notes, prefix):
    script = [Cut(-5), Garbage(), Cut(clean=True), CALLING, HttpError(500), Cut(), "All done here."]
    async with talk(f"{prefix}:test", script, delta_chars=4) as (chat, mock):
        run = await chat.send("Go")
        assert (await run.wait()).delivered
        texts = [event.text for event in await run.transcript() if isinstance(event, Text)]
    assert texts == ["Noting it down now.", "All done here."]
    assert notes == ["x" * 200]
    assert mock.requests[-1].messages[1].parts == tuple(CALLING)


async def test_a_call_cut_by_the_output_limit_fails_the_run_and_is_paid_for(talk, notes, prefix):
    script = [[*CALLING, Usage(5, 7), StopEarly()], "Fine."]
    async with talk(f"{prefix}:test", script) as (chat, _):
        log = await answer(chat)
        assert (log.status, log.output_tokens, notes) == ("error", 7, [])
        assert "output limit" in log.summary
        assert (await answer(chat)).delivered


async def test_thinking_that_a_stop_cut_short_is_not_sent_back(talk, prefix):
    async with talk(f"{prefix}:test", [[*CALLING, Silence(3)], "Fine."]) as (chat, mock):
        run = await chat.send("Go")
        async for event in run.events():
            if isinstance(event, Thinking):
                await run.stop()
        assert (await answer(chat, "Again")).delivered
    assert "I had better" not in json.dumps(mock.requests[-1].body)


async def test_a_silent_stream_is_retried(talk, prefix):
    replies = iter([Silence()])  # A busy machine can make a later reply seem silent too.
    async with talk(f"{prefix}:test", lambda _: next(replies, "Fine."), idle_s=0.2) as (chat, _):
        run = await chat.send("Go")
        notices = [event.message async for event in run.events() if isinstance(event, Debug)]
        assert (await run.wait()).delivered
    assert any("was silent" in notice for notice in notices)


async def test_a_429_is_waited_out(talk):
    async with talk("anthropic:test", [RateLimit(0.3), "Fine."]) as (chat, mock):
        start = anyio.current_time()
        assert (await answer(chat)).delivered
        assert anyio.current_time() - start >= 0.3
    assert len(mock.requests) == 2


async def test_a_401_fails_at_once_and_names_the_source(talk, prefix):
    variable = "ANTHROPIC_API_KEY" if prefix == "anthropic" else "OPENAI_API_KEY"
    async with talk(f"{prefix}:test", ["Fine."], env={variable: "sk-wrong-key"}) as (chat, mock):
        log = await answer(chat)
    assert (log.status, len(mock.requests)) == ("error", 1)
    assert variable in log.summary
    assert variable in log.credential_source
    assert "sk-wrong-key" not in repr(log)


@pytest.mark.parametrize(
    "model, cents",
    [
        ("anthropic:claude-sonnet-4-5", 0.72),
        ("openai:gpt-4.1", 0.73),
        ("openai-responses:gpt-4.1", 0.73),
    ],
)
async def test_cached_tokens_are_priced_once(talk, model, cents):
    async with talk(model, [["Fine.", Usage(1000, 100, 9000)]]) as (chat, _):
        log = await answer(chat)
    assert (log.input_tokens, log.cache_read_tokens) == (1000, 9000)
    assert log.cost_cents == pytest.approx(cents)


async def test_a_rejected_attachment_fails_one_run_only(talk, prefix):
    async with talk(f"{prefix}:test", [RejectAttachment(), "Fine."]) as (chat, _):
        log = await answer(chat, "Look", attachments=[PNG])
        assert log.status == "error"
        assert "Could not process image" in log.summary
        assert (await answer(chat, "Never mind")).delivered


async def test_a_refusal_about_billing_loses_no_message(talk, prefix):
    script = [HttpError(400, "Your credit balance is too low."), "Fine."]
    async with talk(f"{prefix}:test", script) as (chat, mock):
        assert (await answer(chat, "Look", attachments=[PNG])).status == "error"
        assert (await answer(chat, "Paid")).delivered
    assert mock.requests[-1].attachments == [PNG]


async def test_thinking_bound_to_an_earlier_prompt_does_not_fail_later_runs(talk):
    script = [CALLING, [THOUGHT, "Done."]] * 3
    async with talk("anthropic:test", script, bind_reasoning=True) as (chat, _):
        assert [(await answer(chat)).delivered for _ in range(3)] == [True] * 3
