"""autogen-agentchat: a lone AssistantAgent, with no team runtime around it. It stores nothing."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ModelClientStreamingChunkEvent, ToolCallExecutionEvent
from autogen_core import FunctionCall
from autogen_core.models import CreateResult, FunctionExecutionResultMessage, RequestUsage
from autogen_core.tools import FunctionTool
from autogen_ext.models.replay import ReplayChatCompletionClient

from bench.script import HTTP_MODEL, NO_TURN_LIMIT, PROMPT, Reader, Run, Script, echo, turn_after

os.environ["AUTOGEN_DISABLE_RUNTIME_TRACING"] = "true"


class ScriptedClient(ReplayChatCompletionClient):
    def __init__(self, script: Script) -> None:
        abilities = {"vision": False, "json_output": False, "structured_output": False}
        super().__init__([], dict(family="unknown", function_calling=True, **abilities))
        self._script = script

    async def create_stream(self, messages, **_):
        last = messages[-1]
        after_tool = isinstance(last, FunctionExecutionResultMessage)
        turn = turn_after(last.content[0].content) if after_tool else 0
        deltas = await self._script.deltas(turn)
        for delta in deltas:
            yield delta
        text = "".join(deltas)
        if self._script.calls_tool(turn):
            call = FunctionCall(id=f"call-{turn}", name="echo", arguments=f'{{"n": {turn}}}')
            ending = {"finish_reason": "function_calls", "content": [call], "thought": text}
        else:
            ending = {"finish_reason": "stop", "content": text}
        yield CreateResult(usage=RequestUsage(0, 0), cached=False, **ending)


def http_model():
    from autogen_ext.models.openai import OpenAIChatCompletionClient
    from openai import DefaultAioHttpClient

    return OpenAIChatCompletionClient(model=HTTP_MODEL, http_client=DefaultAioHttpClient())


@asynccontextmanager
async def open_runtime(data: Path, script: Script | None) -> AsyncIterator[Run]:
    client = ScriptedClient(script) if script else http_model()
    # An agent is one conversation. The tool's schema is built once, not with each agent.
    tools = [FunctionTool(echo, description=echo.__doc__)]

    async def run(name: str, reader: Reader) -> None:
        agent = AssistantAgent(
            "counter",
            client,
            tools=tools,
            model_client_stream=True,
            max_tool_iterations=NO_TURN_LIMIT,
        )
        async for event in agent.run_stream(task=PROMPT):
            if type(event) is ModelClientStreamingChunkEvent:
                reader.text(event.content)
            elif type(event) is ToolCallExecutionEvent:
                reader.result(event.content[0].content)

    yield run
    await client.close()
