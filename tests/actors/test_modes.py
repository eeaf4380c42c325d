import pytest

from callboard import InvalidInput, IsolationSettings, Rule, coding_tools, tool
from tests.support import (
    Gate,
    Script,
    ask,
    call,
    codes_of,
    echo,
    results,
    tool_names,
    waiting_tool,
)

pytestmark = pytest.mark.anyio

STEPS = [
    {"id": "a", "description": "First"},
    {"id": "b", "description": "Then", "depends_on": ["a"]},
]
PROPOSAL = {
    "goal": "Ship",
    "roles": [{"name": "coder", "duty": "Code"}],
    "tickets": [{"id": "1", "title": "All", "role": "coder"}],
    "budget_cents": 100,
}


async def test_a_read_only_mode_without_a_sandbox_offers_nothing_that_changes_things(opened):
    @tool(effects=["networkEgress"])
    async def fetch() -> None: ...

    model = Script(call("write", path="x", content="y"), "Done.")
    isolation = IsolationSettings(sandbox="off")
    async with opened(model, *coding_tools, echo, fetch, isolation=isolation) as runtime:
        await ask(await runtime.conversation("c", mode="review"))
    assert tool_names(model.requests[0]) == {
        *("read", "search", "find", "search_files", "fetch"),
        *("add_finding", "get_messages", "remember", "task"),
    }
    assert "no tool 'write' in review mode" in results(model.requests[1])[0].content


async def test_a_plan_is_checked_and_can_never_be_denied(opened):
    cycle = [{**STEPS[0], "depends_on": ["b"]}, STEPS[1]]
    plans = [
        call("submit_plan", goal="Move", steps=steps) for steps in (cycle, STEPS[1:], [], STEPS)
    ]
    model = Script(*plans, "There.")
    async with opened(model, before_tool=lambda *_: "No.") as runtime:
        log = await ask(await runtime.conversation("c", mode="plan"))
    assert (log.delivered, log.summary, log.output) == (
        True,
        "There.",
        {"goal": "Move", "steps": STEPS},
    )
    told = [result.content for result in results(model.requests[-1])]
    assert ["cycle" in told[0], "does not exist" in told[1], "at least one" in told[2]] == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("mode", "owed"), [("plan", "submit_plan"), ("orchestrate", "propose_orchestration")]
)
async def test_a_run_without_its_deliverable_is_reminded_once_and_then_logged_as_empty(
    opened, mode, owed
):
    async with opened(model := Script("All done, delivered!")) as runtime:
        run = await (await runtime.conversation("c", mode=mode)).send("Go")
        log = await run.wait()
        assert (await codes_of(run)).count("reminder") == 1
    assert (log.status, log.liveness, log.error_family) == ("completed", "empty", "silentRun")
    assert not log.delivered and owed in log.summary and "All done" not in log.summary
    assert len(model.requests) == 2 and owed in model.requests[1].messages[-1].text


async def test_the_reminder_can_save_a_run(opened):
    bad = {**PROPOSAL, "tickets": [{"id": "1", "title": "All", "role": "nobody"}]}
    model = Script(
        "Hm.", *(call("propose_orchestration", **each) for each in (bad, PROPOSAL)), "Ok"
    )
    async with opened(model) as runtime:
        log = await ask(await runtime.conversation("c", mode="orchestrate"))
    assert (log.delivered, log.output) == (True, PROPOSAL)


async def test_a_review_delivers_with_or_without_findings(opened):
    findings = [
        {"summary": "Leak", "path": "a.py", "line": 3},
        {"summary": "Typo", "severity": "nit"},
    ]
    async with opened(
        Script([call("add_finding", **each) for each in findings], "Two.")
    ) as runtime:
        chat = await runtime.conversation("c", mode="review")
        logs = await ask(chat), await ask(chat)
    assert [(log.delivered, log.output["findings"]) for log in logs] == [
        (True, findings),
        (True, []),
    ]


async def test_a_live_run_changes_mode_at_its_next_boundary(opened):
    model = Script(call("wait"), call("submit_plan", goal="Move", steps=STEPS), "Done.")
    async with opened(model, waiting_tool(gate := Gate())) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        await gate.reached.wait()
        await chat.send("/plan instead")
        gate.open()
        assert (await run.wait()).mode == "plan"
        with pytest.raises(InvalidInput, match="no mode"):
            await chat.set_mode("Plan!")
    assert ["wait" in tool_names(request) for request in model.requests] == [True, False, False]


async def test_a_read_only_modes_denials_beat_every_rule(opened):
    async with opened(Script(), rules=[Rule("allow", "gitPush")]) as runtime:
        chat = await runtime.conversation("c", mode="plan")
        await chat.set_rules([Rule("allow", command="git push")])
        assert (await chat.explain("git push")).decision == "deny"
        await chat.set_mode("chat")
        assert (await chat.explain(effects=["gitPush"])).decision == "allow"
