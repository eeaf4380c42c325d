import anyio
import pytest

from callboard import AgentRunCompleted, InvalidInput, MessageReceived, NotFound
from tests.support import Gate, Script, ask, virtual_time

pytestmark = pytest.mark.anyio


async def test_a_subscriber_starts_now_and_goes_on_from_its_cursor_after_a_restart(opened):
    seen, everything = [], []
    async with opened(Script()) as runtime:
        await ask(chat := await runtime.conversation("c"))
        await runtime.subscribe("mail", seen.append, events=[MessageReceived])
        await ask(chat)
        await runtime.idle()
    async with opened(Script()) as runtime:
        await ask(await runtime.conversation("c"))
        await runtime.subscribe("mail", seen.append, events=["MessageReceived"])
        await runtime.subscribe("all", everything.append, from_start=True)
        await runtime.idle()
    assert [event.message_seq for event in seen] == [4, 6]
    assert [event.seq for event in everything] == [1, 2, 3, 4, 5, 6]


async def test_an_event_that_was_being_handled_at_a_close_comes_again(opened):
    gate, seen = Gate(), []
    async with opened(Script()) as runtime:
        await runtime.subscribe("slow", lambda _: gate())
        await ask(await runtime.conversation("c"))
        await gate.reached.wait()
    async with opened(Script()) as runtime:
        await runtime.subscribe("slow", seen.append)
        await runtime.idle()
    assert [event.seq for event in seen] == [1, 2]


@virtual_time
async def test_an_event_that_keeps_failing_is_parked_and_can_be_retried(opened):
    broken, seen, others = {1}, [], []

    async def handle(event):
        if event.seq in broken:
            raise OSError("The webhook is down.")
        seen.append(event.seq)

    async with opened(Script()) as runtime:
        await runtime.subscribe("hook", handle, events=[AgentRunCompleted], attempts=3)
        await runtime.subscribe("other", lambda _: others.append(anyio.current_time()))
        for _ in range(2):
            await ask(await runtime.conversation("c"))
        await runtime.idle()
        [letter] = await runtime.dead_letters(subscriber="hook")
        assert (letter.event.seq, letter.attempts, seen) == (1, 3, [3])
        assert letter.error == "OSError: The webhook is down."
        assert max(others) < 0.1
        with pytest.raises(NotFound):
            await runtime.workspace("other").retry_dead_letter(letter.id)
        assert (await runtime.retry_dead_letter(letter.id)).attempts == 4
        broken.clear()
        assert await runtime.retry_dead_letter(letter.id) is None
        assert (seen, await runtime.dead_letters()) == ([3, 1], [])


async def test_a_name_is_taken_until_it_is_unsubscribed(opened):
    seen = []
    async with opened(Script()) as runtime:
        await runtime.subscribe("a", seen.append)
        with pytest.raises(InvalidInput, match="already"):
            await runtime.subscribe("a", print)
        await runtime.unsubscribe("a")
        await ask(chat := await runtime.conversation("c"))
        await runtime.subscribe("a", seen.append)
        await ask(chat)
        await runtime.idle()
    assert [event.seq for event in seen] == [3, 4]
