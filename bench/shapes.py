"""Shapes of run that nothing was tuned to. Each one's agent is in a workspace of that name."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from callboard import Text, ToolCall, tool
from callboard.load import RunShape, scripted_agent
from callboard.machine import Machine
from callboard.testing import FunctionModel


class SlowDisk(Machine):
    @asynccontextmanager
    async def disk(self, data: Path, wait_s: float) -> AsyncIterator:
        async with super().disk(data, wait_s) as disk:
            commit = disk.commit
            disk.commit = lambda *batch: (time.sleep(0.005), commit(*batch))
            yield disk


def _plain(n: int) -> str:
    return str(n)


async def _delegating(request):
    top = request.messages[0].text == "Go" and not request.turn
    for part in [ToolCall("", "task", {"prompt": f"Part {n}"}) for n in range(10)] * top:
        yield part
    yield Text("Done.")


_standard = scripted_agent(RunShape())
_others = [tool(_plain, name=f"tool_{n}") for n in range(29)]
_BY_WORKSPACE = {
    "standard": _standard,
    "read-only": scripted_agent(RunShape(read_only=True)),
    "plain": scripted_agent(RunShape(), [(_plain, {"n": 1})]),
    "large": scripted_agent(RunShape(result_chars=65_536)),
    "many-tools": replace(_standard, tools=[*_standard.tools, *_others]),
    "subagents": replace(_standard, model=FunctionModel(_delegating)),
}
AGENTS = [replace(agent, workspace=name) for name, agent in _BY_WORKSPACE.items()]
ON_THIS_DISK = {"agents": AGENTS}
ON_SLOW_DISK = {"agents": AGENTS, "machine": SlowDisk()}
