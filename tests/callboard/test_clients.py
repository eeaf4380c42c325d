"""One suite for every way to hold a runtime: async or blocking, local or remote."""

import inspect
from contextlib import asynccontextmanager
from contextvars import Context
from datetime import UTC, datetime
from functools import partial

import anyio
import pytest

import callboard
from callboard import (
    Agent,
    Attachment,
    Busy,
    Chat,
    InvalidInput,
    NotFound,
    Overloaded,
    Rule,
    Run,
    Runtime,
    RuntimeClosed,
    Workspace,
    blocking,
)
from callboard.remote.operations import LOCAL_ONLY, OPERATIONS
from callboard.remote.tokens import Tokens
from tests.callboard.server.support import MODEL, OPTIONS, Served
from tests.cluster.support import one_worker
from tests.support import echo, events_of, git_repo, until

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize(
        ("client", "anyio_backend"),
        [
            ("async", "trio"),
            ("blocking", "trio"),
            ("remote", "trio"),
            ("remote", "asyncio"),
            ("remote blocking", "trio"),
            ("nats", "trio"),
            ("nats", "asyncio"),
        ],
    ),
]


class Awaited:
    """A blocking handle, called from threads so that the same tests can drive it."""

    def __init__(self, handle):
        self._handle = handle

    def __getattr__(self, name):
        value = getattr(self._handle, name)
        if not isinstance(value, blocking.Method):
            assert not callable(value), f"{name} has no blocking twin"
            return value
        if not inspect.iscoroutinefunction(getattr(self._handle._handle, name)):
            return lambda *args, **kwargs: Awaited(value(*args, **kwargs))

        async def call(*args, **kwargs):
            result = await anyio.to_thread.run_sync(partial(value, *args, **kwargs))
            return Awaited(result) if isinstance(result, blocking.Run | blocking.Chat) else result

        return call

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (item := await anyio.to_thread.run_sync(next, self._handle, None)) is None:
            raise StopAsyncIteration
        return item


@asynccontextmanager
async def opening(client, data):
    if client == "async":
        async with Runtime.open(data, **OPTIONS) as runtime:
            yield runtime
    elif client == "blocking":
        with Context().run(blocking.Runtime.open, data, **OPTIONS) as runtime:
            yield Awaited(runtime)
    elif client == "nats":
        with one_worker(data, OPTIONS) as url:
            async with callboard.connect(url) as runtime:
                yield runtime
    else:
        with Served(data) as served:
            if client == "remote":
                async with callboard.connect(served.url, token=served.token) as runtime:
                    yield runtime
            else:
                with Context().run(blocking.connect, served.url, token=served.token) as runtime:
                    yield Awaited(runtime)


@pytest.fixture
async def runtime(client, tmp_path):
    async with opening(client, tmp_path / "data") as runtime:
        yield runtime


async def test_every_public_method_is_there(runtime):
    chat = await runtime.conversation("a")
    handles = {Runtime: runtime, Workspace: runtime, Chat: chat, Run: await chat.send("Hi")}
    covered = {Runtime.workspace, *LOCAL_ONLY, *(each.method for each in OPERATIONS.values())}
    for kind in (*handles, Tokens):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_"):
                assert method in covered, f"{name} has no row in callboard/remote/operations.py"
                assert kind is Tokens or callable(getattr(handles[kind], name))


async def test_a_run_streams_its_events_and_ends_in_its_log(runtime):
    chat = await runtime.conversation("bug/17 é?&=", agent="coder")
    run = await chat.send("Please echo")
    events, log = await events_of(run), await run.wait()
    assert (chat.name, chat.agent, chat.workspace) == ("bug/17 é?&=", "coder", "default")
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert events[-1].log == log == await run.log() == (await run.tree()).log
    assert (log.delivered, log.summary, log.id) == (True, "7", run.id)
    assert [event async for event in run.events(after=2)] == events[2:]
    assert await run.transcript() == events
    assert await chat.runs() == await runtime.runs(agent="coder") == [log]
    assert await (await runtime.run(run.id)).log() == log
    assert await runtime.conversations() == [await chat.info()]
    assert (await anext(chat.events(replay=True))).text == "Please echo"


async def test_a_message_keeps_all_that_it_was_sent_with(runtime):
    chat, image = await runtime.conversation("a"), Attachment(b"\x89PNG\xff", "image/png", "a.png")
    extras = {"author": "Ada", "metadata": {"n": [1, 2.5]}, "attachments": [image], "owner": True}
    await (await chat.send("lone \ud800", **extras)).wait()
    sent, reply = await chat.messages()
    assert (sent.text, sent.author, sent.owner) == ("lone \ufffd", "Ada", True)
    assert (sent.metadata, sent.attachments) == ({"n": [1, 2.5]}, (image,))
    assert await chat.messages(limit=1) == [reply]


async def test_a_key_makes_sending_safe_to_repeat(runtime):
    chat = await runtime.conversation("a")
    assert (await chat.send("Hi", key="k")).id == (await chat.send("Hi", key="k")).id
    with pytest.raises(InvalidInput, match="another message"):
        await chat.send("Bye", key="k")


async def test_a_conversations_feed_starts_where_it_was_made(runtime):
    chat = await runtime.conversation("a")
    await (await chat.send("old")).wait()
    cursor, feed = await chat.cursor(), chat.events()
    await (await chat.send("new")).wait()
    assert (await anext(feed)).text == (await anext(chat.events(after=cursor))).text == "new"


