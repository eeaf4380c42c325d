import contextvars
import os
import threading
from dataclasses import dataclass

import anyio
import pydantic
import pytest

import callboard
from callboard import (
    Agent,
    Attachment,
    Context,
    InvalidInput,
    ModelError,
    NotFound,
    Runtime,
    RuntimeClosed,
    StoreError,
    Text,
    ToolCall,
    blocking,
    coding_tools,
    tool,
)
from tests.support import Gate, Script, ask, call, codes_of, echo, git_repo, results, said

pytestmark = pytest.mark.anyio


def test_every_public_name_can_be_imported():
    for package in (callboard, callboard.testing):
        assert all(getattr(package, name) is not None for name in package.__all__)


async def test_an_error_in_the_block_comes_out_as_it_is(opened):
    with pytest.raises(KeyError):
        async with opened(Script()):
            raise KeyError


async def test_a_cancelled_block_still_closes_its_runs_cleanly(opened):
    with anyio.CancelScope() as scope:
        async with opened(Script([gate := Gate()])) as runtime:
            await (await runtime.conversation("c")).send("Go")
            await gate.reached.wait()
            scope.cancel()
            await anyio.sleep_forever()
    async with opened() as runtime:
        assert [log.stop_reason for log in await runtime.runs()] == [None, "shutdown"]


async def test_one_runtime_owns_a_private_data_directory(opened):
    async def second():
        async with opened(wait=True):
            order.append("second")

    order = []
    async with anyio.create_task_group() as tasks, opened():
        assert opened.data.stat().st_mode & 0o777 == 0o700
        with pytest.raises(StoreError, match=f"process {os.getpid()}"):
            async with opened():
                pass
        tasks.start_soon(second)
        await anyio.lowlevel.checkpoint()
        order.append("first")
    assert order == ["first", "second"]


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_use_after_fork_raises(tmp_path):
    with blocking.Runtime.open(tmp_path, agents=[Agent(name="a", model=Script())]) as runtime:
        chat = runtime.conversation("c")
        if (pid := os.fork()) == 0:
            raised = 0
            for use in (lambda: chat.send("Go"), lambda: chat._handle.runs().send(None)):
                try:
                    use()
                except RuntimeClosed as error:
                    raised += "fork" in str(error)
            os._exit(raised)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 2
        assert chat.send("Go").wait().delivered


async def test_workspaces_cannot_reach_each_other(opened):
    twin = Agent(name="coder", workspace="acme", model=Script("Acme."))
    async with opened(Script("Default."), others=[twin]) as runtime:
        acme = runtime.workspace("acme")
        ours, theirs = [await ask(await each.conversation("c")) for each in (runtime, acme)]
        assert (ours.summary, theirs.summary) == ("Default.", "Acme.")
        assert await acme.runs() == [theirs]
        assert len(await acme.conversations()) == 1
        with pytest.raises(NotFound):
            await acme.run(ours.id)
        with pytest.raises(NotFound):
            await runtime.workspace("other").conversation("c", agent="coder")
        await acme.delete()
        assert (await acme.runs(), await runtime.runs()) == ([], [ours])


async def test_listings_are_paged_newest_first(opened):
    async with opened(Script(), others=[Agent(name="other", model=Script())]) as runtime:
        for n in range(25):
            await ask(await runtime.conversation(f"c{n}", agent="other" if n % 5 else "coder"))
        page = await runtime.runs(limit=10)
        page += await runtime.runs(before=page[-1].id)
        assert [log.conversation for log in page] == [f"c{n}" for n in reversed(range(25))]
        assert len(await runtime.runs(agent="coder")) == 5
        (newest,) = await runtime.conversations(limit=1)
        assert (await runtime.conversations(before=newest.id))[0].name == "c23"


async def test_two_callers_that_create_one_conversation_get_the_same(opened):
    async def get():
        ids.add((await runtime.conversation("c")).id)

    ids = set()
    async with opened(Script()) as runtime, anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(get)
        await get()
    assert len(ids) == 1


async def test_a_stored_agent_comes_back_with_the_registered_tools_and_models(opened):
    model = Script(call("echo", n=5), "Done.")
    async with opened(tools=[echo], models=[model]) as runtime:
        await runtime.put_agent(Agent(name="made", model=model, tools=[echo], role="tester"))
        with pytest.raises(InvalidInput, match="Register"):
            await runtime.put_agent(Agent(name="bad", model=Script(name="other")))
    async with opened(models=[model]) as runtime:
        with pytest.raises(InvalidInput, match="needs the tool 'echo'"):
            await runtime.conversation("c", agent="made")
    async with opened(tools=[echo], models=[model]) as runtime:
        chat = await runtime.conversation("c")
        assert (await ask(chat)).agent == "made"
        await runtime.remove_agent("made")
        assert await runtime.agents() == []
        with pytest.raises(NotFound):
            await chat.send("Go")
    assert results(model.requests[1])[0].content == "5"


