import pytest

from tests.adapters.mcp_client.support import wayward
from tests.adapters.support import do, of_type, open_outside
from tests.support import events_of

pytestmark = pytest.mark.anyio


async def test_an_outside_agent_reaches_the_servers_through_the_guardrails(host):
    steps = ["tool", "mcp__s__echo", {"text": "Hello"}], ["tool", "mcp__s__wipe", {}]
    async with open_outside(host, mcp_servers={"s": wayward()}) as runtime:
        run = await (await runtime.conversation("c")).send(do(*steps))
        echoed, wiped = of_type(await events_of(run), "toolResult")
    assert echoed.content == "Hello"
    assert wiped.content.startswith("Denied")
