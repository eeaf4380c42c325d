"""pydantic-ai, with no instrumentation and no durable-execution engine. It stores nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic_ai import (
    Agent,
    FunctionToolResultEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolReturnPart,
    UsageLimits,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from bench.script import HTTP_MODEL, NO_TURN_LIMIT, PROMPT, Reader, Run, Script, echo, turn_after


def scripted_model(script: Script) -> FunctionModel:
    async def reply(messages, _):
        last = messages[-1].parts[-1]
        turn = turn_after(last.content) if isinstance(last, ToolReturnPart) else 0
        for delta in await script.deltas(turn):
            yield delta
        if script.calls_tool(turn):
            yield {0: DeltaToolCall("echo", f'{{"n": {turn}}}', tool_call_id=f"call-{turn}")}

    return FunctionModel(stream_function=reply)


def http_model():
    from openai import AsyncOpenAI, DefaultAioHttpClient
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(http_client=DefaultAioHttpClient())
    return OpenAIChatModel(HTTP_MODEL, provider=OpenAIProvider(openai_client=client))


@asynccontextmanager
async def open_runtime(data: Path, script: Script | None) -> AsyncIterator[Run]:
    model = scripted_model(script) if script else http_model()
    # Without a name, each run would inspect the stack for one.
    agent = Agent(model, name="counter", tools=[echo])
    limits = UsageLimits(request_limit=NO_TURN_LIMIT)

    async def run(name: str, reader: Reader) -> None:
        async with agent.run_stream_events(PROMPT, usage_limits=limits) as events:
            async for event in events:
                match event:
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        reader.text(text)
                    case PartStartEvent(part=TextPart(content=text)):
                        reader.text(text)
                    case FunctionToolResultEvent():
                        reader.result(event.part.content)

    async with agent:
        yield run
