"""openai-agents with tracing off and SQLiteSession, all sessions in one file.

It stores the items of the history as each turn ends (WAL, synced), and no deltas.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from agents import (
    Agent,
    Model,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI, DefaultAioHttpClient
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseTextDeltaEvent,
)

from bench.script import HTTP_MODEL, NO_TURN_LIMIT, PROMPT, Reader, Run, Script, echo, turn_after

set_tracing_disabled(True)


class ScriptedModel(Model):
    def __init__(self, script: Script) -> None:
        self._script = script

    async def get_response(self, *_, **__):
        raise NotImplementedError("every workload streams")

    async def stream_response(self, system_instructions, input, *_, **__):
        turn = turn_after(input[-1]["output"]) if "output" in input[-1] else 0
        deltas = await self._script.deltas(turn)
        for number, delta in enumerate(deltas):
            yield ResponseTextDeltaEvent(
                type="response.output_text.delta",
                delta=delta,
                item_id=f"message-{turn}",
                content_index=0,
                output_index=0,
                logprobs=[],
                sequence_number=number,
            )
        response = Response(
            id=f"response-{turn}",
            object="response",
            created_at=0,
            model="scripted",
            output=self._output(turn, "".join(deltas)),
            parallel_tool_calls=False,
            tool_choice="auto",
            tools=[],
        )
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=len(deltas)
        )

    def _output(self, turn: int, text: str) -> list:
        message = ResponseOutputMessage(
            id=f"message-{turn}",
            type="message",
            role="assistant",
            status="completed",
            content=[ResponseOutputText(type="output_text", text=text, annotations=[])],
        )
        if not self._script.calls_tool(turn):
            return [message]
        call = ResponseFunctionToolCall(
            type="function_call", call_id=f"call-{turn}", name="echo", arguments=f'{{"n": {turn}}}'
        )
        return [message, call]


def http_model() -> Model:
    return OpenAIChatCompletionsModel(HTTP_MODEL, AsyncOpenAI(http_client=DefaultAioHttpClient()))


@asynccontextmanager
async def open_runtime(data: Path, script: Script | None) -> AsyncIterator[Run]:
    model = ScriptedModel(script) if script else http_model()
    agent = Agent(name="counter", model=model, tools=[function_tool(echo)])

    async def run(name: str, reader: Reader) -> None:
        with closing(SQLiteSession(name, data / "sessions.db")) as session:
            result = Runner.run_streamed(agent, PROMPT, session=session, max_turns=NO_TURN_LIMIT)
            async for event in result.stream_events():
                if event.type == "raw_response_event":
                    if event.data.type == "response.output_text.delta":
                        reader.text(event.data.delta)
                elif event.type == "run_item_stream_event" and event.name == "tool_output":
                    reader.result(event.item.output)

    yield run
