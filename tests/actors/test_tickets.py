import anyio
import pytest

from callboard import (
    InvalidInput,
    Limits,
    ModelError,
    NotFound,
    Rule,
    TicketFinished,
    blocking,
    follow_up_tools,
    ticket_tools,
)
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
)
from tests.work_support import BROKEN, agent, per_wake, published, stored_bytes

pytestmark = pytest.mark.anyio


async def test_assigning_wakes_the_agent_and_its_run_completes_the_ticket(opened):
    model = Script("Mended.")
    async with opened(model) as runtime:
        ticket = await runtime.create_ticket("Fix it", "The login fails.")
        assert (await runtime.wait_for_ticket(ticket.id)).status == "open"
        await runtime.assign_ticket(ticket.id, "coder")
        done = await runtime.wait_for_ticket(ticket.id)
        [log] = await runtime.runs()
    assert (done.status, done.delivered, done.summary) == ("completed", True, "Mended.")
    assert (log.wake_reason, log.ticket_id, log.id) == ("assignment", ticket.id, done.run_id)
    assert "The login fails." in said(model.requests[0])[0]
    assert f"Ticket id: {ticket.id}" in model.requests[0].system


async def test_a_failed_run_fails_the_ticket_and_a_retry_can_complete_it(opened):
    async with opened(Script(BROKEN, "Mended.")) as runtime:
        ticket = await runtime.create_ticket("Fix it", assignee="coder")
        failed = await runtime.wait_for_ticket(ticket.id)
        assert (failed.status, failed.delivered) == ("failed", False)
        await (await (await runtime.run(failed.run_id)).retry()).wait()
        assert (await runtime.ticket(ticket.id)).status == "completed"


async def test_a_run_without_its_deliverable_completes_the_ticket_undelivered(opened):
    async with opened(Script("No number."), output=int) as runtime:
        ticket = await runtime.create_ticket("Count", assignee="coder")
        done = await runtime.wait_for_ticket(ticket.id)
    assert (done.status, done.delivered) == ("completed", False)


@virtual_time
async def test_only_the_final_run_of_a_chain_decides(opened):
    model = Script(ModelError("Overloaded."), "Mended.")
    async with opened(model, limits=Limits(model_retries=0)) as runtime:
        await runtime.create_ticket("Fix it", assignee="coder")
        await runtime.idle()
        assert len(await runtime.runs()) == 2
        assert [e.status for e in published(runtime, TicketFinished)] == ["completed"]


async def test_a_stopped_run_leaves_its_ticket_open(opened):
    gate = Gate()
    async with opened(Script([gate], "Mended.")) as runtime:
        ticket = await runtime.create_ticket("Fix it", assignee="coder")
        await gate.reached.wait()
        await (await runtime.conversation(ticket.conversation)).stop()
        assert (await runtime.ticket(ticket.id)).status == "open"
        await runtime.assign_ticket(ticket.id, "coder")
        assert (await runtime.wait_for_ticket(ticket.id)).status == "completed"


async def test_reassigning_stops_the_first_agent_and_ignores_its_run(opened):
    gate = Gate()
    async with opened(Script([gate]), others=[agent("ann", Script("Mine."))]) as runtime:
        ticket = await runtime.create_ticket("Fix it", assignee="coder")
        await gate.reached.wait()
        await runtime.assign_ticket(ticket.id, "ann")
        await runtime.idle()
        assert (await runtime.ticket(ticket.id)).summary == "Mine."
        assert (await runtime.runs(agent="coder"))[0].stop_reason == "stopped"


async def test_each_finished_child_wakes_the_parent_which_ends_after_the_last(opened):
    def lead(wake):
        if "A child has finished" in wake:
            return []
        return [call("create_ticket", title=name, assignee=name) for name in ("ann", "bob")]

    slow = Gate()
    others = [agent("ann", Script("A is done.")), agent("bob", Script([slow, BROKEN]))]
    async with opened(model := per_wake(lead), *ticket_tools, others=others) as runtime:
        parent = await runtime.create_ticket("Ship", assignee="coder")
        await slow.reached.wait()
        assert not (await runtime.ticket(parent.id)).finished
        slow.open()
        await runtime.idle()
        parent = await runtime.ticket(parent.id)
        children = [await runtime.ticket(each) for each in parent.children]
        reasons = [log.wake_reason for log in await runtime.runs(agent="coder")]
    assert reasons == ["childCompleted", "childCompleted", "assignment"]
    assert parent.status == "completed"
    assert {(c.assignee, c.status, c.created_by) for c in children} == {
        ("ann", "completed", "coder"),
        ("bob", "failed", "coder"),
    }
    assert any("A is done." in text for text in said(model.requests[-1]))
    assert "- ann" in model.requests[0].system


