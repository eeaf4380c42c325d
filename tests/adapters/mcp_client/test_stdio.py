import json
import os
import signal
import sys

import anyio
import pytest

from callboard import Agent, InvalidInput, McpServer, Rule, tool
from callboard.actors import mcp_server
from callboard.adapters.mcp_client import session
from tests.adapters.mcp_client.support import (
    answers,
    calling,
    ends,
    keepers,
    losses,
    running,
    wayward,
)
from tests.isolation.support import running as running_with
from tests.support import (
    Script,
    ask,
    call,
    events_of,
    git_repo,
    results,
    run_until_killed,
    tool_names,
    until,
)

pytestmark = pytest.mark.anyio

SECRET = "hunter2-0123456789"


async def test_the_real_git_server_is_used_and_its_being_killed_is_survived(opened, tmp_path):
    repo = git_repo(tmp_path / "repo", {"a.txt": "a"})
    server = McpServer(command=sys.executable, args=["-m", "mcp_server_git", "-r", str(repo)])

    async def kill():
        [child] = [each for each in running_with(str(repo)) if each.ppid() == os.getpid()]
        os.kill(child.pid, signal.SIGKILL)
        with anyio.fail_after(10):
            while not opened.machine.crashes:
                await anyio.sleep(0.01)

    model = Script(
        call("mcp__git__git_log", repo_path=str(repo)),
        [kill, call("mcp__git__git_create_branch", repo_path=str(repo), branch_name="fix")],
        call("mcp__git__git_reset", repo_path=str(repo)),
        "Done.",
    )
    async with opened(model, mcp_servers={"git": server}) as runtime:
        assert not await keepers(runtime)
        assert (await ask(await runtime.conversation("c"))).delivered
        [keeper] = await keepers(runtime)
    log, branch, reset = results(model.requests[-1])
    assert "Start" in log.content
    assert not branch.is_error
    assert (repo / ".git/refs/heads/fix").exists()
    assert "Denied" in reset.content  # The server calls it destructive, and nobody can approve.
    assert ":git:" in keeper.name
    assert keeper.restarts == 1
    assert "code 137" in losses(opened)[0]


async def test_a_call_cut_off_by_a_dying_server_is_unknown_and_not_repeated(opened, tmp_path):
    server = wayward(env={"CALLS": str(tmp_path / "calls"), "SERVICE_PASSWORD": "${PW}"})
    first, cut, second = await answers(opened, server, "pid", "die", "pid", env={"PW": SECRET})
    assert cut.is_error
    assert "outcome is unknown" in cut.content
    assert "code 3" in cut.content
    assert "out of memory [redacted]" in cut.content
    assert int(first.content) != int(second.content)
    assert (tmp_path / "calls").read_text().split() == ["pid", "die", "pid"]
    assert SECRET not in losses(opened)[0]


async def test_a_server_that_cannot_come_back_fails_calls_without_running_them(opened, tmp_path):
    once = f'mkdir {tmp_path}/once && exec "$@"'
    server = McpServer(command="sh", args=["-c", once, "sh", sys.executable, *wayward().args])
    _, later = await answers(opened, server, "die", "pid")
    assert later.content.startswith("Nothing was run. MCP server 's' did not start.")
    assert len(losses(opened)) >= 2


async def test_an_endless_message_ends_the_server(opened, monkeypatch):
    monkeypatch.setattr(session, "MAX_MESSAGE_BYTES", 500_000)
    flooded, after = await answers(opened, wayward(), "flood", "pid")
    assert "more than 500,000 bytes" in flooded.content
    assert not after.is_error
    assert len(losses(opened)) == 1


async def test_a_slow_call_reports_progress_and_times_out_and_is_cancelled(
    opened, tmp_path, fast_forward
):
    model = calling("pid", "hang", "pid")
    server = wayward(timeout_s=30, env={"CALLS": str(tmp_path / "calls")})
    async with opened(model, mcp_servers={"s": server}) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        async for event in run.events():
            if getattr(event, "partial", False):
                fast_forward(30)
        partial = [e.content for e in await events_of(run) if getattr(e, "partial", False)]
    before, slow, after = results(model.requests[-1])
    assert "did not finish within 30 s" in slow.content
    assert before.content == after.content
    assert partial == ["working"]
    assert "cancelled" in (tmp_path / "calls").read_text()


async def test_a_run_stops_in_the_middle_of_a_call(opened):
    async with opened(calling("hang"), mcp_servers={"s": wayward()}) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await until(run, "toolResult")
        await run.stop()
        assert (await run.wait()).stop_reason == "stopped"