async def test_a_command_is_answered_without_a_run(runtime):
    chat = await runtime.conversation("a")
    answer = await chat.send("/todo add milk")
    assert (answer.id, (await answer.wait()).summary) == ("", "1. [ ] milk")
    assert [event.type for event in await events_of(answer)] == ["text", "done"]


async def test_a_live_run_is_steered_refuses_overload_and_stops(runtime):
    chat = await runtime.conversation("a")
    run = await chat.send("hang")
    await until(run, "text")
    assert {(await chat.send("more")).id for _ in range(3)} == {run.id}
    with pytest.raises(Overloaded):
        await chat.send("too much")
    with pytest.raises(Busy):
        await run.retry()
    await run.pause()
    await run.resume()
    assert (await run.stop()).stop_reason == "stopped"
    again = await run.retry()
    await chat.stop()
    await chat.idle()
    assert (await again.log()).parent_run_id == run.id


async def test_an_approval_is_answered_later(runtime):
    chat = await runtime.conversation("a")
    run = await chat.send("wipe")
    await until(run, "approval")
    (approval,) = await runtime.approvals()
    await runtime.approve(approval.id, "always")
    assert (await run.wait()).summary == "wiped"
    assert (await chat.explain(effects=["fileDelete"])).decision == "allow"
    await chat.set_rules([])
    await runtime.set_rules([Rule("deny", effect="fileDelete")])
    assert (await chat.explain("rm x")).decision == "deny"


async def test_a_takeover_holds_work_back(runtime):
    chat = await runtime.conversation("a")
    await chat.take_over("Ada")
    run = await chat.send("Hi")
    ((log, why),) = await chat.held()
    assert (log.id, why) == (run.id, "A person has taken over.")
    assert await runtime.idle() == [(log, why)]
    await chat.hand_back("Yours")
    assert (await run.wait()).delivered


async def test_agents_are_stored_in_their_workspace(runtime):
    team = runtime.workspace("team")
    await team.put_agent(Agent(name="new", model=MODEL, tools=[echo], persona="Terse."))
    chat = await team.conversation("a")
    assert (await (await chat.send("echo")).wait()).summary == "7"
    assert any("Terse." in section.text for section in await chat.prompt("Hi"))
    assert (await team.agents(), await runtime.conversations()) == (["new"], [])
    assert (await anext(runtime.published())).workspace == "team"
    assert (await runtime.workspaces(), (await team.budget("new")).status) == (["team"], "active")
    await team.remove_agent("new")
    await team.delete()
    assert await team.agents() == await team.conversations() == []


async def test_tickets_pipelines_and_follow_ups_are_worked(runtime):
    ticket = await runtime.create_ticket("Tidy", assignee="coder", metadata={"n": 1})
    assert [await runtime.wait_for_ticket(ticket.id)] == await runtime.tickets(status="completed")
    started = await runtime.start_pipeline("relay", {"n": 1})
    assert (await runtime.wait_for_pipeline_run(started.id)).delivered
    await runtime.conversation("a")
    at = datetime(2100, 1, 1, tzinfo=UTC)
    later = await runtime.schedule_follow_up("a", "Well?", at=at)
    assert (later.due_at, await runtime.follow_ups()) == (at, [later])
    assert (await runtime.cancel_follow_up(later.id)).status == "cancelled"
    assert [each.agent for each in await runtime.presence()] == ["coder"]


async def test_repos_and_modes_are_kept(runtime, tmp_path):
    repo = git_repo(tmp_path / "repo", {"a": "a"})
    chat = await runtime.conversation("a", repos=[repo], mode="review")
    await chat.set_mode("plan")
    info = await chat.info()
    assert (info.repos[0].path, info.mode, await chat.goal()) == (str(repo), "plan", None)
    assert "worktrees" in await runtime.describe()
    assert (await runtime.tree()).children


async def test_a_handle_on_a_deleted_conversation_never_reaches_its_namesake(runtime):
    chat = await runtime.conversation("a")
    await chat.delete()
    await runtime.conversation("a")
    with pytest.raises(NotFound):
        await chat.send("Hi")


async def test_wrong_calls_raise_the_same_errors(runtime):
    chat = await runtime.conversation("a")
    for error, call in [
        (NotFound, partial(runtime.run, "nope")),
        (NotFound, partial(runtime.conversation, "b", agent="nobody")),
        (NotFound, partial(runtime.approve, "nope")),
        (NotFound, partial(chat.control_goal, "pause")),
        (InvalidInput, partial(runtime.conversation, "\ud800")),
        (InvalidInput, partial(runtime.conversations, limit=0)),
        (InvalidInput, partial(runtime.put_agent, Agent(name="x", model=MODEL, output=int))),
        (InvalidInput, partial(chat.send, " ")),
        (InvalidInput, partial(chat.send, "Hi", metadata={"x": float("nan")})),
        (InvalidInput, partial(chat.send, "Hi", max_cost_cents=float("nan"))),
        (InvalidInput, partial(chat.set_mode, "party")),
        (InvalidInput, lambda: anext(chat.events(after="nonsense"))),
        (TypeError, partial(chat.send, "Hi", colour="red")),
    ]:
        with pytest.raises(error):
            await call()


async def test_use_after_closing_is_refused(client, tmp_path):
    async with opening(client, tmp_path / "data") as runtime:
        chat = await runtime.conversation("a")
    with pytest.raises(RuntimeClosed):
        await chat.send("Hi")
