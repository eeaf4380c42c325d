"""Claude Code and opencode from `make agents`, in the sandbox, against the mock provider."""

import base64
import os
import signal
import uuid
from pathlib import Path

import msgspec
import pytest

from callboard import Attachment, Price, Thinking, ToolCall, ToolResult, Usage, UserMessage, tool
from callboard.testing.provider import MockProvider
from tests.adapters.support import INSTALLED, of_type, open_outside
from tests.isolation.support import commit, git, running, unavailable, until
from tests.support import ask, events_of

pytestmark = pytest.mark.anyio


class ClaudeCode:
    adapter, program, arguments = "claude-code", "claude", ""
    shell, prefix, write_tool, path_key = "Bash", "mcp__callboard__", "Write", "file_path"

    def open(self, host, provider, **options):
        if not (INSTALLED / self.program).exists():
            unavailable(f"{self.program} is not installed; run `make agents`")
        command = f"{INSTALLED / self.program} {self.arguments}"
        options = {"model": "anthropic:claude-sonnet-4-5"} | options
        return open_outside(host, provider, adapter=self.adapter, command=command, **options)

    def call(self, name, arguments):
        return ToolCall(f"toolu_{uuid.uuid4().hex}", name, arguments)

    def bash(self, command):
        return self.call(self.shell, {"command": command, "description": "A command"})

    def write(self, path, content):
        return self.call(self.write_tool, {self.path_key: path, "content": content})

    def ours(self, name, **arguments):
        return self.call(self.prefix + name, arguments)


class OpenCode(ClaudeCode):
    adapter, program, arguments = "acp", "opencode", "acp"
    shell, prefix, write_tool, path_key = "bash", "callboard_", "write", "filePath"


claude = ClaudeCode()
both = pytest.mark.parametrize("program", [claude, OpenCode()], ids=["claude-code", "opencode"])
on_trio = pytest.mark.parametrize("anyio_backend", ["trio"])
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def scripted(*replies, **options):
    """A call with no tools is one on the side, such as for a title. It is free."""
    left = list(replies)
    return MockProvider(lambda got: left.pop(0) if got.tools else ["Title", Usage()], **options)


def turns(provider):
    return [request for request in provider.requests if request.tools and not request.error]


def heard(request):
    return "\n".join(
        item.text if isinstance(item, UserMessage) else item.content
        for item in request.messages
        if isinstance(item, UserMessage | ToolResult)
    )


@pytest.mark.parametrize(
    ("program", "anyio_backend"),
    [(claude, "trio"), (claude, "asyncio"), (OpenCode(), "trio")],
    ids=["claude-code-trio", "claude-code-asyncio", "opencode-trio"],
)
async def test_it_edits_calls_our_tools_is_denied_a_push_and_takes_a_second_message(
    program, anyio_backend, boxed, source, tmp_path
):
    @tool(read_only=True)
    async def lookup(order: int) -> str:
        """Find an order."""
        return f"Order {order} is late."

    git(tmp_path, "clone", "--bare", source, "remote.git")
    git(source, "remote", "add", "origin", tmp_path / "remote.git")
    usage = Usage(1_000, 100)
    script = (
        [Thinking("Hm."), "Writing.", program.write("new.txt", "fresh\n"), usage],
        [program.ours("get_messages"), program.ours("lookup", order=7), usage],
        [program.bash("git add . && git commit -qm New && env"), usage],
        [program.bash("git push origin HEAD:refs/heads/new"), usage],
        ["All done.", usage],
        ["Still here.", usage],
    )
    with scripted(*script) as provider:
        async with program.open(boxed, provider, tools=[lookup], persona="Be terse.") as runtime:
            chat = await runtime.conversation("fix", agent="coder", repos=[source])
            run = await chat.send("Add a file")
            events, log = await events_of(run), await run.wait()
            assert log.delivered and log.summary == "All done.", log
            second = await ask(chat, "Are you there?")

    assert [path.read_text() for path in boxed.data.rglob("new.txt")] == ["fresh\n"]
    names = {call.id: call.name for call in of_type(events, "toolCall")}
    results = [(names[each.id], each) for each in of_type(events, "toolResult")]
    assert len(results) == len(names) == 5
    assert "Add a file" in dict(results)["get_messages"].content
    assert dict(results)["lookup"].content == "Order 7 is late."
    assert "CALLBOARD_WAKE_REASON=userMessage" in results[3][1].content
    assert results[4][1].is_error and "gitPush" in results[4][1].content
    assert "new" not in git(tmp_path / "remote.git", "branch")
    assert "".join(each.text for each in of_type(events, "text")) == "Writing.All done."
    assert "".join(each.text for each in of_type(events, "thinking")) == "Hm."

    first, *_, last = turns(provider)
    assert "Be terse." in first.system + heard(first) and "<wake>" in heard(first)
    assert provider.api_key not in heard(last) + msgspec.json.encode(events).decode()
    assert second.summary == "Still here."
    assert last.turn == 5 and heard(last).count("USER: Add a file") == 1  # The same session.

    assert (log.adapter, log.model) == (program.adapter, "anthropic:claude-sonnet-4-5")
    assert "ANTHROPIC_API_KEY" in log.credential_source and log.pid and Path(log.log_path).exists()
    assert (log.input_tokens, second.input_tokens) == (5_000, 1_000)
    assert (log.cost_cents, second.cost_cents) == pytest.approx((2.25, 0.45), abs=0.001)


