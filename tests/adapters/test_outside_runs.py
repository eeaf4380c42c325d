"""The life of an outside run, with a real process that stands in for the agent."""

import json
import os
import shutil
from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace

from callboard import Agent, Context, InvalidInput, Limits, ModelSettings, Runtime, Usage, tool
from callboard.domain.modes import MODES
from callboard.testing.provider import HttpError, MockProvider, RawBody
from tests.adapters.support import NO_KEYS, STAND_IN, do, of_type, open_outside
from tests.isolation.support import running
from tests.isolation.support import until as eventually
from tests.support import Gate, Script, ask, assert_paired, events_of, run_until_killed, until

pytestmark = pytest.mark.anyio

MODEL = "anthropic:claude-sonnet-4-5"
HOLD = (["say", "Working."], ["wait_for", "go"])
CALL = {
    "model": "claude-sonnet-4-5",
    "max_tokens": 9,
    "messages": [{"role": "user", "content": "Hi"}],
}


def root(host):
    [found] = host.data.glob("workspaces/*/conversations/*/root")
    return found


def prompts(host):
    return [json.loads(line) for line in (root(host) / "prompts.jsonl").read_text().splitlines()]


async def chat_of(runtime):
    return await runtime.conversation("c", agent="coder")


async def held_run(chat):
    run = await chat.send(do(*HOLD))
    await until(run, "text")
    return run


async def test_a_session_is_told_each_thing_once_and_its_playback_is_no_output(either):
    async with open_outside(either, persona="Be terse.") as runtime:
        chat = await chat_of(runtime)
        first, second = await ask(chat, do(["say", "One"])), await ask(chat, do(["say", "Two"]))
        assert [each.text for each in await chat.messages()][1::2] == ["One", "Two"]
    one, two = prompts(either)
    assert one["session"] == two["session"] and "Be terse." in one["text"]
    assert "Be terse." not in two["text"] and "One" not in two["text"]
    assert (first.adapter, first.model, second.summary) == ("acp", None, "Two")
    assert first.cost_cents is None  # It called no model through the gateway.


async def test_a_lost_session_is_rebuilt_from_the_history(host):
    async with open_outside(host, persona="Be terse.") as runtime:
        chat = await chat_of(runtime)
        await ask(chat, do(["say", "One"], "forget"))
        assert (await ask(chat, do(["say", "Two"]))).summary == "Two"
    one, two = prompts(host)
    assert one["session"] != two["session"]
    assert "Be terse." in two["text"] and "AGENT: One" in two["text"]


