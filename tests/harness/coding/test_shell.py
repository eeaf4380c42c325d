import os
import resource
import sys
import time

import anyio
import pytest

from callboard.domain.action import Action
from callboard.harness.coding import bash
from callboard.isolation.site import Assignment, Site
from tests.harness.tool_host import Host, run_tool

pytestmark = pytest.mark.anyio


@pytest.fixture
async def host(tmp_path):
    env = {"PATH": os.environ["PATH"]}
    run = Assignment(
        workspace_id="w", conversation_id="c", run_id="r", agent_name="a", agent_id="i"
    )
    async with Site(tmp_path, env=env, blocking=anyio.to_thread.run_sync, now=time.time) as site:
        workplace = site.workplace(run)
        yield Host(workplace)
        await workplace.aclose()


@pytest.mark.parametrize(
    ("command", "content", "is_error"),
    [
        ("echo out; echo err >&2", "out\nerr\n", False),
        ("echo out; exit 3", "out\n[Exit code 3.]", True),
        ("cat", "[No output.]", False),
    ],
)
async def test_a_command_gives_its_output_and_waits_for_no_input(host, command, content, is_error):
    result = await run_tool(bash, {"command": command}, host)
    assert (result.content, result.is_error) == (content, is_error)


async def test_a_command_that_never_ends_is_killed(host):
    result = await run_tool(bash, {"command": "sleep 1000", "timeout_s": 0.2}, host)
    assert result.is_error
    assert "Killed after 0.2 s" in result.content


async def test_a_gigabyte_of_output_is_bounded_everywhere(host):
    def peak_bytes():
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    before = peak_bytes()
    command = "echo first; yes | head -c 1000000000; echo last"
    result = await run_tool(bash, {"command": command}, host)
    assert result.content.startswith("first\n")
    assert result.content.endswith("last\n")
    assert len(result.content) <= 30_000
    assert 0 < len("".join(host.reports)) < 65_000
    assert peak_bytes() - before < 10**8


def test_the_action_has_the_command_line():
    assert bash.action({"command": "ls | wc"}) == Action(frozenset(["processSpawn"]), "ls | wc")
