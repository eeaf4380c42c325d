"""Models and tools that tell what they are asked and what they do, in any process."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Final

from msgspec.structs import replace

from callboard.domain.agent import Agent
from callboard.domain.errors import CallboardError
from callboard.domain.events import Text, ToolCall, ToolResult, Usage
from callboard.domain.history import AssistantMessage, HistoryItem
from callboard.domain.model import Model, Part, Request
from callboard.harness.context import Context
from callboard.harness.tool import Tool, as_tool
from callboard.testing import observations as seen
from callboard.testing.observations import Observe

MODEL_FIELDS: Final = ("model", "fallback_model")


def witnessed(agent: Agent, observe: Observe) -> Agent:
    """The agent, reporting to `observe`. Its models must be objects, not names."""
    models = {
        field: WitnessModel(model, observe)
        for field in MODEL_FIELDS
        if (model := getattr(agent, field)) is not None
    }
    tools = [each if isinstance(each, str) else WitnessTool(each, observe) for each in agent.tools]
    return replace(agent, tools=tools, **models)


class WitnessModel:
    def __init__(self, model: Model, observe: Observe) -> None:
        self._model = model
        self._observe = observe

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    @property
    def name(self) -> str:
        return self._model.name

    def announce(self, request: Request) -> None:
        history = [item_of(each) for each in request.messages]
        where = request.workspace, request.conversation
        self._observe(seen.ModelCalled(*where, request.agent, history, request.purpose))

    def stream(self, request: Request) -> AsyncIterator[Part]:
        self.announce(request)
        return self.reply(request)

    async def reply(self, request: Request) -> AsyncIterator[Part]:
        where = request.workspace, request.conversation
        text, tools, billed = "", [], 0
        async for part in self._own(request):
            if isinstance(part, Text):
                text += part.text
            elif isinstance(part, ToolCall):
                tools.append(part.name)
            elif isinstance(part, Usage):
                tokens = part.input_tokens + part.output_tokens
                self._observe(seen.ModelBilled(*where, tokens - billed))
                billed = tokens
            yield part
        self._observe(seen.ModelAnswered(*where, text, tools))

    async def _own(self, request: Request) -> AsyncIterator[Part]:
        """A model that is simply broken would otherwise pass: its runs fail, and fail cleanly."""
        try:
            async for part in self._model.stream(request):
                yield part
        except CallboardError:
            raise
        except Exception as error:
            self._observe(seen.Problem("models_work", f"{self.name} raised {error!r}."))
            raise


class WitnessTool(Tool[..., object]):
    """To the runtime and the model, it is the tool that it wraps."""

    def __init__(self, tool: Callable[..., Any], observe: Observe) -> None:
        self._tool = as_tool(tool)
        vars(self).update(vars(self._tool), _tool=self._tool)
        self._observe = observe

    async def run(self, call: ToolCall, context: Context) -> ToolResult:
        name, call_id = self.spec.name, context.call_id
        effects = not self.read_only
        self._observe(
            seen.ToolStarted(name, call_id, call.id, context.run_id, effects, call.arguments)
        )
        result = await self.work(call, context)
        if result.is_error and "no running event loop" in result.content:
            advice = "It needs asyncio, and the simulation runs on trio: use anyio, or a stub."
            self._observe(seen.Problem("tools_work", f"{name} cannot run. {advice}"))
        self._observe(seen.ToolEnded(name, call_id, result.content, result.is_error))
        return result

    async def work(self, call: ToolCall, context: Context) -> ToolResult:
        return await self._tool.run(call, context)


def item_of(item: HistoryItem) -> seen.Item:
    if isinstance(item, ToolResult):
        return seen.Item("tool", item.content, [item.id])
    if isinstance(item, AssistantMessage):
        return seen.Item("assistant", item.text, [call.id for call in item.calls])
    return seen.Item("user", item.text)
