import sys
from pathlib import Path

import anyio
import psutil

from callboard import McpFailure, McpServer
from tests.support import Script, ask, call, results

WAYWARD = str(Path(__file__).with_name("wayward_server.py"))


def wayward(*args, **options):
    return McpServer(command=sys.executable, args=["-S", WAYWARD, *args], **options)


def calling(*calls):
    """A model that makes each call, given as a name or as a name and arguments, in its own turn."""
    pairs = [(each, {}) if isinstance(each, str) else each for each in calls]
    return Script(*(call(f"mcp__s__{name}", **arguments) for name, arguments in pairs), "Done.")


async def answers(opened, server, *calls, **options):
    model = calling(*calls)
    async with opened(model, mcp_servers={"s": server}, **options) as runtime:
        log = await ask(await runtime.conversation("c"))
        assert log.delivered, log.summary
    return results(model.requests[-1])


async def keepers(runtime):
    return next(each for each in (await runtime.tree()).children if each.name == "mcp").children


def losses(opened):
    """Take the crashes that a dying server is meant to cause."""
    crashes = opened.machine.crashes
    assert all(isinstance(error, McpFailure) for _, error in crashes), crashes
    taken = [str(error) for _, error in crashes]
    crashes.clear()
    return taken


def running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def ends(pid):
    with anyio.fail_after(10):
        while running(pid):
            await anyio.sleep(0.01)
