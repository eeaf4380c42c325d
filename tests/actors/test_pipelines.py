import anyio
import pytest

from callboard import (
    Context,
    InvalidInput,
    Limits,
    NotFound,
    Pipeline,
    PipelineFinished,
    Step,
    Trigger,
    Usage,
    blocking,
    follow_up_tools,
    ticket_tools,
)
from tests.support import Gate, Script, ask, call, run_until_killed, said, virtual_time
from tests.work_support import BROKEN, agent, per_wake, published, stored_bytes

pytestmark = pytest.mark.anyio


def pipeline(*steps, name="p", **options):
    return Pipeline(name=name, steps=steps, **options)


def ask_coder(id, **options):
    return Step(id=id, agent="coder", prompt=f"Do {id}.", **options)


async def run_it(runtime, given=None):
    return await runtime.wait_for_pipeline_run((await runtime.start_pipeline("p", given)).id)


def statuses(run):
    return {name: step.status for name, step in run.steps.items()}


async def test_outputs_pass_between_agents_and_functions_and_cost_rolls_up(opened):
    model = Script(
        [call("task", prompt="Help")], ["Helped.", Usage(cost_cents=1)], ["7", Usage(cost_cents=2)]
    )
    steps = (
        Step(id="double", function=lambda step: step.input["n"] * 2),
        ask_coder("think", needs=["double"]),
        Step(
            id="sum",
            function=lambda s: int(s.outputs["think"]) + s.outputs["double"],
            needs=["double", "think"],
        ),
    )
    async with opened(model, pipelines=[pipeline(*steps)]) as runtime:
        run = await run_it(runtime, {"n": 21})
        logs = await runtime.runs()
    assert (run.status, run.delivered, run.steps["sum"].output) == ("completed", True, 49)
    assert run.cost_cents == run.steps["think"].cost_cents == 3
    assert {(log.wake_reason, log.pipeline_run_id) for log in logs} == {("pipelineStep", run.id)}
    assert said(model.requests[0])[0].endswith("The output of the step double:\n42")


async def test_branches_run_at_the_same_time(opened):
    left, right = Gate(), Gate()

    async def wait(_):
        await right()

    steps = (ask_coder("left"), Step(id="right", function=wait))
    async with opened(Script([left, "Done."]), pipelines=[pipeline(*steps)]) as runtime:
        run = await runtime.start_pipeline("p")
        for gate in (left, right):
            await gate.reached.wait()
        left.open(), right.open()
        await runtime.idle()
        assert (await runtime.pipeline_run(run.id)).status == "completed"


async def test_each_step_has_its_own_mode_even_in_a_shared_conversation(opened):
    model = Script("Written.", [call("add_finding", summary="A typo")], "Reviewed.", "No plan.")
    steps = (
        ask_coder("write", conversation="shared"),
        ask_coder("review", conversation="shared", mode="review", needs=["write"]),
        ask_coder("plan", mode="plan", needs=["review"]),
    )
    async with opened(model, pipelines=[pipeline(*steps)]) as runtime:
        run = await run_it(runtime)
        assert [log.mode for log in await runtime.runs()] == ["plan", "review", "chat"]
        assert len(await runtime.conversations()) == 2
    assert run.steps["review"].output == {"findings": [{"summary": "A typo"}]}
    assert (run.status, run.delivered, run.steps["plan"].delivered) == ("completed", False, False)


@virtual_time
async def test_a_failed_step_is_retried_and_then_skips_what_needs_it(opened):
    calls = []

    async def flaky(step):
        calls.append((round(anyio.current_time()), step.attempt, step.key))
        raise OSError("No route.")

    steps = (
        Step(id="flaky", function=flaky, retries=2, retry_delay_s=10),
        ask_coder("after", needs=["flaky"]),
        ask_coder("beside", retries=1),
    )
    async with opened(Script(BROKEN, "Done."), pipelines=[pipeline(*steps)]) as runtime:
        run = await run_it(runtime)
    assert calls == [(at, n, f"{run.id}:flaky") for n, at in enumerate((0, 10, 30))]
    assert statuses(run) == {"flaky": "failed", "after": "skipped", "beside": "completed"}
    assert (run.status, run.steps["flaky"].error) == ("failed", "OSError: No route.")