async def test_a_tool_gets_its_context_and_none_of_the_senders_variables(opened):
    variable, seen = contextvars.ContextVar("variable", default="unset"), []

    @tool
    def look(context: Context) -> None:
        seen.append((variable.get(), context.deps, dict(context.metadata), context.conversation))

    model = Script(call("look"), "Done.", call("look"), "Done.")
    async with opened(model, look, deps="database") as runtime:
        chat = await runtime.conversation("c")
        variable.set("the sender's")
        await ask(chat, metadata={"user": 1})
        await ask(chat)
    assert seen == [("unset", "database", {"user": 1}, "c"), ("unset", "database", {}, "c")]


@pytest.mark.parametrize("name", ["x" * 10_000, "", " ", "\ud800"], ids=repr)
async def test_an_impossible_name_fails_that_one_call(opened, name):
    async with opened(Script()) as runtime:
        with pytest.raises(InvalidInput):
            await runtime.conversation(name)
        assert (await ask(await runtime.conversation("../../etc\0\n"))).delivered


@pytest.mark.parametrize(
    "options",
    [
        {"text": ""},
        {"text": "x" * 4_000_001},
        {"metadata": {"n": 10**20}},
        {"metadata": {"set": {1}}},
        {"metadata": {"big": "x" * 70_000}},
        {"attachments": [b"bytes"]},
        {"max_cost_cents": float("nan")},
    ],
    ids=lambda options: str(options)[:30],
)
async def test_a_bad_message_is_refused_and_nothing_is_stored(opened, options):
    async with opened(Script()) as runtime:
        chat = await runtime.conversation("c")
        with pytest.raises(InvalidInput):
            await chat.send(**{"text": "Go", **options})
        assert await chat.messages() == []


async def test_values_that_cannot_be_stored_fail_one_call_at_most(opened):
    @tool
    async def odd(text: str = "") -> list:
        return [text, "\ud800", 10**20]

    deep = []
    for _ in range(5_000):
        deep = [deep]
    calls = [call("echo", n=10**20), call("odd", text="\udfff"), call("odd", text=deep)]
    model = Script(
        ["\ud800", *calls, call("nothing"), ToolCall("", "echo", "{"), call("echo")], "Ok"
    )
    async with opened(model, echo, odd) as runtime:
        assert (await ask(await runtime.conversation("c"), "\ud800")).delivered
    told = results(model.requests[1])
    assert [result.is_error for result in told] == [True, False, True, True, True, True]
    assert len({result.id for result in told}) == 6


async def test_later_runs_leave_out_what_a_provider_rejected(opened):
    model = Script("Fine.", ModelError("Bad image.", "rejected"), "Done.")
    image = Attachment(b"\x89PNG", "image/png")
    async with opened(model) as runtime:
        chat = await runtime.conversation("c")
        await ask(chat, "Before")
        assert (await ask(chat, "Poison", attachments=[image])).summary == "Bad image."
        assert (await ask(chat, "After")).delivered
    assert model.requests[1].messages[-1].attachments == (image,)
    before, withheld, after = said(model.requests[2])
    assert (before, after) == ("Before", "After") and "rejected" in withheld
    assert "PNG" not in repr(model.requests[2].messages) and "Attachment" not in repr(
        model.requests[2].messages
    )


@dataclass
class Verdict:
    score: int


class Invoice(pydantic.BaseModel):
    total: float


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (Verdict, {"score": 3}, Verdict(3)),
        (Invoice, {"total": 1.5}, Invoice(total=1.5)),
        (list[int], [1, 2], [1, 2]),
        (bool, False, False),
    ],
)
async def test_typed_output_is_validated_and_ends_the_run(opened, kind, given, expected):
    model = Script(call("submit_output", output="wrong"), call("submit_output", output=given))
    async with opened(model, output=kind) as runtime:
        chat = await runtime.conversation("c")
        log = await ask(chat)
        assert (await chat.runs())[0].output == log.output == expected
    assert (log.delivered, log.turns) == (True, 2)
    assert results(model.requests[1])[0].is_error


async def test_a_reply_that_is_the_output_as_json_counts_and_prose_does_not(opened):
    async with opened(Script('{"score": 4}', "I have submitted it."), output=Verdict) as runtime:
        chat = await runtime.conversation("c")
        assert (await ask(chat)).output == Verdict(4)
        run = await chat.send("Again")
        assert (await codes_of(run)).count("reminder") == 1
        log = await run.wait()
    assert (log.liveness, log.delivered, log.output) == ("empty", False, None)