@pytest.mark.parametrize(
    ("server", "why"),
    [
        (McpServer(command="no-such-program"), "No such file"),
        (
            McpServer(command="sh", args=["-c", "echo bad key >&2; exit 2"]),
            "2. Its last words: bad",
        ),
        (McpServer(command="sh", args=["-c", "cat >/dev/null"], start_timeout_s=0.1), "within 0.1"),
        (wayward(env={"A": "${NOT_SET_ANYWHERE}"}), "NOT_SET_ANYWHERE is not set"),
        (wayward(exclude_tools=["wype"]), "no tool 'wype'"),
    ],
)
async def test_a_server_that_cannot_start_fails_each_run_and_says_why(opened, server, why):
    model = Script()
    async with opened(model, mcp_servers={"s": server}) as runtime:
        chat = await runtime.conversation("c")
        for log in [await ask(chat), await ask(chat)]:
            assert log.status == "error"
            assert "MCP server 's' did not start" in log.summary
            assert why in log.summary
    assert not model.requests


async def test_what_is_left_out_is_reported(opened):
    servers = {"gone": McpServer(command="no-such-program", required=False), "s": wayward()}
    async with opened(Script(), mcp_servers=servers) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        said = [e.message for e in await events_of(run) if getattr(e, "code", "") == "mcp"]
        assert (await run.wait()).delivered
    assert "'gone' did not start" in said[0]
    assert "'broken' of MCP server 's' is left out" in said[1]


async def test_a_child_gets_only_the_allowed_environment_and_secrets_are_masked(opened):
    env = {"OPENAI_API_KEY": "sk-0123456789abcdef", "PW": SECRET, "OTHER": "x", "ZONE": "eu-west-1"}
    server = wayward(env={"A": "${env:PW}", "B": "${UNSET_HERE:-5}", "C": "${ZONE}"})
    [result] = await answers(opened, server, "env", env=env)
    seen = json.loads(result.content)
    assert (seen["A"], seen["B"], seen["C"]) == ("[redacted]", "5", "eu-west-1")
    assert "PATH" in seen
    assert not seen.keys() & env.keys()
    stored = b"".join(each.read_bytes() for each in opened.data.rglob("*") if each.is_file())
    assert b"eu-west-1" in stored
    assert SECRET.encode() not in stored


async def test_results_carry_text_images_and_structured_content_within_bounds(opened):
    image = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
    sound = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    note = {"type": "resource", "resource": {"uri": "note:1", "text": "Hello"}}
    as_text = {"type": "text", "text": '{"n": 1}'}
    mixed, once, failed, long, half, refused = await answers(
        opened,
        wayward(max_result_chars=500),
        ("give", {"content": [image, sound, note], "structuredContent": {"n": 1}}),
        ("give", {"content": [as_text], "structuredContent": {"n": 1}}),
        ("give", {"content": [as_text], "isError": True}),
        ("echo", {"text": "x", "times": 1_000_000}),
        ("echo", {"text": "cut", "half": 1}),
        "refuse",
    )
    assert mixed.attachments[0].data.startswith(b"\x89PNG")
    assert "audio/wav content was left out" in mixed.content
    assert mixed.content.endswith('[note:1]\nHello\n{"n":1}')
    assert once.content == failed.content == '{"n": 1}'
    assert failed.is_error
    assert len(long.content) <= 500
    assert half.content == "cut\ufffd"
    assert (refused.is_error, refused.content) == (True, "The server says: No such thing")


async def test_names_that_providers_refuse_are_mapped_both_ways(opened):
    async def caller():
        specs = model.requests[0].tools
        [spec] = [each for each in specs if each.name.startswith("mcp__s__files_list_")]
        model.turns[0].append(call(spec.name, **dict.fromkeys(spec.parameters["properties"], 3)))

    model = Script([caller], "Done.")
    async with opened(model, mcp_servers={"s": wayward(tools=["files*"])}) as runtime:
        await ask(await runtime.conversation("c"))
    assert results(model.requests[1])[0].content == "('files.list', {'$top': 3})"
    assert len([name for name in tool_names(model.requests[0]) if "mcp" in name]) == 2


async def test_calls_pass_the_hooks_and_the_rules(opened, tmp_path):
    server = wayward(env={"CALLS": str(tmp_path / "calls")}, effects={"echo": ["gitPush"]})
    pushed, hooked, wiped, looked = await answers(
        opened,
        server,
        ("echo", {"text": "x"}),
        "pid",
        "wipe",
        "look",
        rules=[Rule("deny", effect="gitPush")],
        approver=lambda approval: approval.effects == ("fileDelete",),
        before_tool=lambda call, context: "Not that." if call.name == "mcp__s__pid" else None,
        after_tool=lambda call, result, context: result.content.upper(),
    )
    assert "deny gitPush" in pushed.content
    assert "Not that." in hooked.content
    assert (wiped.content, looked.content) == ("('WIPE', {})", "('LOOK', {})")
    assert (tmp_path / "calls").read_text().split() == ["wipe", "look"]


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({}, set()),
        ({"trust_read_only_hints": True}, {"mcp__s__look"}),
        ({"read_only": ["pid"]}, {"mcp__s__pid"}),
    ],
)
async def test_a_read_only_mode_offers_only_what_the_user_vouches_for(opened, options, offered):
    model = Script()
    async with opened(model, mcp_servers={"s": wayward(**options)}) as runtime:
        await ask(await runtime.conversation("c", mode="review"))
    assert {name for name in tool_names(model.requests[0]) if "mcp" in name} == offered


