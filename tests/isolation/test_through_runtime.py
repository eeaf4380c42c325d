"""The whole way: a scripted model, the real tools and the real runtime."""

import anyio
import msgspec
import pytest

from callboard import Agent, Runtime, Text, ToolCall, coding_tools
from callboard.domain.errors import InvalidInput
from callboard.isolation.credential_store import ApiKey, CredentialStore
from callboard.isolation.settings import IsolationSettings
from callboard.testing import FunctionModel
from tests.isolation.support import fingerprint, git, running, until

pytestmark = pytest.mark.anyio


def open_runtime(host, *commands):
    async def script(request):
        if request.turn < len(commands):
            yield ToolCall(f"call{request.turn}", "bash", {"command": commands[request.turn]})
        else:
            yield Text("Done.")

    agent = Agent(name="coder", model=FunctionModel(script), tools=coding_tools)
    settings = IsolationSettings(sandbox=host.sandbox)
    return Runtime.open(host.data, agents=[agent], env=host.env, isolation=settings)


async def test_a_run_commits_in_its_worktree_and_no_secret_is_recorded(either, source):
    either.env["OPENAI_API_KEY"] = "canary-environment-1"
    CredentialStore(either.data).put("anthropic", ApiKey("canary-store-1"))
    git(source, "remote", "add", "origin", "https://me:canary-password-1@git.invalid/a/b")
    before = fingerprint(source)
    pry = f"env; cat {either.data}/credentials.json {source}/.git/config"
    fix = "echo two > app.py; git commit -qam Fix; git log -1 --format=%an"
    async with open_runtime(either, pry, fix) as runtime:
        chat = await runtime.conversation("bug", agent="coder", repos=[source])
        run = await chat.send("Fix it")
        events = msgspec.json.encode([event async for event in run.events()]).decode()
        assert (await run.wait()).delivered
        assert "coder (agent)" in events and "CALLBOARD_WAKE_REASON=userMessage" in events
        assert "canary" not in events
        with pytest.raises(InvalidInput, match="1 unpushed commit"):
            await chat.delete()
        await chat.delete(force=True)
    assert not list(either.data.rglob("app.py")) and fingerprint(source) == before


async def test_stopping_a_run_ends_its_processes(either, tmp_path):
    async with open_runtime(either, f"(exec -a {tmp_path}/nap sleep 60) & wait") as runtime:
        chat = await runtime.conversation("nap", agent="coder")
        run = await chat.send("Sleep")
        await until(lambda: running(f"{tmp_path}/nap 60"))
        with anyio.fail_after(20):  # Well before the nap is over.
            await run.stop()
            await until(lambda: not running(f"{tmp_path}/nap"))
        assert (await run.wait()).stop_reason == "stopped"
