import anyio
import pytest

from callboard import Context, Usage, tool
from callboard.testing import FunctionModel
from tests.support import (
    Gate,
    Script,
    ask,
    call,
    results,
    run_until_killed,
    said,
    tool_names,
    virtual_time,
    waiting_tool,
)

pytestmark = pytest.mark.anyio


def family(**scripts):
    """A model that gives each first message its own script."""

    def answer(request):
        return scripts[said(request)[0]].stream(request)

    return FunctionModel(answer)


async def test_three_generations_each_spend_a_dollar(opened):
    dollar = Usage(cost_cents=100)
    grandchild = Script(["Found.", dollar])
    model = family(
        Go=Script([call("task", prompt="Child"), dollar], "Done."),
        Child=Script([call("task", prompt="Grandchild"), dollar], "Relayed."),
        Grandchild=grandchild,
    )
    async with opened(model) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        assert (await run.wait()).cost_cents == (await runtime.budget("coder")).spent_cents == 300
        tree = await run.tree()
        assert [message.text for message in await chat.messages()] == ["Go", "Done."]
    (child,) = tree.subagents
    assert (child.log.cost_cents, child.log.spawned_by_run_id) == (200, run.id)
    assert child.subagents[0].log.summary == "Found."
    assert "task" not in tool_names(grandchild.requests[0])


@virtual_time
async def test_subagents_run_in_parallel_up_to_a_bound_and_are_not_silence(opened):
    parent = Script([call("task", prompt="Dig")] * 5, "Done.")
    nap = [lambda: anyio.sleep(50), "z"]
    model = family(Go=parent, Dig=Script([*nap, *nap]))
    async with opened(model, max_subagents=2, silence_limit_s=60) as runtime:
        log = await ask(await runtime.conversation("c"))
    assert (log.ended_at - log.started_at).total_seconds() == pytest.approx(300, abs=1)
    assert [result.content for result in results(parent.requests[1])] == ["zz"] * 5


async def test_a_subagent_has_its_parents_rights_and_no_more(opened):
    @tool(read_only=True, effects=["secretAccess"])
    async def peek() -> None: ...

    @tool(read_only=True)
    async def who(context: Context) -> int:
        return context.metadata["user"]

    child = Script([call("peek"), call("who")], "Ok")
    model = family(Go=Script(call("task", prompt="Dig"), "Done."), Dig=child)
    async with opened(model, peek, who, waiting_tool(Gate())) as runtime:
        await ask(await runtime.conversation("c", mode="review"), metadata={"user": 7})
    assert not {"wait", "add_finding"} & tool_names(child.requests[0])
    denied, user = results(child.requests[1])
    assert "Denied" in denied.content and user.content == "7"


async def test_subagents_stop_with_their_parent(opened):
    scripts = {"Go": Script(call("task", prompt="A")), "A": Script(call("task", prompt="B"))}
    async with opened(
        family(**scripts, B=Script([Usage(cost_cents=5), gate := Gate()]))
    ) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        assert (await run.stop()).cost_cents == 5
        assert [log.stop_reason for log in await chat.runs()] == ["stopped"] * 3


async def test_a_stopped_subagent_is_an_error_result_for_its_parent(opened):
    parent = Script(call("task", prompt="Dig"), "Done.")
    async with opened(family(Go=parent, Dig=Script([gate := Gate()]))) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await gate.reached.wait()
        await (await runtime.run((await runtime.runs())[0].id)).stop()
        assert (await run.wait()).delivered
    assert results(parent.requests[1])[0].is_error


async def test_after_sigkill_each_subagent_goes_on_where_it_was(opened):
    run_until_killed(
        opened.data,
        """
        from tests.actors.test_subagents import family

        async def main():
            async def quick_has_ended():
                while not any(log.delivered for log in await runtime.runs()):
                    await anyio.sleep(0.01)
                await runtime._stage.store.settled()

            later = [quick_has_ended, die]
            model = family(
                Go=Script([call("task", prompt="Slow"), call("task", prompt="Quick")]),
                Quick=Script(["quick", Usage(cost_cents=1)]),
                Slow=Script([call("echo", n=1), Usage(cost_cents=2)], later),
            )
            agent = Agent(name="coder", model=model, tools=[echo])
            async with Runtime.open(DATA, agents=[agent]) as runtime:
                await ask(await runtime.conversation("c"))
        """,
    )
    parent, slow = Script(), Script("slow")
    async with opened(family(Go=parent, Slow=slow)) as runtime:
        await runtime.idle()
        tops = [log for log in await runtime.runs() if log.spawned_by_run_id is None]
        assert (
            sum(log.cost_cents for log in tops) == (await runtime.budget("coder")).spent_cents == 3
        )
    assert [result.content for result in results(parent.requests[0])] == ["slow", "quick"]
    assert [result.content for result in results(slow.requests[0])] == ["1"]


@virtual_time
async def test_closing_waits_for_a_subagents_tool_and_no_longer(opened):
    parent, child = Script(call("task", prompt="Dig"), "Done."), Script(call("wait"), "dug")
    model, wait = family(Go=parent, Dig=child), waiting_tool(lambda: anyio.sleep(10))
    async with opened(model, wait) as runtime:
        await (await runtime.conversation("c")).send("Go")
        await anyio.sleep(1)
        began = anyio.current_time()
    assert anyio.current_time() - began == pytest.approx(9, abs=0.1)
    async with opened(model, wait) as runtime:
        await runtime.idle()
    assert results(child.requests[1])[0].content == "waited"
    assert results(parent.requests[1])[0].content == "dug"