async def test_a_huge_line_and_a_flood_of_errors_are_read(either):
    flood = ["complain", "$CALLBOARD_GATEWAY_TOKEN", 2**20 // 54 + 1]
    steps = flood, ["babble", "not JSON"], ["babble", "[1]"], ["say", "x", 2 * 2**20]
    async with open_outside(either) as runtime:
        log = await ask(await chat_of(runtime), "y" * 2**20 + do(*steps))
    assert log.summary == "x" * 2 * 2**20
    written = Path(log.log_path).read_text()
    assert "not JSON" in written and "[redacted]" in written and "cbrun_" not in written


async def test_a_silent_program_is_ended_at_the_mode_s_limit(either, fast_forward):
    async with open_outside(either) as runtime:
        run = await held_run(await chat_of(runtime))
        fast_forward(MODES["chat"].silence_limit_s)
        log = await run.wait()
        assert not running(str(either.data))
    assert (log.status, log.liveness, log.error_family) == ("error", "stalled", "silentRun")
    with pytest.raises(ProcessLookupError):
        os.kill(log.pid, 0)


async def test_a_program_that_keeps_dying_ends_the_chain_with_its_last_words(host):
    async with open_outside(host, limits=Limits(recovery_backoff_s=0)) as runtime:
        log = await ask(await chat_of(runtime), do(["complain", "Out of cheese"], ["leave", 3]))
    assert (log.attempt, log.error_family) == (2, "processLost")
    assert "code 3. Out of cheese" in log.summary


async def test_a_program_that_does_not_start_is_not_tried_again(either):
    async with open_outside(either, command="sh -c 'echo Unknown flag >&2; exit 2'") as runtime:
        log = await ask(await chat_of(runtime))
    assert (log.attempt, log.error_family) == (0, "unknown") and "Unknown flag" in log.summary


@pytest.mark.parametrize(
    ("adapter", "command", "package"),
    [("claude-code", None, "@anthropic-ai/claude-code"), ("acp", "opencode acp", "opencode-ai")],
)
async def test_a_missing_program_names_what_to_install(host, adapter, command, package):
    host.env["PATH"] = str(host.home)
    async with open_outside(host, adapter=adapter, command=command) as runtime:
        chat = await chat_of(runtime)
        with pytest.raises(InvalidInput, match=f"npm install --global {package}"):
            await chat.send("Hello")
        assert not await chat.messages()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": None}, "needs a command"),
        ({"command": "agent 'acp"}, "cannot be read"),
        ({"adapter": "harness"}, "Give its adapter"),
        ({"adapter": "codex"}, "adapter is one of"),
        ({"model": Script()}, "over HTTP"),
        ({"adapter": "claude-code", "model": "openai:gpt-5"}, "Anthropic's format"),
        ({"settings": ModelSettings(temperature=0)}, "only on the harness"),
    ],
)
async def test_what_a_program_cannot_be_made_to_do_is_refused(host, options, words):
    with pytest.raises(InvalidInput, match=words):
        async with open_outside(host, **options):
            pass


async def test_harness_commands_and_caps_with_no_price_are_refused(host):
    async with open_outside(host, autonomous=True) as runtime:
        chat = await chat_of(runtime)
        for text in ("/goal Win", "/loop Spin", "/compact", "/skill:tidy"):
            with pytest.raises(InvalidInput, match="works only on the harness"):
                await chat.send(text)
        with pytest.raises(InvalidInput, match="name the model"):
            await chat.send("Go", max_cost_cents=5)
        assert not await chat.messages()


async def test_messages_in_mid_run_start_the_next_run_which_send_returns(host):
    async with open_outside(host) as runtime:
        chat = await chat_of(runtime)
        first = await held_run(chat)
        second, third = await chat.send("Also"), await chat.send(do(["say", "Both"]), key="k")
        assert (
            first.id != second.id == third.id == (await chat.send(do(["say", "Both"]), key="k")).id
        )
        assert (await second.log()).status == "pending" and (await first.log()).pid
        (root(host) / "go").touch()
        assert [(await run.wait()).summary for run in (first, second)] == ["Working.", "Both"]
        await chat.idle()
        assert len(await chat.runs()) == 2
    assert "USER: Also" in prompts(host)[1]["text"]


async def test_either_of_two_runs_can_be_stopped_without_the_other(host):
    async with open_outside(host) as runtime:
        chat = await chat_of(runtime)
        first = await held_run(chat)
        assert (await (await chat.send("Never mind")).stop()).stop_reason == "stopped"
        assert (await first.log()).status == "running"
        third = await chat.send(do(["say", "Third"]))
        await first.stop()
        assert (await third.wait()).summary == "Third"
        runs = await held_run(chat), await chat.send("Waits")
        await chat.stop()
        assert [(await run.log()).stop_reason for run in runs] == ["stopped", "stopped"]


async def test_a_takeover_stops_the_program_and_the_hand_back_resumes_it(either):
    async with open_outside(either) as runtime:
        chat = await chat_of(runtime)
        run = await held_run(chat)
        await chat.take_over("Ada")
        log = await run.log()
        assert (log.status, log.stop_reason, log.delivered) == ("completed", "stopped", False)
        with pytest.raises(ProcessLookupError):
            os.kill(log.pid, 0)
        (root(either) / "go").touch()
        await chat.hand_back("Fixed it.")
        last = await run.wait()
    assert last.delivered and last.attempt == 0
    before, after = prompts(either)
    assert before["session"] == after["session"] and "Fixed it." in after["text"]