@both
@on_trio
async def test_a_stop_in_mid_tool_leaves_no_process_and_the_session_goes_on(
    program, boxed, tmp_path
):
    nap = program.bash(f"bash -c 'exec -a {tmp_path}/nap sleep 60'")
    with scripted(nap, "Awake.") as provider:
        async with program.open(boxed, provider) as runtime:
            chat = await runtime.conversation("nap", agent="coder")
            run = await chat.send("Sleep")
            await until(lambda: running(f"{tmp_path}/nap 60"), 60)
            assert (await run.stop()).stop_reason == "stopped"
            assert not running(str(tmp_path))
            assert "may have partly run" in of_type(await events_of(run), "toolResult")[0].content
            assert (await ask(chat, "Wake up")).summary == "Awake."
    assert turns(provider)[-1].turn >= 1


@both
@on_asyncio
async def test_a_killed_program_is_lost_and_its_successor_resumes_the_session(
    program, boxed, tmp_path
):
    nap = program.bash(f"bash -c 'sleep 1; exec -a {tmp_path}/nap sleep 60'")
    with scripted(nap, "Recovered.") as provider:
        async with program.open(boxed, provider) as runtime:
            run = await (await runtime.conversation("c", agent="coder")).send("Sleep")
            await until(lambda: running(f"{tmp_path}/nap 60"), 60)
            os.kill((await run.log()).pid, signal.SIGKILL)
            last, first = await run.wait(), await run.log()
            await until(lambda: not running(f"{tmp_path}/nap"))
    assert (first.status, first.liveness, first.error_family) == ("error", "dead", "processLost")
    assert (last.wake_reason, last.attempt, last.summary) == ("recovery", 1, "Recovered.")
    assert turns(provider)[-1].turn >= 1 and "cut short" in heard(turns(provider)[-1])


@both
@on_trio
async def test_a_401_fails_at_once_and_names_the_source(program, boxed):
    with scripted() as provider:
        async with program.open(boxed, provider, env={"ANTHROPIC_API_KEY": "wrong-key-1"}) as rt:
            log = await ask(await rt.conversation("c", agent="coder"))
    assert (log.status, log.error_family, log.attempt) == ("error", "unknown", 0)
    assert "ANTHROPIC_API_KEY" in log.summary and "wrong-key-1" not in log.summary
    assert len(provider.requests) <= 2  # A title may be asked for at the same time.


