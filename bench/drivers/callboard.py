"""Callboard with its defaults. It stores every event, the history and the run log, synced."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from bench.script import HTTP_MODEL, PROMPT, Reader, Run, Script, echo, expect
from callboard import Agent, Runtime, Text, ToolCall, tool
from callboard.testing import FunctionModel


def scripted_model(script: Script) -> FunctionModel:
    async def reply(request):
        for delta in await script.deltas(request.turn):
            yield Text(delta)
        if script.calls_tool(request.turn):
            yield ToolCall(f"call-{request.turn}", "echo", {"n": request.turn})

    return FunctionModel(reply)


def counter(script: Script | None) -> Agent:
    model = scripted_model(script) if script else f"openai:{HTTP_MODEL}"
    return Agent(name="counter", model=model, tools=[tool(echo)])


async def run(runtime: Runtime, name: str, reader: Reader | None) -> None:
    """With no reader, the run is left to go on by itself."""
    chat = await runtime.conversation(name, agent="counter")
    started = await chat.send(PROMPT)
    if reader is None:
        return
    async for event in started.events():
        if event.type == "text":
            reader.text(event.text)
        elif event.type == "toolResult":
            reader.result(event.content)
    expect("last event", event.type, "done")
    expect(f"status ({event.log.summary:.100})", event.log.status, "completed")


@asynccontextmanager
async def open_runtime(data: Path, script: Script | None) -> AsyncIterator[Run]:
    async with Runtime.open(data, agents=[counter(script)]) as runtime:
        yield partial(run, runtime)