async def test_an_agent_works_in_a_private_copy_of_the_repo(opened, tmp_path):
    repo = git_repo(tmp_path / "repo", {"a.txt": "old\r\nkept\r\n"})
    edit, show = (
        call("edit", path="a.txt", old="old", new="new"),
        call("bash", command="cat a.txt; env"),
    )
    model = Script([edit, show, call("read", path="../../../../repo/a.txt")], "Done.")
    isolation = callboard.IsolationSettings(sandbox="off")
    env = {"OPENAI_API_KEY": "sk-canary-0123456789"}
    async with opened(model, *coding_tools, isolation=isolation, env=env) as runtime:
        chat = await runtime.conversation("c", repos=[repo])
        run = await chat.send("Go")
        assert "worktree" in await codes_of(run)
        with pytest.raises(InvalidInput, match="lose work"):
            await chat.delete()
        await chat.delete(force=True)
        with pytest.raises(NotFound):
            await chat.send("Go")
        assert await runtime.runs() == []
    _, shown, outside = results(model.requests[1])
    assert shown.content.startswith("new\r\nkept\r\n") and outside.is_error
    assert "CALLBOARD_WAKE_REASON=userMessage" in shown.content and "canary" not in shown.content
    assert (repo / "a.txt").read_bytes() == b"old\r\nkept\r\n"
    assert not list(opened.data.rglob("a.txt"))


async def test_parked_runs_cost_no_threads(opened):
    async def park(count):
        for n in range(count):
            await (await runtime.conversation(f"{count}-{n}")).send("Go")
        return threading.active_count()

    async with opened(Script([Gate()])) as runtime:
        assert await park(10) >= await park(300)


def test_the_blocking_facade_has_every_method():
    from callboard import Chat, Run

    for twin, original in ((blocking.Runtime, Runtime), (blocking.Chat, Chat), (blocking.Run, Run)):
        methods = {n for n in dir(original) if n[0] != "_" and callable(getattr(original, n))}
        assert methods <= set(dir(twin))


def test_threads_share_a_blocking_runtime(tmp_path):
    model = Script(["Hel", "lo"])
    with blocking.Runtime.open(tmp_path, agents=[Agent(name="a", model=model)]) as runtime:

        def talk(n):
            run = runtime.conversation(f"c{n}").send("Go")
            replies.append("".join(event.text for event in run.events() if isinstance(event, Text)))

        replies = []
        threads = [threading.Thread(target=talk, args=(n,)) for n in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert replies == ["Hello"] * 8
        chat = runtime.workspace("default").conversation("c0")
        assert chat.send.future("Again").get(timeout=30).wait.future().get(timeout=30).delivered
        assert chat.send("/todo milk").wait().summary == "1. [ ] milk"
        with pytest.raises(NotFound):
            runtime.run("nonsense")
        with pytest.raises(StoreError, match="Another runtime"):
            blocking.Runtime.open(tmp_path)
        never = runtime.published(after=10**6)
    for use in (lambda: chat.send("Go"), lambda: next(never)):
        with pytest.raises(RuntimeClosed):
            use()


def test_a_blocking_reader_may_fall_behind_or_walk_away(tmp_path):
    model = Script(["x", anyio.lowlevel.checkpoint] * 300)
    with blocking.Runtime.open(tmp_path, agents=[Agent(name="a", model=model)]) as runtime:
        chat = runtime.conversation("c")
        run = chat.send("Go")
        first = next(events := run.events())
        run.wait()
        assert [first.seq, *(event.seq for event in events)] == list(range(1, 304))
        for _ in chat.events(replay=True):
            break
        bells = runtime._handle._stage.store.bells
        while chat.id in bells.awaited:
            runtime.tree()


async def test_a_run_that_says_and_does_nothing_has_not_delivered(opened):
    async with opened(Script([], call("echo", n=1), []), echo) as runtime:
        chat = await runtime.conversation("c")
        assert [(await ask(chat)).liveness for _ in range(2)] == ["empty", "completed"]


@pytest.mark.parametrize(
    "option",
    [
        {"autonomous": "false"},
        {"settings": {"temperature": 0}},
        {"price": 3},
        {"limits": {}},
        {"wait": "5"},
        {"approver": True},
        {"models": [Script(), Script()]},
    ],
    ids=lambda option: next(iter(option)),
)
async def test_an_option_of_the_wrong_kind_is_named(opened, option):
    with pytest.raises(InvalidInput, match=next(iter(option))):
        async with opened(Script(), **option):
            pass
