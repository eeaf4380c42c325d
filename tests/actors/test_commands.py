import pytest

from callboard import Agent, Busy, InvalidInput, Limits, ModelError, Usage
from callboard.domain.commands import mentions
from tests.actors.test_prompt import write_skill
from tests.support import Gate, Script, ask, call, codes_of, events_of, results, said

pytestmark = pytest.mark.anyio


async def test_todo_is_handled_before_dispatch(opened):
    async with opened(model := Script()) as runtime:
        chat = await runtime.conversation("c")
        for text in ("/todo add milk", "/TODO eggs and ham", "/todo bread", "/todo remove 3"):
            await chat.send(text)
        events = await events_of(await chat.send("/todo done 1"))
        assert events[0].text == events[1].log.summary == "1. [x] milk\n2. [ ] eggs and ham"
        with pytest.raises(InvalidInput, match="no item 9"):
            await chat.send("/todo done 9")
        assert (await chat.messages(), await chat.runs(), model.requests) == ([], [], [])
    async with opened(model) as runtime:
        assert "eggs" in (await ask(await runtime.conversation("c"), "/todo")).summary


async def test_plan_sets_the_mode_for_this_turn_and_later_ones(opened):
    async with opened(model := Script()) as runtime:
        chat = await runtime.conversation("c")
        logs = [await ask(chat, text) for text in ("/plan the move", "And then?")]
        assert (await chat.messages())[0].text == "/plan the move"
    assert [log.mode for log in logs] == ["plan", "plan"]
    assert said(model.requests[0]) == ["the move"]
    assert "<identity>" in model.requests[0].system


async def test_skills_are_commands_and_a_built_in_wins(opened, tmp_path):
    for name in ("deploy", "plan"):
        folder = write_skill(tmp_path / "skills", name, f"Steps to {name}.")
    (folder / "deploy" / "hosts.txt").write_text("alpha")
    (folder / "broken").mkdir()
    (folder / "broken" / "SKILL.md").write_text("No front matter.")
    async with opened(model := Script(), skills=[folder]) as runtime:
        chat = await runtime.conversation("c")
        for text in ("/deploy now", "/skill:plan it", "/usr/bin/env is missing", "/unknown x"):
            run = await chat.send(text)
            assert "skill" in await codes_of(run)  # The broken one never just vanishes.
        with pytest.raises(InvalidInput, match=r"no skill 'broken'.*broken"):
            await chat.send("/skill:broken")
        assert (await chat.info()).mode == "chat"
        heard = said(model.requests[-1])
        model.requests.clear()
        model.turns = (
            [call("use_skill", name="deploy"), call("use_skill", name="deploy", file="hosts.txt")],
            "Ok",
        )
        await ask(chat)
    assert heard[0].endswith("Steps to deploy.\n\nnow") and "Steps to plan." in heard[1]
    assert heard[2:] == ["/usr/bin/env is missing", "/unknown x"]
    assert [result.content for result in results(model.requests[1])] == [
        "Steps to deploy.",
        "alpha",
    ]


async def test_a_customer_cannot_start_a_goal_and_commands_can_be_turned_off(opened):
    other = Agent(name="admin", model=Script())
    async with opened(model := Script("Ask @admin."), others=[other]) as runtime:
        chat = await runtime.conversation("c", agent="coder", members=[])
        await ask(chat, "/goal spend it all")
        assert await chat.goal() is None
        chat = await runtime.conversation("d", agent="coder")
        await ask(chat, "/plan @admin", commands=False)
        await chat.idle()
        assert [(log.agent, log.mode) for log in await chat.runs()] == [("coder", "chat")]
    assert [said(request) for request in model.requests] == [
        ["/goal spend it all"],
        ["/plan @admin"],
    ]
    assert other.model.requests == []


@pytest.mark.parametrize(
    ("text", "called"),
    [
        ("@ann and @Bob, then @ann.", ("ann", "bob")),
        ("@ann-marie", ("ann-marie",)),
        ("x@ann.com @ann/package @annie `@ann` @ann.example\n```\n@bob\n```", ()),
    ],
)
def test_what_counts_as_a_mention(text, called):
    assert mentions(text, ["ann", "bob", "ann-marie"]) == called


async def test_a_mention_wakes_an_agent_who_hears_the_talk_so_far(opened):
    reviewer = Agent(name="reviewer", role="finds faults", model=Script("Fine."))
    model = Script("Written.", "Thanks.")
    async with opened(model, others=[reviewer]) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        await ask(chat, "Write it")
        assert (await ask(chat, "@reviewer look", author="Ada")).agent == "reviewer"
        await ask(chat, "Well?")
    (request,) = reviewer.model.requests
    assert said(request) == ["Write it", "[coder] Written.", "[Ada] @reviewer look"]
    assert "Called by Ada" in request.system and "@coder" in request.system
    assert said(model.requests[1])[1:] == ["[Ada] @reviewer look", "[reviewer] Fine.", "Well?"]


async def test_agents_work_side_by_side_with_one_live_run_each(opened):
    first, second = Gate(), Gate()
    other = Agent(name="other", model=Script([second, "B"]))
    async with opened(Script([first, "A"]), others=[other]) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        await chat.send("@coder @other go")
        await first.reached.wait()
        await second.reached.wait()
        await chat.send("@other @coder more")
        first.open()
        second.open()
        await chat.idle()
        assert [(log.agent, log.turns) for log in await chat.runs()] == [("coder", 2), ("other", 2)]


async def test_a_chain_of_agents_waking_each_other_is_bounded(opened):
    other = Agent(name="other", model=Script("Over to @coder"))
    async with opened(
        Script("Over to @other"), others=[other], limits=Limits(agent_wakes=5)
    ) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        for total in (6, 12):
            await chat.send("Go")
            await chat.idle()
            logs = await chat.runs()
            assert len(logs) == total
        assert "wakeLimit" in await codes_of(await runtime.run(logs[-1].id))
    assert "Called by the agent coder" in other.model.requests[0].system


async def test_a_retry_is_a_new_run_in_the_same_tree(opened):
    model = Script(ModelError("No.", "refused"), [gate := Gate(), "Done."])
    async with opened(model) as runtime:
        failed = await (await runtime.conversation("c")).send("Go")
        await failed.wait()
        again = await failed.retry()
        with pytest.raises(Busy):
            await failed.retry()
        gate.open()
        log, tree = await again.wait(), await again.tree()
    assert (log.parent_run_id, log.attempt, log.delivered) == (failed.id, 1, True)
    assert (tree.log.id, [each.log.id for each in tree.attempts]) == (failed.id, [again.id])
    assert "This is a retry" in model.requests[1].system


async def test_a_command_with_a_key_takes_effect_once(opened):
    async with opened(Script()) as runtime:
        chat = await runtime.conversation("c")
        for text, key in [("/todo a", "1"), ("/todo b", "2"), ("/todo remove 1", "3")] * 2:
            handle = await chat.send(text, key=key)
        assert (await handle.tree()).log.summary == "1. [ ] b"
        assert len({(await chat.send("/compact", key="4")).id for _ in range(2)}) == 1


async def test_a_messages_cap_covers_the_agents_that_it_wakes(opened):
    other = Agent(name="other", model=Script(["Over to @coder", Usage(cost_cents=10)]))
    async with opened(Script(["Over to @other", Usage(cost_cents=10)]), others=[other]) as runtime:
        chat = await runtime.conversation("c", agent="coder")
        await chat.send("Go", max_cost_cents=25)
        await chat.idle()
        assert [log.cost_cents for log in await chat.runs()] == [10, 10, 10]
