"""An agent as a simulated process has it: stubbed, witnessed, a little slow, and open to faults."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import replace

from callboard.domain.agent import Agent
from callboard.domain.errors import InvalidInput
from callboard.domain.events import ToolCall, ToolResult
from callboard.domain.model import Model, Part, Request
from callboard.harness.context import Context
from callboard.harness.tool import Tool, as_tool
from callboard.testing.faults import ModelFault, ToolFault
from callboard.testing.recording import Diverged, Recording, is_remote
from callboard.testing.witness import MODEL_FIELDS, WitnessModel, WitnessTool

if TYPE_CHECKING:
    from callboard.testing.simulator.process import Process

_mishap: ContextVar[Callable[[], Awaitable[None]]] = ContextVar("mishap")


class Doubles:
    """Refuses, before anything runs, an agent that would touch the world without leave."""

    def __init__(
        self,
        agents: Sequence[Agent],
        stubs: Mapping[str, object],
        allowed: Iterable[str],
        recording: Recording | None,
        registered: Iterable[Callable[..., Any]],
    ) -> None:
        self._stubs = stubs
        self._allowed = set(allowed)
        self._recording = recording
        self._registered = {tool.spec.name: tool for tool in map(as_tool, registered)}
        self._names: set[str] = set()
        self._parts = {(agent.workspace, agent.name): self._prepare(agent) for agent in agents}
        if unknown := self._allowed.union(stubs) - self._names:
            raise InvalidInput(f"No agent has a tool named {min(unknown)!r} to stub or allow.")

    def agent(self, agent: Agent, process: "Process") -> Agent:
        models, tools = self._parts[agent.workspace, agent.name]
        doubles = [each if isinstance(each, str) else _Tool(each, process) for each in tools]
        return replace(agent, tools=doubles, **{k: _Model(v, process) for k, v in models.items()})

    def _prepare(self, agent: Agent) -> tuple[dict[str, Model], list[Tool[..., object] | str]]:
        given = {field: getattr(agent, field) for field in MODEL_FIELDS}
        models = {k: self._model(agent, model) for k, model in given.items() if model is not None}
        return models, [self._tool(agent, each) for each in agent.tools]

    def _model(self, agent: Agent, model: str | Model) -> Model:
        if self._recording is not None:
            return self._recording.model(model)
        if isinstance(model, str) or is_remote(model):
            raise InvalidInput(
                f"Agent {agent.name!r} has a real model. Give it a FunctionModel, or give the "
                "simulation recording=Recording(path, record=True) to ask the real one once."
            )
        return model

    def _tool(self, agent: Agent, given: Callable[..., Any] | str) -> Tool[..., object] | str:
        tool = self._named(given) if isinstance(given, str) else as_tool(given)
        if isinstance(tool, str):
            return tool
        name = tool.spec.name
        self._names.add(name)
        if name in self._stubs:
            return _stubbed(tool, self._stubs[name])
        if not tool.read_only and name not in self._allowed:
            raise InvalidInput(
                f"The tool {name!r} of agent {agent.name!r} has effects, and every seed would "
                f"repeat them. Give stubs={{{name!r}: ...}}, or allow_effects=[{name!r}]."
            )
        return tool

    def _named(self, name: str) -> Tool[..., object] | str:
        """A name that is left is a tool of the runtime's own, which acts only on the store."""
        from callboard.harness.coding import coding_tools

        known = {tool.spec.name: tool for tool in coding_tools} | self._registered
        return known.get(name, name)


def _stubbed(tool: Tool[..., object], stub: object) -> Tool[..., object]:
    """The model sees the same tool, and its arguments are checked as they really would be."""

    @wraps(vars(tool)["__wrapped__"])
    async def stand_in(**arguments: Any) -> object:
        value = stub(**arguments) if callable(stub) else stub
        return await value if inspect.isawaitable(value) else value

    double: Tool[..., object] = Tool(stand_in, name=tool.spec.name)
    vars(double).update(
        {k: v for k, v in vars(tool).items() if k not in ("_function", "_signature")}
    )
    return double


class _Model(WitnessModel):
    def __init__(self, model: Model, process: "Process") -> None:
        super().__init__(model, process.observe)
        self._process = process

    async def stream(self, request: Request) -> AsyncIterator[Part]:
        process, world = self._process, self._process.world
        self.announce(request)
        await process.gate()
        parts = self.reply(request)
        if fault := world.injector.chance(ModelFault, agent=request.agent):
            parts = fault.stream(parts, world)
        try:
            if wait_s := world.latency(0.2):
                await anyio.sleep(wait_s)
            await process.gate()
            async for part in parts:
                yield part
                if world.timing.random() < 0.25:
                    await anyio.sleep(world.latency(0.06))
                await process.gate()
        except Diverged as error:
            world.abandon(str(error), "the_replay_holds")
            raise


class _Tool(WitnessTool):
    def __init__(self, tool: Tool[..., object], process: "Process") -> None:
        super().__init__(tool, process.observe)
        self._process = process

    async def work(self, call: ToolCall, context: Context) -> ToolResult:
        process, world = self._process, self._process.world
        await anyio.sleep(world.latency(0.1))
        await process.gate()
        work = partial(super().work, call, context)
        if fault := world.injector.chance(ToolFault, tool=self.spec.name):
            _mishap.set(partial(fault.call, work, world))
            return await _failing(self.timeout_s).run(ToolCall(call.id, call.name, {}), context)
        return await work()


@cache
def _failing(timeout_s: float | None) -> Tool[..., object]:
    """The fault runs as a tool, so that it meets the real time-out and the real error handling."""

    async def failing() -> None:
        await _mishap.get()()

    return Tool(failing, timeout_s=timeout_s)