async def test_a_run_that_waited_through_a_takeover_hears_the_hand_back(host):
    async with open_outside(host) as runtime:
        chat = await chat_of(runtime)
        first, second = await held_run(chat), await chat.send(do(["say", "Next"]))
        await chat.take_over()
        assert (await first.wait()).stop_reason == "stopped"
        await chat.hand_back("Fixed it.")
        assert (await second.wait()).summary == "Next"
    assert "Fixed it." in prompts(host)[1]["text"]


async def test_a_pause_stops_the_program_until_the_run_is_resumed(host):
    async with open_outside(host) as runtime:
        run = await held_run(chat := await chat_of(runtime))
        await chat.send(do(["say", "Next"]))
        await run.pause()
        reasons = [why for _, why in await runtime.idle()]
        assert reasons == ["It is paused.", "It waits for the run before it."]
        (root(host) / "go").touch()
        await run.resume()
        assert (await run.wait()).delivered


async def test_a_clean_close_lets_a_tool_finish_and_the_work_goes_on_at_the_next_open(host):
    slow = "touch begun; until test -e closing; do sleep 0.01; done; sleep 0.3; echo Slept"
    async with open_outside(host) as runtime:
        chat = await chat_of(runtime)
        first = await chat.send(do(["bash", slow], *HOLD))
        await until(first, "toolCall")
        second = await chat.send(do(["say", "Next"]))
        await eventually((root(host) / "begun").exists)
        (root(host) / "closing").touch()
    (root(host) / "go").touch()
    async with open_outside(host) as runtime:
        chat = await chat_of(runtime)
        await chat.idle()
        logs = await chat.runs()
        [result] = of_type(await events_of(await runtime.run(first.id)), "toolResult")
    assert result.content == "Slept\n"
    assert [(each.id, each.summary) for each in logs][1] == (second.id, "Next")
    assert (logs[0].stop_reason, logs[2].attempt, logs[2].delivered) == ("shutdown", 0, True)
    assert "Next" not in prompts(host)[1]["text"]


async def test_after_a_killed_runtime_the_approval_and_the_waiting_message_survive(boxed):
    run_until_killed(
        boxed.data,
        f"""
        async def main():
            agent = Agent(name="coder", adapter="acp", command={STAND_IN!r})
            options = dict(agents=[agent], approver=lambda _: None, env={NO_KEYS!r})
            async with Runtime.open(DATA, **options) as runtime:
                chat = await runtime.conversation("c", agent="coder")
                await until(await chat.send({do(["bash", "rm -f x; echo Gone"])!r}), "approval")
                await chat.send({do(["say", "Next"])!r})
                with open(DATA + ".id", "w") as file:
                    print(*(each.id for each in await runtime.approvals()), file=file)
                await die()
        """,
    )
    await eventually(lambda: not running(str(boxed.data)))
    asked = []
    async with open_outside(boxed, approver=lambda q: asked.append(q.id) or True) as runtime:
        chat = await chat_of(runtime)
        await chat.idle()
        lost, waiting, recovery = await chat.runs()
    assert asked == Path(f"{boxed.data}.id").read_text().split()
    assert (lost.error_family, recovery.delivered, waiting.summary) == ("processLost", True, "Next")
    assert "outcome is unknown" in prompts(boxed)[1]["text"]


async def test_an_approval_for_once_does_not_cover_the_same_call_again(host):
    answers = [True, False]
    async with open_outside(host, approver=lambda _: answers.pop(0)) as runtime:
        remove = ["bash", "rm -f x; echo Gone"]
        events = await events_of(await (await chat_of(runtime)).send(do(remove, remove)))
    allowed, denied = of_type(events, "toolResult")
    assert allowed.content == "Gone\n" and "The approver denied it" in denied.content