async def test_delegation_cannot_come_back_to_an_agent_above(opened):
    def passes_to(name):
        new = call("create_ticket", title="Yours", assignee=name)
        return per_wake(lambda wake: [] if "A child has" in wake else [new])

    ann = passes_to("coder")
    others = [agent("ann", ann, tools=ticket_tools)]
    async with opened(passes_to("ann"), *ticket_tools, others=others) as runtime:
        await runtime.create_ticket("Ship", assignee="coder")
        await runtime.idle()
        assert len(await runtime.tickets()) == 2
    assert "would make a cycle" in results(ann.requests[-1])[0].content


async def test_nesting_is_limited(opened):
    async with opened(Script()) as runtime:
        parent_id = None
        for _ in range(5):
            parent_id = (await runtime.create_ticket("Deeper", parent_id=parent_id)).id
        with pytest.raises(InvalidInput, match="at most 5 deep"):
            await runtime.create_ticket("Too deep", parent_id=parent_id)


async def test_a_parent_that_makes_a_child_at_every_wake_runs_out_of_wakes(opened):
    model = per_wake(lambda _: [call("create_ticket", title="More", assignee="ann")])
    options = {"others": [agent("ann", Script())], "limits": Limits(chain_wakes=4)}
    async with opened(model, *ticket_tools, **options) as runtime:
        await runtime.create_ticket("Ship", assignee="coder")
        await runtime.idle()
        assert [each.status for each in await runtime.tickets()] == ["completed"] * 5
    assert "A person must start" in results(model.requests[-1])[-1].content


async def test_subagents_and_read_only_modes_make_no_tickets(opened):
    model = Script([call("task", prompt="Help")], "Helped.", "Done.")
    async with opened(model, *ticket_tools) as runtime:
        await ask(await runtime.conversation("c"))
        await ask(await runtime.conversation("r", mode="review"))
    top, subagent, _, review = map(tool_names, model.requests)
    assert "create_ticket" in top
    assert not {"create_ticket", "delegate_ticket"} & (subagent | review)


async def test_a_delegated_ticket_keeps_the_restrictions_and_metadata_of_its_origin(opened):
    model = per_wake(lambda _: [call("create_ticket", title="Push", assignee="ann")])
    denial = Rule("deny", effect="networkEgress")
    async with opened(model, *ticket_tools, others=[agent("ann", Script())]) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        await chat.set_rules([denial, Rule("allow", effect="gitPush")])
        await ask(chat, metadata={"customer": 7})
        await runtime.idle()
        theirs = await runtime.conversation((await runtime.tickets())[0].conversation)
        assert (await theirs.info()).rules == (denial,)
        assert (await theirs.messages())[0].metadata == {"customer": 7}


async def test_an_agent_reaches_no_ticket_of_another_conversation(opened):
    model = Script()
    async with opened(model, *ticket_tools, others=[agent("ann", Script())]) as runtime:
        secret = await runtime.create_ticket("Secret")
        taking = call("delegate_ticket", ticket_id=secret.id, assignee="ann")
        model.turns = [[call("list_tickets"), taking], "Done."]
        await ask(await runtime.conversation("c", agent="coder"))
        assert (await runtime.ticket(secret.id)).assignee is None
    listed, taken = results(model.requests[-1])
    assert listed.content == "No tickets." and taken.is_error


async def test_a_call_that_is_rerun_after_a_kill_makes_one_ticket(opened):
    program = """
    async def main():
        model = Script([call("create_ticket", title="Once")])
        agents = [Agent(name="coder", model=model, tools=ticket_tools)]
        async with Runtime.open(DATA, agents=agents, after_tool=lambda *_: die()) as runtime:
            await ask(await runtime.conversation("c"))
    """
    run_until_killed(opened.data, program)
    async with opened(model := Script(), *ticket_tools) as runtime:
        await runtime.idle()
        [ticket] = await runtime.tickets()
    assert ticket.id in results(model.requests[0])[0].content


async def test_cancelling_stops_the_runs_of_the_whole_family(opened):
    gate = Gate()
    async with opened(Script([gate])) as runtime:
        parent = await runtime.create_ticket("Parent")
        await runtime.create_ticket("Child", parent_id=parent.id, assignee="coder")
        await gate.reached.wait()
        await runtime.cancel_ticket(parent.id)
        await runtime.idle()
        assert len(await runtime.tickets(status="cancelled")) == 2
        assert [log.stop_reason for log in await runtime.runs()] == ["stopped"]


@pytest.mark.parametrize(("actor", "message"), [("tickets", "Poll"), ("usher", "Look")])
@virtual_time
async def test_crashes_of_the_actors_lose_no_wake_and_repeat_none(opened, actor, message):
    async with opened(Script()) as runtime:
        for skip in range(3):
            opened.machine.crash(actor, message, skip)
            for _ in range(3):
                await runtime.create_ticket("Fix it", assignee="coder")
                await runtime.idle()
        assert len(await runtime.runs()) == len(published(runtime, TicketFinished)) == 9


