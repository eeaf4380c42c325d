import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard import Agent, coding_tools, tool
from callboard.actors.role import Role
from callboard.domain import prompt
from callboard.domain.agent import workspace_id
from callboard.domain.conversation import Finishing
from callboard.domain.modes import MODES
from callboard.harness import builtin
from tests.support import Script, ask, assert_paired, call, echo, git_repo, results, said

pytestmark = pytest.mark.anyio


def labels(system):
    return [section.label for section in prompt.split(system)]


def write_skill(folder, name, body="Follow these steps."):
    (folder / name).mkdir(parents=True)
    (folder / name / "SKILL.md").write_text(
        f"---\nname: {name}\ndescription: For {name}.\n---\n{body}"
    )
    return folder


async def test_the_sections_come_in_order_and_the_first_five_never_change(opened, tmp_path):
    repo = git_repo(tmp_path / "repo", {"AGENTS.md": "Use tabs."})
    model = Script(call("remember", fact="The port is 81."), "Done.")
    profile = {"system_prompt": "Be brief.", "role": "tester", "team_brief": "Ship it."}
    async with opened(
        model, echo, skills=[write_skill(tmp_path / "s", "deploy")], **profile
    ) as runtime:
        chat = await runtime.conversation("c", repos=[repo])
        await ask(chat, "One", author="Ada <ada@example.com>")
        preview = await chat.prompt("Two")
        await ask(chat, "Two")
    first, _, second = model.requests
    order = ["identity", "resources", "instructions", "skills", "contract", "wake", "mode"]
    assert (labels(first.system), labels(second.system)) == (order, [*order, "memory"])
    stable = first.stable_system
    assert labels(stable) == order[:5] and second.system.startswith(stable)
    ids = str(Agent(name="coder", model=model).id), str(workspace_id("default"))
    for text in (*ids, "Use tabs.", "Be brief.", "Your role is tester.", "Ship it.", "deploy: For"):
        assert text in stable
    assert (
        "Wake reason: userMessage" in first.system and f"Conversation id: {chat.id}" in first.system
    )
    assert "Co-Authored-By: Ada <ada@example.com>" in first.system
    assert "The port is 81." in second.system
    assert "".join(section.text for section in preview[:-1]) == second.system
    assert preview[-1].label == "conversation" and preview[-1].text.endswith("USER: Two")


async def test_an_empty_section_is_left_out(opened):
    async with opened(model := Script()) as runtime:
        await ask(await runtime.conversation("c"))
    assert labels(model.requests[0].system) == ["identity", "resources", "contract", "wake", "mode"]


@given(st.lists(st.sampled_from(["</memory>", "<mode>", "< / MODE >", "<wake x>", "\n", "<", "a"])))
def test_inserted_text_cannot_close_or_forge_a_section(pieces):
    text = prompt.section("memory", "x" + "".join(pieces))
    assert re.findall(r"(?i)<[\s/]*(memory|mode|wake)\b", text) == ["memory", "memory"]
    assert labels(text) == ["memory"]


@given(
    st.sampled_from(list(MODES)),
    st.lists(st.sampled_from([*coding_tools, echo]), unique=True),
    st.integers(0, 2),
    st.sampled_from([None, Finishing(), Finishing("make test")]),
    st.booleans(),
    st.sampled_from([None, int]),
    st.integers(0, 1),
)
def test_the_prompt_names_no_tool_that_the_run_lacks(
    mode, tools, depth, finish, sandboxed, output, subagents
):
    agent = Agent(name="a", model="openai:x", output=output, max_subagents=subagents)
    kit = Role(agent, tools).kit(mode, depth, finish, sandboxed)
    system = kit.stable_sections("") + kit.mode_section
    described = " ".join(spec.description for spec in kit.specs)
    for name in {*builtin.NAMES, *(each.spec.name for each in coding_tools)} - set(kit.tools):
        assert not re.search(rf"\b{name}\b", system), name
        assert f"`{name}`" not in described
    assert all(f"`{name}`" in kit.mode_section for name in kit.tools)