@virtual_time
async def test_a_function_that_hangs_or_returns_no_json_fails_its_step(opened):
    async def hang(_):
        await anyio.sleep_forever()

    steps = (Step(id="hang", function=hang), Step(id="odd", function=lambda _: object()))
    async with opened(pipelines=[pipeline(*steps)]) as runtime:
        run = await run_it(runtime)
    assert "within 600 s" in run.steps["hang"].error
    assert "must be JSON" in run.steps["odd"].error


async def test_cancelling_stops_agents_and_functions(opened):
    gates = Gate(), Gate()

    async def wait(_):
        await gates[1]()

    steps = (ask_coder("a"), Step(id="b", function=wait), ask_coder("c", needs=["a"]))
    async with opened(Script([gates[0]]), pipelines=[pipeline(*steps)]) as runtime:
        run = await runtime.start_pipeline("p", "Private")
        for gate in gates:
            await gate.reached.wait()
        assert (await runtime.cancel_pipeline_run(run.id)).status == "cancelled"
        await runtime.idle()
        assert [log.stop_reason for log in await runtime.runs()] == ["stopped"]
        assert len(published(runtime, PipelineFinished)) == 1
        await runtime.delete_pipeline_run(run.id)
        assert b"Private" not in stored_bytes(runtime)


async def test_no_step_starts_once_the_budget_is_spent(opened):
    capped = pipeline(ask_coder("a"), ask_coder("b", needs=["a"]), budget_cents=5)
    async with opened(Script(["Done.", Usage(cost_cents=5)]), pipelines=[capped]) as runtime:
        run = await run_it(runtime)
    assert statuses(run) == {"a": "completed", "b": "failed"}


async def test_a_killed_function_is_called_again_once_its_pipeline_is_declared(opened, caplog):
    program = """
    async def main():
        fatal = Step(id="b", function=lambda _: die(), needs=["a"])
        steps = [Step(id="a", function=lambda _: 1), fatal]
        async with Runtime.open(DATA, pipelines=[Pipeline(name="p", steps=steps)]) as runtime:
            await runtime.start_pipeline("p")
            await runtime.idle()
    """
    run_until_killed(opened.data, program)
    async with opened() as runtime:
        await runtime.idle()
        [run] = await runtime.pipeline_runs(status="running")
    assert "declares 'p' with the Python step 'b'" in caplog.text
    steps = (Step(id="a", function=print), Step(id="b", function=lambda step: step.outputs))
    async with opened(pipelines=[pipeline(*steps)]) as runtime:
        assert (await runtime.wait_for_pipeline_run(run.id)).steps["b"].output == {"a": 1}


async def test_a_budget_crossing_starts_a_pipeline_with_the_event_as_input(opened):
    trigger = Trigger("BudgetThresholdCrossed", {"threshold": "hard"})
    alert = pipeline(Step(id="tell", function=lambda step: step.input["agent"]), triggers=[trigger])
    model = Script(["Done.", Usage(cost_cents=2)])
    async with opened(model, monthly_budget_cents=1, pipelines=[alert]) as runtime:
        await ask(await runtime.conversation("c"))
        await runtime.idle()
        [run] = await runtime.pipeline_runs(pipeline="p")
        assert (await runtime.pipeline_run(run.id)).steps["tell"].output == "coder"


async def test_a_new_trigger_does_not_react_to_the_past(opened):
    async with opened(Script()) as runtime:
        await ask(await runtime.conversation("c"))
    late = pipeline(ask_coder("a"), triggers=[Trigger("AgentRunCompleted")])
    async with opened(Script(), pipelines=[late]) as runtime:
        await runtime.idle()
        assert await runtime.pipeline_runs() == []


async def test_triggers_cannot_set_themselves_or_each_other_off_for_ever(opened):
    async def through_the_runtime(step):
        await ask(await step.deps[0].conversation(step.key, agent="ann"))
        await step.deps[0].create_ticket("More", assignee="ann")

    kinds = ("AgentRunCompleted", "MessageReceived", "TicketFinished", "PipelineFinished")
    triggers, deps = list(map(Trigger, kinds)), []
    pipelines = [
        pipeline(ask_coder("a"), name="agents", triggers=triggers),
        pipeline(Step(id="a", function=through_the_runtime), name="code", triggers=triggers),
    ]
    model = per_wake(lambda _: [call("create_ticket", title="More", assignee="ann")])
    options = {"pipelines": pipelines, "others": [agent("ann", Script())], "deps": deps}
    async with opened(model, *ticket_tools, **options) as runtime:
        deps.append(runtime)
        await runtime.start_pipeline("agents")
        await runtime.idle()
        runs = await runtime.pipeline_runs()
    assert [run.pipeline for run in runs] == ["code"] * 6 + ["agents"]