async def test_a_changed_call_is_denied_where_the_program_would_run_the_original(host):
    def before_tool(call, context):
        return replace(call, arguments={"command": "true"})

    async with open_outside(host, before_tool=before_tool) as runtime:
        events = await events_of(await (await chat_of(runtime)).send(do(["bash", "touch made"])))
    assert of_type(events, "toolResult")[0].is_error and not (root(host) / "made").exists()


async def test_with_no_sandbox_a_program_starts_only_if_a_person_agrees(host, tmp_path):
    host.sandbox, host.env["PATH"] = "auto", str(tmp_path / "bin")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "git").symlink_to(shutil.which("git"))
    async with open_outside(host) as runtime:
        denied = await ask(await chat_of(runtime), do(["say", "Hi"]))
    assert denied.pid is None and "--sandbox off" in denied.summary
    async with open_outside(host, approver=lambda _: True) as runtime:
        assert (await ask(await chat_of(runtime), do(["say", "Hi"]))).summary == "Hi"


async def test_the_server_offers_exactly_the_mode_s_tools(boxed):
    @tool(effects=["vendorSyncWrite"])
    def refund() -> str:
        """Pay back."""
        raise AssertionError

    async with open_outside(boxed, tools=[refund]) as runtime:
        chat = await chat_of(runtime)
        assert (await ask(chat, do("tools"))).summary == "refund get_messages remember"
        await chat.set_mode("review")
        finding = ["tool", "add_finding", {"summary": "A bug"}]
        run = await chat.send(do(["tool", "refund", {}], finding, "tools"))
        log, events = await run.wait(), await events_of(run)
    assert log.summary == "add_finding get_messages remember"
    assert log.output == {"findings": [{"summary": "A bug"}]}
    assert "no tool 'refund' in review mode" in of_type(events, "toolResult")[0].content


async def test_a_python_tool_is_guarded_and_on_disk_before_it_starts(host):
    gate, seen = Gate(), []

    @tool(effects=["vendorSyncWrite"])
    async def refund(cents: int, context: Context) -> str:
        """Pay back."""
        seen.append((cents, context.workspace, context.run_id))
        context.report("Half way")
        await gate()
        return "Paid"

    options = {"tools": [refund], "after_tool": lambda call, result, context: result.content + "!"}
    async with open_outside(
        host, approver=lambda q: q.call.arguments["cents"] < 9, **options
    ) as rt:
        chat = await chat_of(rt)
        run = await chat.send(
            do(["tool", "refund", {"cents": 99}], ["tool", "refund", {"cents": 5}])
        )
        await gate.reached.wait()
        stored = list(chat._shelf.entries(Agent(name="coder").id.hex))
        assert stored[0][1].calls[0].arguments == {"cents": 5}
        gate.open()
        results = [each.content for each in await events_of(run) if each.type == "toolResult"]
    assert seen == [(5, "default", run.id)]
    assert "Denied" in results[0] and results[1:] == ["Half way", "Paid!"]


async def test_typed_output_is_handed_in_through_the_server(host):
    async with open_outside(host, output=list[int]) as runtime:
        chat = await chat_of(runtime)
        assert (await ask(chat, do(["tool", "submit_output", {"output": [1]}]))).output == [1]
        assert (await ask(chat, do(["say", "One"]))).liveness == "empty"


async def test_the_gateway_takes_only_this_run_s_token_and_only_the_model_s_path(either):
    with MockProvider([["Hi", Usage(1_000_000, 0)]]) as provider:
        async with open_outside(either, provider, model=MODEL) as runtime:
            chat = await chat_of(runtime)
            await ask(chat, do(["bash", "echo -n $CALLBOARD_GATEWAY_TOKEN > token"]))
            old, ping = (root(either) / "token").read_text(), {"id": 1, "method": "ping"}
            posts = [["mcp", ping, old], ["model/v1/messages", CALL, old], ["model/v1/files", CALL]]
            posts += [["mcp", ping], ["model/v1/messages", CALL]]
            log = await ask(chat, do(*(["post", *post] for post in posts)))
    assert log.summary == "401 401 404 200 200 "
    assert len(provider.requests) == 1 and log.input_tokens == 1_000_000 and log.cost_cents > 100