async def test_tickets_are_paged_filtered_and_made_once_for_a_key(opened):
    async with opened(Script()) as runtime:
        async with anyio.create_task_group() as tasks:
            for n in range(20):
                tasks.start_soon(lambda n=n: runtime.create_ticket("T", key=str(n % 5)))
        first = await runtime.tickets(limit=3)
        assert len(await runtime.tickets(before=first[-1].id)) == 2
        await runtime.assign_ticket(first[0].id, "coder")
        await runtime.idle()
        assert len(await runtime.tickets(status="open")) == 4
        assert len(await runtime.tickets(status="completed", assignee="coder")) == 1


async def test_bad_input_stores_nothing(opened):
    async with opened(Script()) as runtime:
        with pytest.raises(NotFound, match="no agent 'nobody'"):
            await runtime.create_ticket("T", assignee="nobody")
        with pytest.raises(NotFound, match="no ticket 'x'"):
            await runtime.create_ticket("T", parent_id="x")
        with pytest.raises(InvalidInput, match="title"):
            await runtime.create_ticket(" ")
        with pytest.raises(InvalidInput, match="inProgress"):
            await runtime.tickets(status="busy")
        assert await runtime.tickets() == []


async def test_nothing_crosses_workspaces_and_deleting_erases(opened):
    gate = Gate()
    others = [agent("ann", Script([gate]), workspace="other")]
    async with opened(Script("Private reply."), others=others) as runtime:
        other = runtime.workspace("other")
        theirs = await other.create_ticket("Private plan", assignee="ann")
        with pytest.raises(NotFound):
            await runtime.ticket(theirs.id)
        await gate.reached.wait()
        await other.delete()
        mine = await runtime.create_ticket("Private title", assignee="coder")
        await runtime.idle()
        await (await runtime.conversation(mine.conversation)).delete()
        assert (await runtime.ticket(mine.id)).summary == ""
        await runtime.delete_ticket(mine.id)
        assert b"Private" not in stored_bytes(runtime)


async def test_a_wake_for_a_missing_agent_waits_for_an_open_that_has_it(opened):
    async with opened(Script([Gate()]), limits=Limits(shutdown_grace_s=0)) as runtime:
        ticket = await runtime.create_ticket("Fix it", assignee="coder")
    async with opened() as runtime:
        [(log, why)] = await runtime.idle()
        assert log.ticket_id == ticket.id and "no agent 'coder'" in why
    async with opened(model := Script(), recover=False) as runtime:
        mine = await runtime.create_ticket("Mine", assignee="coder")
        await runtime.wait_for_ticket(mine.id)
        assert len(model.requests) == 1
        await runtime.idle()
        assert (await runtime.ticket(ticket.id)).status == "completed"


def test_the_blocking_runtime_has_tickets(tmp_path):
    with blocking.Runtime.open(tmp_path / "data", agents=[agent("ann", Script())]) as runtime:
        ticket = runtime.create_ticket("Fix it", assignee="ann")
        assert runtime.wait_for_ticket(ticket.id).delivered


async def test_a_cancel_ends_the_follow_ups_of_the_tickets_agent(opened):
    gate = Gate()
    model = Script([call("schedule_follow_up", text="Poll", every_s=60)], [gate])
    async with opened(model, *follow_up_tools) as runtime:
        ticket = await runtime.create_ticket("Watch it", assignee="coder")
        await gate.reached.wait()
        await runtime.cancel_ticket(ticket.id)
        assert [each.status for each in await runtime.follow_ups()] == ["cancelled"]


async def test_an_agent_that_is_stopped_and_told_to_go_on_completes_its_ticket(opened, caplog):
    gate = Gate()
    async with opened(Script([gate], "Mended.")) as runtime:
        ticket = await runtime.create_ticket("Fix it", assignee="coder")
        await gate.reached.wait()
        await (chat := await runtime.conversation(ticket.conversation)).stop()
        assert (await runtime.wait_for_ticket(ticket.id)).status == "open"
        assert "nobody is at work on it" in caplog.text
        await chat.send("Go on.")
        done = await runtime.wait_for_ticket(ticket.id)
    assert (done.status, done.summary) == ("completed", "Mended.")


async def test_a_wake_that_cannot_start_is_logged_with_the_reason(opened, caplog):
    others = [agent("ann", "anthropic:claude-sonnet-4-5")]
    async with opened(others=others, env={"ANTHROPIC_API_KEY": ""}) as runtime:
        await runtime.create_ticket("Fix it", assignee="ann")
        [(_, why)] = await runtime.idle()
    assert f"cannot start. {why}" in caplog.text