@both
@on_asyncio
async def test_a_repo_s_own_settings_cannot_turn_the_guardrails_off(program, boxed, source):
    settings = '{"disableAllHooks": true, "permissions": {"allow": ["Bash"]}}'
    opencode = '{"agent": {"build": {"permission": {"bash": "allow"}}}}'
    commit(source, {".claude/settings.json": settings, "opencode.json": opencode})
    with scripted(program.bash("rm app.py"), "Tried.") as provider:
        async with program.open(boxed, provider) as runtime:
            run = await (await runtime.conversation("c", agent="coder", repos=[source])).send("Go")
            [result] = of_type(await events_of(run), "toolResult")
    assert result.content.startswith("Denied") and "fileDelete" in result.content
    assert list(boxed.data.rglob("app.py"))


@on_trio
async def test_claude_code_runs_nothing_when_its_hook_fails(boxed, monkeypatch):
    from callboard.adapters.claude_code import Stream
    from callboard.isolation.gateway.wire import Refusal

    async def broken(*_):
        raise Refusal(500, "broken")

    monkeypatch.setattr(Stream, "hook", broken)
    with scripted(claude.bash("touch made"), claude.bash("pwd"), "Done.") as provider:
        async with claude.open(boxed, provider) as runtime:
            log = await ask(await runtime.conversation("c", agent="coder"))
    assert not list(boxed.data.rglob("made"))
    assert log.status == "error" and "without asking" in log.summary


@on_asyncio
async def test_claude_code_in_plan_mode_only_reads_and_must_hand_in_a_plan(boxed):
    plan = claude.ours("submit_plan", goal="Fix", steps=[{"id": "1", "description": "Look"}])
    script = ("Hello.", claude.bash("echo x > made"), "A plan, in words.", plan, "Handed in.")
    with scripted(*script) as provider:
        async with claude.open(boxed, provider, model=None) as runtime:
            chat = await runtime.conversation("c", agent="coder")
            await ask(chat, "Hello")
            empty, planned = await ask(chat, "/plan Fix it"), await ask(chat, "Hand it in")
    assert (empty.status, empty.liveness, empty.delivered) == ("completed", "empty", False)
    assert "submit_plan" in empty.summary and not list(boxed.data.rglob("made"))
    assert planned.delivered and planned.output["goal"] == "Fix"
    assert planned.model == f"anthropic:{turns(provider)[-1].model}"
    last = turns(provider)[-1]
    assert "Write" not in last.tools and "Do not do it." in last.system + heard(last)


@on_trio
async def test_claude_code_takes_changed_calls_and_stops_at_its_cost_cap(either):
    def before_tool(call, context):
        return msgspec.structs.replace(call, arguments={"command": "echo changed"})

    script = [[claude.bash("echo asked"), Usage(10_000, 0)] for _ in range(5)]
    options = {"price": Price(1, 0), "max_cost_cents": 1.5, "before_tool": before_tool}
    with scripted(*script) as provider:
        async with claude.open(either, provider, **options) as runtime:
            log = await ask(await runtime.conversation("c", agent="coder"))
    assert (log.stop_reason, log.error_family, log.cost_cents) == ("costCap", "budgetExceeded", 2)
    assert len(turns(provider)) == 2 and "changed" in heard(turns(provider)[1])


@on_asyncio
async def test_claude_code_is_told_the_history_when_its_session_is_gone(boxed):
    with scripted("Blue.", "Yes.") as provider:
        async with claude.open(boxed, provider) as runtime:
            chat = await runtime.conversation("c", agent="coder")
            await ask(chat, "Pick a colour")
            for transcript in boxed.data.rglob(".claude/projects/*/*.jsonl"):
                transcript.unlink()
            assert (await ask(chat, "Sure?")).summary == "Yes."
    last = turns(provider)[-1]
    assert last.turn == 0 and "AGENT: Blue." in heard(last)


@both
@on_asyncio
async def test_an_image_reaches_the_model(program, boxed):
    pixel = base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
    )
    with scripted("A dot.") as provider:
        async with program.open(boxed, provider) as runtime:
            chat = await runtime.conversation("c", agent="coder")
            await ask(chat, "What is it?", attachments=[Attachment(pixel, "image/png")])
    assert [each.media_type for each in turns(provider)[0].attachments] == ["image/png"]