async def test_the_stable_prompt_does_not_depend_on_the_order_of_a_listing(opened):
    model = Script()
    for name in "ab":
        async with opened(model, mcp_servers={"s": wayward()}) as runtime:
            await ask(await runtime.conversation(name))
    first, second = model.requests
    assert "mcp__s__echo" in first.stable_system
    assert first.stable_system == second.stable_system
    assert first.tools == second.tools


async def test_a_server_is_shared_within_a_workspace_and_never_beyond(opened):
    model = Script(*[call("mcp__s__pid"), "Done."] * 3)
    async with opened(models=[model]) as runtime:
        for workspace, name in [("a", "one"), ("a", "two"), ("b", "one")]:
            space = runtime.workspace(workspace)
            await space.put_agent(Agent(name=name, model=model, mcp_servers={"s": wayward()}))
            await ask(await space.conversation(name, agent=name))
        one, two, other = (results(request)[0].content for request in model.requests[1::2])
        assert one == two != other
        await runtime.workspace("a").delete()
        assert not running(one)
        assert running(other)


async def test_a_subagent_has_the_tools_too(opened):
    model = Script(call("task", prompt="Ask"), call("mcp__s__pid"), "Done.")
    async with opened(model, mcp_servers={"s": wayward()}) as runtime:
        await ask(await runtime.conversation("c"))
    assert results(model.requests[2])[0].content.isdigit()


async def test_a_stored_agent_keeps_its_references_and_refuses_written_secrets(opened):
    model = calling("env")
    async with opened(models=[model]) as runtime:
        literal = {"s": wayward(env={"API_TOKEN": SECRET})}
        with pytest.raises(InvalidInput, match="secret written out in API_TOKEN"):
            await runtime.put_agent(Agent(name="a", model=model, mcp_servers=literal))
        referring = {"s": wayward(env={"API_TOKEN": "${PW}"})}
        await runtime.put_agent(Agent(name="a", model=model, mcp_servers=referring))
    async with opened(models=[model], env={"PW": SECRET}) as runtime:
        await ask(await runtime.conversation("c"))
    assert '"API_TOKEN": "[redacted]"' in results(model.requests[1])[0].content


async def test_a_users_tool_cannot_take_the_name_of_a_servers(opened):
    with pytest.raises(InvalidInput, match="Rename mcp__s__pid"):
        await answers(
            opened,
            wayward(),
            others=[
                Agent(
                    name="b",
                    model=Script(),
                    mcp_servers={"s": wayward()},
                    tools=[tool(lambda: 1, name="mcp__s__pid")],
                )
            ],
        )


async def test_an_idle_server_is_stopped_and_started_again_when_needed(opened, monkeypatch):
    monkeypatch.setattr(mcp_server, "IDLE_S", 0.1)

    async def idle():
        await ends(results(model.requests[1])[0].content)

    model = Script(call("mcp__s__pid"), [idle, call("mcp__s__pid")], "Done.")
    async with opened(model, mcp_servers={"s": wayward()}) as runtime:
        await ask(await runtime.conversation("c"))
    first, second = results(model.requests[-1])
    assert int(first.content) != int(second.content)


async def test_a_close_ends_a_stubborn_server_and_its_daemons(opened):
    server, daemon = await answers(opened, wayward("--stubborn"), "pid", "daemon")
    assert not running(server.content)
    await ends(daemon.content)


async def test_a_server_does_not_outlive_a_runtime_that_is_killed(tmp_path):
    run_until_killed(
        tmp_path / "data",
        """
        from tests.adapters.mcp_client.support import wayward
        async def note(): open(DATA + ".pid", "w").write(results(model.requests[1])[0].content)
        model = Script(call("mcp__s__pid"), [note, die])
        async def main():
            agent = Agent(name="a", model=model, mcp_servers={"s": wayward("--stubborn")})
            async with Runtime.open(DATA, agents=[agent]) as runtime:
                await ask(await runtime.conversation("c"))
        """,
    )
    await ends((tmp_path / "data.pid").read_text())
