import secrets
import signal
import subprocess
import sys
import tracemalloc

import anyio
import pytest

from callboard.domain.errors import InvalidInput, IsolationError
from callboard.domain.repo import Repo
from tests.isolation.support import AGENT_ID, assignment, need, running, sh, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def nap():
    """A long sleep that no other process shares. Whatever is left of it is ended."""
    command = f"sleep 300.{secrets.randbelow(10**9)}"
    yield command
    for process in running(command):
        process.kill()


def sleepers(nap):
    return [process for process in running(nap) if process.info["cmdline"][0] == "sleep"]


def tree_of(nap):
    """Three sleeps: in the group, out of it, and out of it with no parent."""
    return f"{nap} & setsid env -i {nap} & (setsid {nap} &); wait"


async def test_a_command_gives_merged_output_and_its_exit_code(either):
    seen = []
    async with either.run() as place:
        done = await place.shell(
            "cat; echo a; echo é >&2; exit 3", timeout_s=9, on_output=seen.append
        )
        killed = await place.shell("kill -TERM $$", timeout_s=9)
    assert (done.output, done.exit_code, done.timed_out) == ("a\né\n", 3, False)
    assert "".join(seen) == done.output
    assert killed.exit_code == 143


async def test_a_run_that_uses_no_files_touches_no_disk(either):
    async with either.run() as place:
        assert (await place.prepare(), await place.layout()) == ([], "")
        assert await place.changes_since(await place.snapshot()) == ""
    assert not either.data.exists()


async def test_a_gigabyte_of_output_takes_bounded_memory(host):
    seen = []
    async with host.run() as place:
        await sh(place, "true")
        tracemalloc.start()
        command = "echo first; yes 0123456789 | head -c 1000000000; echo last"
        done = await place.shell(command, timeout_s=100, on_output=seen.append)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert done.output.startswith("first\n") and done.output.endswith("last\n")
    assert "999,972,011 characters left out" in done.output
    assert peak < 5_000_000 and sum(map(len, seen)) < 200_000


async def test_a_background_child_neither_hangs_the_call_nor_outlives_the_run(either, nap):
    async with either.run() as place:
        assert await sh(place, f"{nap} & setsid {nap} & sleep 0.1; echo done") == "done"
    await until(lambda: not running(nap))


async def test_a_time_out_keeps_the_output_and_ends_the_tree(either, nap, fast_forward):
    async def run_out_of_time():
        await until(lambda: len(sleepers(nap)) == 3)
        fast_forward(200)

    async with either.run() as place, anyio.create_task_group() as tasks:
        tasks.start_soon(run_out_of_time)
        done = await place.shell(f"echo begun; {tree_of(nap)}", timeout_s=200)
        assert (done.output, done.exit_code, done.timed_out) == ("begun\n", None, True)
        await until(lambda: not running(nap))


async def test_a_stop_ends_the_tree_and_spares_another_command(either, nap):
    other = nap.replace("300.", "301.")
    async with either.run() as place, anyio.create_task_group() as outer:
        outer.start_soon(sh, place, other)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(sh, place, tree_of(nap))
            await until(lambda: len(sleepers(nap)) == 3 and sleepers(other))
            tasks.cancel_scope.cancel()
        await until(lambda: not running(nap))
        assert sleepers(other)
        outer.cancel_scope.cancel()


RUNTIME = """
import os, pathlib, sys, time, anyio
from callboard.isolation.site import Assignment, IsolationSettings, Site
async def main():
    settings = IsolationSettings(sandbox=sys.argv[2])
    site = Site(pathlib.Path(sys.argv[1]), env=os.environ, blocking=anyio.to_thread.run_sync,
                now=time.time, settings=settings)
    run = Assignment(workspace_id="w", conversation_id="c", run_id="r", agent_name="a", agent_id="")
    async with site:
        await site.workplace(run).shell(os.environ["COMMAND"], timeout_s=60)
anyio.run(main, backend="trio")
"""