async def test_what_a_tool_starts_through_the_runtime_is_of_the_same_chain(opened):
    async def file(context: Context) -> str:
        return (await context.deps[0].create_ticket("More", assignee="ann")).id

    again, deps = pipeline(ask_coder("a"), triggers=[Trigger("TicketFinished")]), []
    options = {"pipelines": [again], "others": [agent("ann", Script())], "deps": deps}
    async with opened(per_wake(lambda _: [call("file")]), file, **options) as runtime:
        deps.append(runtime)
        for _ in range(2):
            await runtime.create_ticket("Mine", assignee="ann")
            await runtime.idle()
        assert (len(await runtime.pipeline_runs()), len(await runtime.tickets())) == (2, 4)


def test_so_is_what_a_step_starts_through_the_blocking_runtime(tmp_path):
    step = Step(id="a", function=lambda _: runtime.create_ticket("More", assignee="ann").id)
    again = pipeline(step, triggers=[Trigger("TicketFinished")])
    agents = [agent("ann", Script())]
    with blocking.Runtime.open(tmp_path / "data", agents=agents, pipelines=[again]) as runtime:
        runtime.create_ticket("Mine", assignee="ann")
        runtime.idle()
        assert len(runtime.tickets(status="completed")) == 2


def test_and_what_a_plain_tool_starts_through_it(tmp_path):
    def file() -> str:
        return runtime.create_ticket("More", assignee="ann").id

    again = pipeline(ask_coder("a"), triggers=[Trigger("TicketFinished")])
    coder = agent("coder", per_wake(lambda _: [call("file")]), tools=[file])
    agents = [coder, agent("ann", Script())]
    with blocking.Runtime.open(tmp_path / "data", agents=agents, pipelines=[again]) as runtime:
        runtime.create_ticket("Mine", assignee="ann")
        runtime.idle()
        assert (len(runtime.pipeline_runs()), len(runtime.tickets())) == (1, 2)


async def test_triggered_runs_count_against_the_chain(opened):
    triggers = [Trigger("PipelineFinished")]
    many = [pipeline(Step(id="a", function=id), name=f"p{n}", triggers=triggers) for n in range(9)]
    async with opened(pipelines=many, limits=Limits(chain_wakes=12)) as runtime:
        await runtime.start_pipeline("p0")
        await runtime.idle()
        assert len(await runtime.pipeline_runs(status="completed")) == 13


async def test_a_pipeline_belongs_to_its_workspace(opened):
    theirs = pipeline(
        Step(id="a", function=id), triggers=[Trigger("MessageReceived")], workspace="w"
    )
    async with opened(Script(), pipelines=[theirs]) as runtime:
        await ask(await runtime.conversation("c"))
        with pytest.raises(NotFound):
            await runtime.start_pipeline("p")
        await runtime.idle()
        assert await runtime.workspace("w").pipeline_runs() == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pipeline(ask_coder("a", needs=["b"]), ask_coder("b", needs=["a"])), "cycle"),
        (lambda: pipeline(ask_coder("a", needs=["x"])), "does not exist"),
        (lambda: pipeline(ask_coder("a"), ask_coder("a")), "id of its own"),
        (lambda: Step(id="a"), "an agent or a function"),
        (lambda: Step(id="a", agent="coder"), "needs a prompt"),
        (lambda: Trigger("Nothing"), "no domain event"),
        (lambda: Trigger("TicketFinished", {"colour": "red"}), "no field 'colour'"),
        (lambda: Trigger("BudgetThresholdCrossed", {"threshold": "soft"}), "cannot be 'soft'"),
    ],
)
def test_a_wrong_declaration_is_refused(make, message):
    with pytest.raises(InvalidInput, match=message):
        make()


async def test_a_review_is_paid_for_by_the_pipeline(opened):
    others = [agent("ann", Script(["Fine.", Usage(cost_cents=100)]))]
    pipelines = [pipeline(ask_coder("a"))]
    async with opened(Script(), checker="ann", others=others, pipelines=pipelines) as runtime:
        run = await run_it(runtime)
        await runtime.idle()
        assert (await runtime.pipeline_run(run.id)).cost_cents == 100


