"""The least of a run that a tool needs."""

import anyio

from callboard.domain.events import ToolCall
from callboard.harness.context import Context


class Host:
    def __init__(self, workplace=None):
        self.workplace = workplace
        self.reports = []

    async def in_thread(self, function):
        return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)

    def report(self, call_id, text):
        self.reports.append(text)


async def run_tool(tool, arguments, host=None):
    context = Context("space", "chat", "agent", "run", "call-1", {}, "deps", host or Host())
    result = await tool.run(ToolCall("id-1", tool.spec.name, arguments), context)
    assert result.id == "id-1"
    return result