async def test_no_child_survives_a_killed_runtime(either, nap):
    env = either.env | {"COMMAND": f"{nap} & (setsid {nap} &); wait"}
    argv = [sys.executable, "-c", RUNTIME, either.data, either.sandbox]
    with subprocess.Popen(argv, env=env) as runtime:
        try:
            await until(lambda: len(sleepers(nap)) == 2)
            async with either.site():  # The children of a live runtime are no strays.
                assert len(sleepers(nap)) == 2
        finally:
            runtime.send_signal(signal.SIGKILL)
    left_for_the_sweep = 1 if either.sandbox == "off" else 0
    await until(lambda: len(running(nap)) == left_for_the_sweep)
    async with either.site():
        await until(lambda: not running(nap))


async def test_the_environment_is_an_allow_list(either, source):
    either.env |= {"DATABASE_URL": "canary", "TZ": "Asia/Tokyo", "EXTRA": "passed"}
    either.env["https_proxy"] = "http://user:canary@127.0.0.1:9"
    repo = Repo(source, env={"PYTHONPATH": "${WORKTREE}/src"})
    wake = {"CALLBOARD_WAKE_REASON": "userMessage"}
    async with either.run(repo, env=wake, settings={"pass_env": ("EXTRA",)}) as place:
        text = await sh(place, "env")
        cwd = (await place.paths()).cwd
    env = dict(line.split("=", 1) for line in text.splitlines())
    assert "canary" not in text and env["HOME"] != str(either.home)
    assert (env["TZ"], env["EXTRA"], env["PYTHONPATH"]) == ("Asia/Tokyo", "passed", f"{cwd}/src")
    assert env["CALLBOARD_WAKE_REASON"] == "userMessage"


async def test_commits_are_by_the_agent_and_credit_the_requester(either, source):
    show = "git log -1 --format='%an <%ae>|%cn|%(trailers:only)'"
    async with either.run(source, requester="Asker <asker@example.com>") as place:
        await sh(place, "echo two > app.py; git add -A; git commit -m Fix; git commit --amend -C @")
        assert await sh(place, show) == (
            f"Coder (agent) <{AGENT_ID}@agents.control-center.local>|Coder (agent)|"
            "Co-Authored-By: Asker <asker@example.com>"
        )
    explicit = {"GIT_AUTHOR_NAME": "Release bot"}
    async with either.run(source, env=explicit, settings={"agent_email_domain": "x.test"}) as place:
        await sh(place, "git commit --allow-empty -m Again")
        assert await sh(place, show) == f"Release bot <{AGENT_ID}@x.test>|Coder (agent)|"


async def test_a_key_is_masked_even_when_it_is_printed_in_two_pieces(host):
    host.env["OPENAI_API_KEY"] = "sk-canary-0123456789"
    seen = []
    async with host.run() as place:
        command = "printf 'a sk-canary-01'; sleep 0.1; printf '23456789 sk-can'"
        done = await place.shell(command, timeout_s=9, on_output=seen.append)
    assert done.output == "".join(seen) == "a [redacted] sk-can"


async def test_commands_that_cannot_run_are_refused(host):
    async with host.run() as place:
        for command in ("echo \0", "#" * 200_000):
            with pytest.raises(InvalidInput, match="at most"):
                await sh(place, command)
    with pytest.raises(IsolationError, match="ended"):
        await sh(place, "true")
    async with host.run(read_only=True) as place:
        with pytest.raises(IsolationError, match="read-only"):
            await sh(place, "true")
    with pytest.raises(InvalidInput, match="not the id"):
        await host.site().workplace(assignment(conversation="../up")).paths()


async def test_a_spawned_program_has_pipes_and_its_own_gateway_route(either):
    async def greet(wire, request, target):
        await wire.reply(200, f"hello {target}".encode(), [])

    need("curl")
    script = 'read who; curl -sS -H "Authorization: Bearer $KEY" "$BASE/$who"; echo bye >&2'
    env = {"BASE": "${CALLBOARD_GATEWAY_URL}/model", "KEY": "${CALLBOARD_GATEWAY_TOKEN}"}
    async with (
        either.run() as place,
        place.spawn(["sh", "-c", script], env=env, routes={"model": greet}) as child,
    ):
        await child.stdin.send(b"v1/messages\n")
        assert await child.wait() == 0
        assert await child.stdout.receive() == b"hello v1/messages"
        assert await child.stderr.receive() == b"bye\n"