async def test_a_cancel_stops_the_reviews_and_tickets_that_a_step_led_to(opened):
    working, reviewing = Gate(), Gate()
    model = Script([call("create_ticket", title="Help", assignee="bob")], "Delegated.")
    bob = Script([call("list_tickets"), Usage(cost_cents=7)], [working])
    others = [agent("ann", Script([reviewing])), agent("bob", bob, tools=ticket_tools)]
    options = {"checker": "ann", "others": others, "pipelines": [pipeline(ask_coder("a"))]}
    async with opened(model, *ticket_tools, **options) as runtime:
        run = await run_it(runtime)
        await working.reached.wait()
        await reviewing.reached.wait()
        await runtime.cancel_pipeline_run(run.id)
        await runtime.idle()
        assert [each.status for each in await runtime.tickets()] == ["cancelled"]
        assert [each.status for each in await runtime.checks()] == ["failed"]
        assert (await runtime.pipeline_run(run.id)).cost_cents == 7


async def test_a_trigger_catches_up_on_a_gap_and_not_on_what_came_before_it(opened):
    step = Step(id="a", function=lambda step: step.input["ticket_id"])
    declared = [pipeline(step, triggers=[Trigger("TicketFinished")])]
    made = []
    for pipelines in ([], declared, [], declared, declared):
        async with opened(Script(), pipelines=pipelines) as runtime:
            made.append((await runtime.create_ticket("Fix it", assignee="coder")).id)
            await runtime.idle()
            runs = [await runtime.pipeline_run(run.id) for run in await runtime.pipeline_runs()]
    assert sorted(run.steps["a"].output for run in runs) == sorted(made[1:])


def test_an_agent_step_refuses_a_timeout():
    with pytest.raises(InvalidInput, match="only for a function"):
        ask_coder("a", timeout_s=5)


async def test_a_triggered_step_says_that_it_lacks_its_agent_until_that_is_stored(opened):
    model, step = Script(name="late"), Step(id="a", agent="ann", prompt="Do it.")
    pipelines = [pipeline(step, triggers=[Trigger("TicketFinished")])]
    async with opened(Script(), pipelines=pipelines, models=[model]) as runtime:
        await runtime.create_ticket("Fix it", assignee="coder")
        await runtime.idle()
        (run,) = await runtime.pipeline_runs(status="running")
        assert "There is no agent 'ann'" in run.steps["a"].error
        await runtime.put_agent(agent("ann", model))
        run = await runtime.wait_for_pipeline_run(run.id)
    assert (run.status, run.steps["a"].error) == ("completed", None)


@virtual_time
async def test_a_steps_follow_ups_are_paid_for_and_end_with_the_budget(opened):
    again = call("schedule_follow_up", text="Again.", every_s=60)
    model = Script([again], ["Done.", Usage(cost_cents=10)])
    pipelines = [pipeline(ask_coder("a"), budget_cents=25)]
    async with opened(model, *follow_up_tools, pipelines=pipelines) as runtime:
        run = await run_it(runtime)
        await anyio.sleep(600)
        await runtime.idle()
        run = await runtime.pipeline_run(run.id)
        assert (run.cost_cents, run.steps["a"].cost_cents) == (30, 30)
        assert [(f.status, f.fired) for f in await runtime.follow_ups()] == [("exhausted", 2)]


async def test_a_step_is_refused_a_follow_up_once_the_budget_is_spent(opened):
    gate = Gate()
    model = Script([gate, call("schedule_follow_up", text="Again.", after_s=60)], "Done.")
    others = [agent("ann", Script([gate.reached.wait, "Done.", Usage(cost_cents=10)]))]
    steps = ask_coder("a"), Step(id="b", agent="ann", prompt="Spend.")
    pipelines = [pipeline(*steps, budget_cents=10)]
    async with opened(model, *follow_up_tools, others=others, pipelines=pipelines) as runtime:
        run = await runtime.start_pipeline("p")
        async for _ in runtime.published():
            break
        assert (await runtime.pipeline_run(run.id)).cost_cents == 10
        gate.open()
        await runtime.idle()
        assert await runtime.follow_ups() == []
    assert "spent its budget" in model.requests[-1].messages[-1].content


async def test_a_mention_in_a_steps_reply_wakes_nobody(opened):
    options = {"others": [agent("ann", Script())], "pipelines": [pipeline(ask_coder("a"))]}
    async with opened(Script("@ann go on"), **options) as runtime:
        await run_it(runtime)
        await runtime.idle()
        assert [log.agent for log in await runtime.runs()] == ["coder"]