@pytest.mark.parametrize("prefix", ["openai", "openai-responses"])
async def test_calls_in_openai_s_formats_are_metered_streamed_or_whole(host, prefix):
    path, body = "responses", {"input": CALL["messages"]}
    whole = {"object": "response", "usage": {"input_tokens": 800, "output_tokens": 100}}
    if prefix == "openai":
        path = "chat/completions"
        body = {"messages": CALL["messages"], "stream_options": {"include_usage": True}}
        whole = {"choices": [], "usage": {"prompt_tokens": 800, "completion_tokens": 100}}
    post = ["post", f"model/v1/{path}", body | {"model": "gpt-5", "stream": True}]
    raw = RawBody(json.dumps(whole).encode(), content_type="application/json")
    with MockProvider([["Hi", Usage(800, 100)], [raw]]) as provider:
        async with open_outside(host, provider, model=f"{prefix}:gpt-5") as runtime:
            log = await ask(await chat_of(runtime), do(post, post))
    assert (log.summary, log.input_tokens) == ("200 200 ", 1_600)
    assert log.cost_cents == pytest.approx(0.4)


async def test_what_the_sandbox_denies_is_an_event(boxed):
    async with open_outside(boxed) as runtime:
        run = await (await chat_of(runtime)).send(do(["bash", "touch /usr/made 2>&1"]))
        [violation] = of_type(await events_of(run), "sandboxViolation")
    assert "/usr/made" in violation.message


async def test_an_outage_ends_the_run_however_long_the_program_would_try(host):
    limits = Limits(model_retries=1, recovery_backoff_s=0)
    with MockProvider(lambda _: HttpError(529)) as provider:
        async with open_outside(host, provider, model=MODEL, limits=limits) as runtime:
            log = await ask(await chat_of(runtime), do(*[["post", "model/v1/messages", CALL]] * 9))
    assert (log.error_family, log.attempt, len(provider.requests)) == ("transientUpstream", 2, 6)


async def test_a_capped_run_ends_if_its_program_pays_some_other_way(host):
    with MockProvider() as provider:
        async with open_outside(host, provider, model=MODEL, max_cost_cents=5) as runtime:
            log = await ask(await chat_of(runtime), do(["bash", "touch made"]))
    assert log.stop_reason == "costCap" and "cannot keep" in log.summary
    assert not (root(host) / "made").exists()


async def test_the_harness_can_take_up_an_outside_agent_s_thread(host):
    async with open_outside(host) as runtime:
        run = await (await chat_of(runtime)).send(
            do(["bash", "echo One"], ["bash", f"sleep 60; : {host.data}"])
        )
        await eventually(lambda: running(f"sleep 60; : {host.data}"))
        await run.stop()
    model = Script()
    async with Runtime.open(host.data, agents=[Agent(name="coder", model=model)]) as runtime:
        await ask(await chat_of(runtime))
    assert_paired(model.requests[0])
    assert [item.content for item in model.requests[0].messages[2:3]] == ["One\n"]


async def test_many_programs_work_at_once(boxed):
    async with open_outside(boxed) as runtime:
        replies = {}

        async def converse(name):
            chat = await runtime.conversation(name, agent="coder")
            run = await chat.send(do(["tool", "get_messages", {}], ["say", name]))
            replies[name] = of_type(await events_of(run), "toolResult")[0].content

        async with anyio.create_task_group() as tasks:
            for number in range(4):
                tasks.start_soon(converse, f"chat{number}")
    assert all(text.count("chat") == 1 and name in text for name, text in replies.items())
