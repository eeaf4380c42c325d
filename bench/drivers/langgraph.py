"""langgraph: a bare two-node graph, with AsyncSqliteSaver and the messages in a DeltaChannel.

It stores each step's new messages and a checkpoint (WAL, synced), and no deltas. With
`durability="sync"` a tool call is on disk before the tool runs, as in Callboard. LangSmith tracing
is off unless the environment asks for it, and here it never does.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode

from bench.script import HTTP_MODEL, NO_TURN_LIMIT, PROMPT, Reader, Run, Script, echo, turn_after


def append(messages: list, writes: list[list]) -> list:
    """Cheaper than `add_messages`, which also matches ids."""
    return [*messages, *chain.from_iterable(writes)]


class State(TypedDict):
    messages: Annotated[list, DeltaChannel(append)]


class ScriptedModel(BaseChatModel):
    script: Any

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, *_, **__):
        raise NotImplementedError("every workload streams")

    async def _astream(self, messages, *_, **__):
        last = messages[-1]
        turn = turn_after(last.content) if isinstance(last, ToolMessage) else 0
        for delta in await self.script.deltas(turn):
            yield ChatGenerationChunk(message=AIMessageChunk(delta))
        if self.script.calls_tool(turn):
            call = {"id": f"call-{turn}", "name": "echo", "args": f'{{"n": {turn}}}', "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))


def http_model():
    from langchain_openai import ChatOpenAI
    from openai import DefaultAioHttpClient

    return ChatOpenAI(model=HTTP_MODEL, http_async_client=DefaultAioHttpClient()).bind_tools([echo])


def build_graph(model) -> StateGraph:
    # Both are async, or langgraph would send them to a thread.
    async def call_model(state: State) -> State:
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def route(state: State) -> str:
        return "tools" if state["messages"][-1].tool_calls else END

    graph = StateGraph(State)
    graph.add_node("model", call_model)
    graph.add_node("tools", ToolNode([echo]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", route, ["tools", END])
    graph.add_edge("tools", "model")
    return graph


@asynccontextmanager
async def open_runtime(data: Path, script: Script | None) -> AsyncIterator[Run]:
    model = ScriptedModel(script=script) if script else http_model()

    async def run(name: str, reader: Reader) -> None:
        async for message, _ in graph.astream(
            {"messages": [HumanMessage(PROMPT)]},
            {"configurable": {"thread_id": name}, "recursion_limit": NO_TURN_LIMIT},
            stream_mode="messages",
            durability="sync",
        ):
            if type(message) is ToolMessage:
                reader.result(message.content)
            else:
                reader.text(message.content)

    async with AsyncSqliteSaver.from_conn_string(str(data / "checkpoints.db")) as saver:
        graph = build_graph(model).compile(checkpointer=saver)
        yield run
