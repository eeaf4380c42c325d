import anyio
import pytest
from msgspec.structs import replace

from callboard import Agent, IsolationSettings, Limits, NotFound, Rule, coding_tools, tool
from tests.support import (
    Gate,
    Script,
    ask,
    call,
    codes_of,
    echo,
    results,
    run_until_killed,
    until,
    virtual_time,
)

pytestmark = pytest.mark.anyio


@pytest.fixture
def publish():
    @tool(effects=["prPublish"])
    async def publish() -> str:
        publish.count += 1
        return "published"

    publish.count = 0
    return publish


async def test_a_prompt_with_no_approver_is_a_denial_and_the_model_is_told_why(opened, publish):
    async with opened(model := Script(call("publish"), "Done."), publish) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        assert "denied" in await codes_of(run)
    (result,) = results(model.requests[1])
    assert result.is_error and "prPublish" in result.content and "No approver" in result.content
    assert publish.count == 0


async def test_the_most_specific_scope_decides(opened):
    async def decision():
        verdict = await chat.explain(effects=["prPublish"])
        return verdict.decision, verdict.findings[0].scope

    async with opened(Script(), agent_rules=[Rule("deny", "gitCommit")]) as runtime:
        chat = await runtime.conversation("c")
        assert await decision() == ("prompt", "default")
        await runtime.set_rules([Rule("deny", "prPublish"), Rule("allow", "gitCommit")])
        assert await decision() == ("deny", "workspace")
        assert (await chat.explain(effects=["gitCommit"])).findings[0].scope == "agent"
        await chat.set_rules([Rule("allow", "prPublish")])
        assert await decision() == ("allow", "conversation")


async def test_each_command_of_a_shell_line_is_judged(opened):
    lines = ["echo fine | tr a-z A-Z", "echo ran > proof && (cd . ; rm -f x)", "cat proof"]
    model = Script([call("bash", command=line) for line in lines], "Done.")
    async with opened(model, *coding_tools, isolation=IsolationSettings(sandbox="off")) as runtime:
        await ask(await runtime.conversation("c"))
    fine, denied, proof = (result.content for result in results(model.requests[1]))
    assert "FINE" in fine and "fileDelete" in denied and "No such file" in proof


async def test_where_no_sandbox_works_the_shell_needs_approval(opened, tmp_path):
    model = Script(call("bash", command="ls"), "Done.")
    async with opened(model, *coding_tools, env={"PATH": str(tmp_path)}) as runtime:
        await ask(await runtime.conversation("c"))
    denial = results(model.requests[1])[0].content
    assert "bubblewrap" in denial and "--sandbox off" in denial


@pytest.mark.parametrize(
    ("answer", "asked", "ran"),
    [(True, 2, 2), ("always", 1, 2), (False, 2, 0), ("maybe", 2, 0), (KeyError, 2, 0)],
)
async def test_an_approver_answers_once_always_or_no(opened, publish, answer, asked, ran):
    def approver(approval):
        questions.append((approval.call.name, approval.effects))
        if answer is KeyError:
            raise KeyError
        return answer

    questions = []
    async with opened(
        Script(*[call("publish"), "Done."] * 2), publish, approver=approver
    ) as runtime:
        chat = await runtime.conversation("c")
        await ask(chat)
        await ask(chat)
        assert await runtime.approvals() == []
    assert (questions, publish.count) == ([("publish", ("prPublish",))] * asked, ran)


@virtual_time
async def test_waiting_for_approval_is_blocked_and_not_silence_and_can_time_out(opened, publish):
    model = Script(call("publish"), call("publish"), "Done.")
    options = {"limits": Limits(approval_timeout_s=3_600), "approver": lambda _: None}
    async with opened(model, publish, silence_limit_s=60, **options) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await anyio.sleep(3_000)
        assert (await run.log()).liveness == "blocked"
        (approval,) = await runtime.approvals()
        with pytest.raises(NotFound):
            await runtime.workspace("other").approve(approval.id)
        await runtime.approve(approval.id)
        assert (await run.wait()).delivered
        with pytest.raises(NotFound):
            await runtime.approve(approval.id)
    assert publish.count == 1 and "in time" in results(model.requests[-1])[1].content


async def test_a_stop_withdraws_the_question(opened, publish):
    gate = Gate()

    async def approver(approval):
        await gate()

    async with opened(
        model := Script(call("publish"), "Done."), publish, approver=approver
    ) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("Go")
        await gate.reached.wait()
        await chat.stop()
        assert await runtime.approvals() == []
        await ask(chat)
    assert "did not run" in results(model.requests[1])[0].content


async def test_a_pending_approval_survives_sigkill_even_with_no_approver(opened, publish):
    run_until_killed(
        opened.data,
        """
        @tool(effects=["prPublish"])
        async def publish() -> None: ...

        async def main():
            agent = Agent(name="coder", model=Script(call("publish")), tools=[publish])
            async with Runtime.open(DATA, agents=[agent], approver=lambda _: die()) as runtime:
                await ask(await runtime.conversation("c"))
        """,
    )
    async with opened(model := Script(), publish) as runtime:
        run = await runtime.run((await runtime.runs())[0].id)
        await until(run, "approval")
        (approval,) = await runtime.approvals()
        assert (approval.run_id, publish.count) == (run.id, 0)
        await runtime.approve(approval.id)
        assert (await run.wait()).delivered
    assert [result.content for result in results(model.requests[0])] == ["published"]


async def test_hooks_change_or_refuse_calls_and_results_and_fail_closed(opened):
    async def before(call, context):
        return {1: replace(call, arguments={"n": 10}), 2: "Not two.", 3: None, 5: None}[
            call.arguments["n"]
        ]

    def after(call, result, context):
        return {"10": None, "3": "three"}[result.content]

    model = Script([call("echo", n=n) for n in range(1, 6)], "Done.")
    async with opened(model, echo, before_tool=before, after_tool=after) as runtime:
        await ask(await runtime.conversation("c"))
    told = results(model.requests[1])
    assert [result.is_error for result in told] == [False, True, False, True, True]
    assert (told[0].content, told[2].content) == ("10", "three") and "Not two." in told[1].content
    assert "5" not in told[4].content


async def test_always_never_lifts_a_denial(opened, publish):
    strict = Agent(
        name="strict",
        model=Script(call("publish"), "Done."),
        tools=[publish],
        rules=[Rule("deny", "prPublish")],
    )
    options = {"others": [strict], "approver": lambda _: "always"}
    async with opened(Script(call("publish"), "Done."), publish, **options) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        await ask(chat)
        await ask(chat, "@strict go")
    assert publish.count == 1


@pytest.mark.parametrize("change", ["rules", "mode"])
async def test_an_approval_does_not_outlast_a_new_denial(opened, publish, change):
    async with opened(
        Script(call("publish"), "Done."), publish, approver=lambda _: None
    ) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        while (await run.log()).liveness != "blocked":
            await anyio.lowlevel.checkpoint()
        (approval,) = await runtime.approvals()
        await (
            chat.set_mode("review")
            if change == "mode"
            else chat.set_rules([Rule("deny", "prPublish")])
        )
        await runtime.approve(approval.id)
        await run.wait()
    assert publish.count == 0
