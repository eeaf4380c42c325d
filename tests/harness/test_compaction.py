import pytest

from callboard import Limits, ModelError, Text, Usage, tool
from callboard.domain.thread import size_chars
from callboard.testing import FunctionModel
from tests.support import Script, ask, assert_paired, call, codes_of, results, said

pytestmark = pytest.mark.anyio


@tool(read_only=True)
async def page(n: int) -> str:
    return f"Page {n}. " + "x" * 2_000


def reader(limit_chars, pages=30):
    """Reads page after page, and refuses a request that is over its limit."""

    async def answer(request):
        chars = len(request.system) + sum(map(size_chars, request.messages))
        if chars > limit_chars:
            model.refused += 1
            raise ModelError("Too long.", "tooLong")
        model.requests.append(request)
        assert_paired(request)
        if request.purpose == "summary":
            yield Text("NOTES")
        elif request.turn < pages:
            yield call("page", n=request.turn)
            yield call("page", n=-request.turn)
        else:
            yield Text("Read.")
        yield Usage(chars // 4, 5, cost_cents=1)

    model = FunctionModel(answer)
    model.requests, model.refused = [], 0
    return model


@pytest.mark.parametrize("window", [None, 10_000])
async def test_a_long_history_is_compacted_and_the_transcript_stays_whole(opened, window):
    async with opened(model := reader(40_000), page, context_window=window) as runtime:
        run = await (await runtime.conversation("c")).send("Read it all")
        log, transcript = await run.wait(), await run.transcript()
    assert (log.delivered, log.turns, log.cost_cents) == (True, 31, len(model.requests))
    assert bool(model.refused) == (window is None)
    assert sum(event.type == "toolResult" for event in transcript) == 60
    assert [event.text for event in transcript if event.type == "text"] == ["Read."]
    assert said(model.requests[-1])[0].endswith("NOTES") and results(model.requests[-1])
    assert "Read it all" in said(next(r for r in model.requests if r.purpose == "summary"))[0]


async def test_a_later_run_reads_the_compacted_history_as_it_was(opened):
    async with opened(model := reader(40_000), page) as runtime:
        await ask(await runtime.conversation("c"))
    async with opened(later := Script()) as runtime:
        await ask(await runtime.conversation("c"))
    assert later.requests[0].messages[:-2] == model.requests[-1].messages[:]


@pytest.mark.parametrize("window", [None, 1_000])
async def test_a_system_prompt_larger_than_the_window_fails_clearly(opened, window):
    model = reader(10_000)
    async with opened(model, system_prompt="x" * 20_000, context_window=window) as runtime:
        log = await ask(await runtime.conversation("c"))
    assert (log.status, log.attempt) == ("error", 0) and "system prompt alone" in log.summary
    assert model.refused + len(model.requests) <= 5


async def test_one_message_larger_than_the_window_is_summarised_in_pieces(opened):
    async with opened(reader(10_000, pages=0)) as runtime:
        assert (await ask(await runtime.conversation("c"), "word " * 20_000)).delivered


async def test_the_compact_command_is_no_message(opened):
    async with opened(model := Script("One.", "NOTES", "Two.")) as runtime:
        chat = await runtime.conversation("c")
        assert (await ask(chat, "/compact")).turns == 0
        await ask(chat, "First " * 50)
        run = await chat.send("/compact")
        assert "compacted" in await codes_of(run)
        await ask(chat, "Second")
        assert len(await chat.messages()) == 4
    assert said(model.requests[-1])[0].endswith("NOTES") and said(model.requests[-1])[1:] == [
        "Second"
    ]


async def test_the_fallback_model_takes_over_when_the_first_is_down(opened):
    first, second = Script(ModelError("Down.")), Script("Here.", name="spare")
    async with opened(first, fallback_model=second, limits=Limits(retry_backoff_s=0)) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        assert await codes_of(run) == ["start", "retry", "retry", "fallback"]
        log = await run.wait()
    assert (log.summary, log.model, log.attempt) == ("Here.", "spare", 0)