async def test_earlier_runs_are_cut_between_turns_and_the_live_run_is_sent_whole(opened):
    @tool(read_only=True)
    async def big(n: int) -> str:
        return "x" * 9_000

    model = Script(*[[call("big", n=n), call("big", n=-n)] for n in range(6)], "Done.")
    async with opened(model, big) as runtime:
        chat = await runtime.conversation("c")
        await ask(chat, "First")
        await ask(chat, "Second")
    whole, cut = model.requests[-2:]
    assert (len(results(whole)), len(results(cut))) == (12, 4)
    assert_paired(cut)
    assert "left out" in said(cut)[0] and said(cut)[1:] == ["Second"]
    for earlier, later in zip(model.requests[:6], model.requests[1:7], strict=True):
        assert later.messages[: len(earlier.messages)] == earlier.messages[:]
        assert later.memo is earlier.memo and later.system == earlier.system


@pytest.mark.parametrize("filler", [12, 70])
async def test_history_past_the_window_surfaces_and_can_be_searched(opened, filler):
    model = Script("Noted.")
    async with opened(model) as runtime:
        chat = await runtime.conversation("c")
        await ask(chat, "The staging password rotates every Tuesday.")
        for n in range(filler):
            await ask(chat, f"Filler {n} " + "lorem " * 1_000)
        model.requests.clear()
        model.turns = (
            [call("get_messages", query="rotates"), call("get_messages", before=3)],
            "Ok",
        )
        await ask(chat, "When does the staging password change?")
    assert "Tuesday" not in "".join(said(model.requests[0]))
    assert "Tuesday" in prompt.split(model.requests[0].system)[-1].text
    found, paged = (result.content for result in results(model.requests[1]))
    assert found.startswith("#1 user") and "Tuesday" in found
    assert re.findall(r"#(\d+) ", paged) == ["1", "2"]


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_a_paraphrase_is_recalled_by_meaning(opened):
    model = Script("Noted.")
    async with opened(model, recall=True) as runtime:
        chat = await runtime.conversation("c")
        await ask(chat, "My dog has been vomiting since yesterday.")
        for n in range(10):
            await ask(chat, f"Invoice {n}: " + "ledger " * 900)
        shelf = chat._shelf
        from callboard.harness.recall import Index

        index = Index(shelf.store, shelf.keys.search_index, runtime._stage.embedder)
        while not index.embedded_through():
            await ask(chat, "Invoice")
        await ask(chat, "Is that sick puppy any better?")
    assert "vomiting" in model.requests[-1].system


@pytest.mark.parametrize(
    ("scope", "seen"),
    [
        ("conversation", [True, False, False]),
        ("agent", [True, True, False]),
        ("workspace", [True] * 3),
    ],
)
async def test_facts_stay_within_the_memory_scope_and_die_with_their_conversation(
    opened, scope, seen
):
    model = Script(call("remember", fact="Customer 7 is in Oslo."), "Done.")
    other = Agent(name="other", model=model, memory_scope=scope)

    async def knows(name, agent):
        await ask(await runtime.conversation(name, agent=agent))
        return "Oslo" in model.requests[-1].system

    async with opened(model, memory_scope=scope, others=[other]) as runtime:
        await knows("a", "coder")
        assert [
            await knows("a", "coder"),
            await knows("b", "coder"),
            await knows("c", "other"),
        ] == seen
        await (await runtime.conversation("a")).delete()
        assert not await knows("b", "coder")


async def test_of_many_facts_those_that_bear_on_the_task_are_shown(opened):
    facts = ["The vault code is 4711.", *(f"Shelf {n} holds screws." for n in range(60))]
    model = Script(
        call("remember", fact=facts[0]), [call("remember", fact=f) for f in facts[1:]], "Ok"
    )
    async with opened(model) as runtime:
        chat = await runtime.conversation("c")
        await ask(chat)
        await ask(chat, "Open the vault")
    memory = prompt.split(model.requests[-1].system)[-1].text
    assert "4711" in memory and memory.count("\n- ") == 20
