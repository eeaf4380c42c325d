import pytest

from callboard import InvalidInput, NotFound, OrchestrationFinished
from tests.support import Script, ask, call, said
from tests.work_support import BROKEN, agent, published

pytestmark = pytest.mark.anyio

PLAN = call("submit_plan", goal="Ship", steps=[{"id": "a", "description": "Write it"}])


def proposing(*tickets):
    roles = [{"name": name, "duty": "Work"} for name in dict.fromkeys(t["role"] for t in tickets)]
    proposal = call(
        "propose_orchestration", goal="Ship", roles=roles, tickets=list(tickets), budget_cents=50
    )
    return Script([proposal], "Proposed.")


def ticket(id, role, **fields):
    return {"id": id, "title": id, "role": role, **fields}


async def proposed(runtime):
    return (await ask(await runtime.conversation("c", agent="coder", mode="orchestrate"))).id


async def test_approving_a_plan_goes_back_to_chat_and_carries_it_out_once(opened):
    async with opened(model := Script([PLAN], "Planned.", [PLAN], "Better.", "Built.")) as runtime:
        chat = await runtime.conversation("c")
        old, new = await ask(chat, "/plan Ship"), await ask(chat, "Improve it")
        with pytest.raises(InvalidInput, match="newer plan"):
            await runtime.approve_plan(old.id)
        started = await runtime.approve_plan(new.id, note="Be quick.")
        await chat.idle()
        again = await runtime.approve_plan(new.id)
        with pytest.raises(InvalidInput, match="no plan"):
            await runtime.approve_plan(started.id)
        assert (await chat.info()).mode == "chat"
    assert (again.id, again.mode, again.summary) == (started.id, "chat", "Built.")
    assert "Write it" in said(model.requests[-1])[-1]


async def test_an_approved_proposal_hands_out_its_tickets_in_order_and_ends(opened):
    model = proposing(
        ticket("test", "tester", parent="all", depends_on=["build"]),
        ticket("build", "ann", parent="all"),
        ticket("all", "lead"),
    )
    bob = Script("Tested.")
    others = [agent("ann", Script("Built it.")), agent("bob", bob), agent("lead", Script())]
    async with opened(model, others=others) as runtime:
        found = await runtime.orchestration(await proposed(runtime))
        assert (found.status, await runtime.tickets()) == ("proposed", [])
        with pytest.raises(NotFound, match="role 'tester'"):
            await runtime.approve_orchestration(found.id)
        for _ in range(2):
            await runtime.approve_orchestration(found.id, cast={"tester": "bob"}, by="Kim")
        with pytest.raises(InvalidInput, match="another cast"):
            await runtime.approve_orchestration(found.id, cast={"tester": "ann"})
        ended = await runtime.wait_for_orchestration(found.id)
        assert [each.status for each in await runtime.tickets()] == ["completed"] * 3
        assert [log.wake_reason for log in await runtime.runs(agent="lead")] == [
            "childCompleted"
        ] * 2
        assert len(published(runtime, OrchestrationFinished)) == 1
    assert (ended.status, ended.delivered, ended.decided_by) == ("completed", True, "Kim")
    assert "Built it." in said(bob.requests[0])[0]
    assert "- bob" in model.requests[0].system


async def test_a_failed_ticket_cancels_what_depends_on_it_and_fails_the_orchestration(opened):
    model = proposing(ticket("a", "ann"), ticket("b", "ann", depends_on=["a"]))
    async with opened(model, others=[agent("ann", Script(BROKEN))]) as runtime:
        found = await runtime.approve_orchestration(await proposed(runtime))
        assert (await runtime.wait_for_orchestration(found.id)).status == "failed"
        assert (await runtime.ticket(found.tickets["b"])).status == "cancelled"


async def test_a_rejected_proposal_starts_nothing_and_goes_with_its_conversation(opened):
    async with opened(proposing(ticket("a", "coder"))) as runtime:
        found = await runtime.reject_orchestration(await proposed(runtime))
        with pytest.raises(InvalidInput, match="rejected"):
            await runtime.approve_orchestration(found.id)
        assert await runtime.orchestrations(status="rejected") == [found]
        await (await runtime.conversation("c")).delete()
        assert await runtime.orchestrations() == await runtime.tickets() == []
