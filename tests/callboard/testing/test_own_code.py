import asyncio

from callboard import Agent, Text, ToolCall, ToolResult, tool
from callboard.testing import FunctionModel, Simulation


@tool(read_only=True)
async def nap(on_asyncio: bool) -> str:
    if on_asyncio:
        await asyncio.sleep(1)
    return "rested"


def broken(on_asyncio=False, arguments=dict, **options):
    async def script(request):
        if isinstance(request.messages[-1], ToolResult):
            yield Text("Done.")
        else:
            yield ToolCall("", "nap", arguments(on_asyncio=on_asyncio))

    agent = Agent(name="a", model=FunctionModel(script), tools=[nap])
    return {each.invariant for each in Simulation([agent], **options).run(0, faults=[]).violations}


def test_a_hook_may_rewrite_results():
    assert broken(after_tool=lambda *_: "redacted") == set()


def test_code_that_cannot_work_fails_the_seed():
    assert broken(arguments=list) == {"models_work"}
    assert broken(on_asyncio=True) == {"tools_work"}
