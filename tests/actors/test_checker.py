import pytest

from callboard import CheckCompleted, InvalidInput, Usage
from tests.support import Gate, Script, ask, call, echo, said, tool_names
from tests.work_support import BROKEN, agent, published, stored_bytes

pytestmark = pytest.mark.anyio


async def test_the_checker_reviews_read_only_and_is_not_itself_checked(opened):
    reviewer = Script([call("add_finding", summary="Wrong number", severity="blocker")], "Bad.")
    others = [agent("ann", reviewer, tools=[echo], checker="coder")]
    model = Script([call("echo", n=41)], "It is 41.")
    async with opened(model, echo, checker="ann", others=others) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        log = await ask(chat)
        await chat.idle()
        check = await runtime.check(log.id)
        assert [(each.agent, each.mode) for each in await chat.runs()] == [
            ("coder", "chat"),
            ("ann", "review"),
        ]
        assert (await chat.info()).mode == "chat"
        assert [event.status for event in published(runtime, CheckCompleted)] == ["objected"]
        await (await (await runtime.run(check.run_id)).retry()).wait()
        assert (await chat.runs())[-1].mode == "review"
    assert (check.status, check.findings[0].summary) == ("objected", "Wrong number")
    assert 'echo {"n":41}' in said(reviewer.requests[0])[-1]
    assert all("echo" not in tool_names(request) for request in reviewer.requests)


async def test_findings_are_read_as_leniently_as_the_tool_read_them(opened):
    loose = call("add_finding", summary="Typo", severity="nit", line="7", path=None)
    async with opened(
        Script(), checker="ann", others=[agent("ann", Script([loose], "Fine."))]
    ) as runtime:
        log = await ask(await runtime.conversation("c", agent="coder"))
        await runtime.idle()
        assert [each.line for each in (await runtime.check(log.id)).findings] == [7]


async def test_a_review_that_breaks_is_no_pass(opened):
    async with opened(
        Script(), checker="ann", others=[agent("ann", Script(BROKEN, "Fine."))]
    ) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        for _ in range(2):
            await ask(chat)
            await chat.idle()
        assert [check.status for check in await runtime.checks()] == ["passed", "failed"]


async def test_a_run_that_failed_or_was_stopped_is_not_checked(opened):
    gate = Gate()
    async with opened(
        Script(BROKEN, [gate]), checker="ann", others=[agent("ann", Script())]
    ) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        await ask(chat)
        run = await chat.send("Again")
        await gate.reached.wait()
        await run.stop()
        assert await runtime.checks() == []


async def test_a_checker_that_calls_the_agent_back_does_so_once(opened):
    async with opened(
        Script(), checker="ann", others=[agent("ann", Script("@coder again"))]
    ) as runtime:
        await ask(chat := await runtime.conversation("c", agent="coder"))
        await chat.idle()
        assert len(await runtime.runs(agent="coder")) == 2


def test_an_agent_cannot_check_itself():
    with pytest.raises(InvalidInput, match="its own checker"):
        agent("ann", Script(), checker="ann")


async def test_a_check_is_erased_with_its_conversation(opened):
    reviewer = Script([call("add_finding", summary="Private finding")], "Private verdict.")
    async with opened(
        Script("Private reply."), checker="ann", others=[agent("ann", reviewer)]
    ) as runtime:
        await ask(chat := await runtime.conversation("c", agent="coder"))
        await chat.idle()
        await ask(chat)
        await chat.delete()
        await runtime.idle()
        assert await runtime.checks() == []
        assert b"Private" not in stored_bytes(runtime)


@pytest.mark.parametrize(
    ("reply", "cap_cents", "agents", "status"),
    [
        ("Done.", 15, ["coder", "ann"], "passed"),
        ("Done.", 10, ["coder"], "failed"),
        ("@bob look", 15, ["coder", "bob"], "failed"),
    ],
)
async def test_a_review_keeps_to_what_is_left_of_the_cap(opened, reply, cap_cents, agents, status):
    cost = Usage(cost_cents=10)
    others = [agent("ann", Script(["@coder again", cost])), agent("bob", Script())]
    async with opened(Script([reply, cost]), checker="ann", others=others) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        await chat.send("Go", max_cost_cents=cap_cents)
        await chat.idle()
        assert [log.agent for log in await chat.runs()] == agents
        assert [check.status for check in await runtime.checks()] == [status]


async def test_a_check_says_that_it_lacks_its_checker_until_that_is_stored(opened):
    model = Script("Fine.", name="late")
    async with opened(Script(), checker="ann", models=[model]) as runtime:
        log = await ask(await runtime.conversation("c", agent="coder"))
        check = await runtime.check(log.id)
        assert check.status == "pending" and "There is no agent 'ann'" in check.summary
        await runtime.put_agent(agent("ann", model))
        await runtime.idle()
        check = await runtime.check(log.id)
    assert (check.status, check.summary) == ("passed", "Fine.")
