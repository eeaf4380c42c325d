import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest
from mcp import Client

from callboard import McpServer
from callboard.adapters.mcp_client import session
from tests.adapters.mcp_client.support import answers, losses
from tests.support import Script, ask, call, results

pytestmark = pytest.mark.anyio

ENV = {"SUMS": "s3cret-token"}
ADD = ("add", {"a": 2, "b": 3})


@contextmanager
def serving(listener):
    script, number = Path(__file__).with_name("http_server.py"), listener.fileno()
    with subprocess.Popen([sys.executable, script, str(number)], pass_fds=[number]) as process:
        try:
            yield process
        finally:
            process.kill()


def declared(listener):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    return McpServer(url=url, headers={"Authorization": "Bearer ${SUMS}"})


@pytest.fixture(scope="module")
def sums():
    with socket.create_server(("127.0.0.1", 0)) as listener, serving(listener):
        yield declared(listener)


async def test_a_tool_is_called_with_the_declared_headers(opened, sums):
    good, bad = await answers(opened, sums, ADD, ("add", {"a": "two"}), env=ENV)
    assert good.content == "5"
    assert bad.is_error


async def test_a_wrong_token_fails_the_run_with_the_status(opened, sums):
    async with opened(Script(), mcp_servers={"s": sums}, env={"SUMS": "wrong"}) as runtime:
        assert "HTTP 401" in (await ask(await runtime.conversation("c"))).summary


async def test_too_large_an_answer_fails_only_its_own_call(opened, sums, monkeypatch):
    monkeypatch.setattr(session, "MAX_MESSAGE_BYTES", 1_000_000)
    big, after = await answers(opened, sums, "big", ADD, env=ENV)
    assert "more than 1,000,000 bytes" in big.content
    assert after.content == "5"


async def test_a_server_that_is_not_listening_fails_the_run(opened):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        async with opened(Script(), mcp_servers={"s": declared(reserved)}, env=ENV) as runtime:
            assert "did not start" in (await ask(await runtime.conversation("c"))).summary


@pytest.mark.parametrize(("anyio_backend", "protocol"), [("trio", "legacy"), ("asyncio", "auto")])
async def test_a_server_that_dies_in_a_call_is_used_again_once_it_is_back(
    opened, monkeypatch, protocol
):
    monkeypatch.setattr(session, "Client", partial(Client, mode=protocol))
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as servers:

        async def start():
            servers.enter_context(serving(listener))

        await start()
        add = call("mcp__s__add", a=2, b=3)
        model = Script(call("mcp__s__die"), [start, add], add, "Done.")
        async with opened(model, mcp_servers={"s": declared(listener)}, env=ENV) as runtime:
            await ask(await runtime.conversation("c"))
    cut, first, second = results(model.requests[-1])
    assert "outcome is unknown" in cut.content
    assert second.content == "5"
    if protocol == "legacy":  # Only the older protocol has sessions to lose.
        assert "nothing was run" in first.content
        assert len(losses(opened)) == 1
    else:
        assert first.content == "5"
