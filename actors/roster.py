"""The agents of a runtime: those declared at open, and those stored."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import asdict

from callboard.domain.agent import Agent, Profile, StoredAgent
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.model import Model
from callboard.harness.deliverable import Deliverable, typed_output
from callboard.harness.models import check_model_name
from callboard.harness.tool import Tool, as_tool
from callboard.store.catalog import Catalog
from callboard.store.store import Store


class Role:
    """An agent that has been checked, with its tools ready to call."""

    def __init__(self, agent: Agent, tools: Iterable[Tool[..., object]]) -> None:
        self.agent = agent
        self.deliverable: Deliverable | None = None
        tools = list(tools)
        if agent.output is not None:
            self.deliverable, submit = typed_output(agent.output)
            tools.append(submit)
        self.tools = {tool.spec.name: tool for tool in tools}
        if len(self.tools) < len(tools):
            names = [tool.spec.name for tool in tools]
            twice = next(name for name in names if names.count(name) > 1)
            raise InvalidInput(f"Agent {agent.name!r} has two tools named {twice}.")
        self.specs = tuple(tool.spec for tool in tools)


class Roster:
    """Tools and models are code, so a stored agent only names those that were registered."""

    def __init__(
        self, agents: Iterable[Agent], tools: Iterable[Callable[..., Any]], models: Iterable[Model]
    ) -> None:
        self._tools = {tool.spec.name: tool for tool in map(as_tool, tools)}
        self._models = {model.name: model for model in models}
        self._roles: dict[tuple[str, str], Role] = {}
        for agent in agents:
            if not isinstance(agent, Agent):
                raise InvalidInput(f"agents takes a list of callboard.Agent, not {agent!r:.60}.")
            if (agent.workspace, agent.name) in self._roles:
                raise InvalidInput(f"Two agents are named {agent.name!r}.")
            self.add(self.cast(agent))

    def role(self, store: Store, workspace: str, name: str) -> Role:
        """Raises `NotFound`, or `InvalidInput` if a stored agent names what is not registered."""
        role = self._roles.get((workspace, name))
        if role is None:
            stored = Catalog(store, workspace).agent(name)
            if stored is None:
                raise NotFound(
                    f"There is no agent {name!r:.80} in workspace {workspace!r}. "
                    "Declare it with Runtime.open(agents=...)."
                )
            self.add(role := self.cast(Agent(**asdict(stored))))
        return role

    def names(self, store: Store, workspace: str) -> list[str]:
        stored = {agent.name for agent in Catalog(store, workspace).agents()}
        return sorted(stored.union(name for where, name in self._roles if where == workspace))

    def add(self, role: Role) -> None:
        self._roles[role.agent.workspace, role.agent.name] = role

    def remove(self, workspace: str, name: str) -> None:
        self._roles.pop((workspace, name), None)

    def cast(self, agent: Agent) -> Role:
        if isinstance(agent.model, str) and agent.model in self._models:
            agent = Agent(**{**asdict(agent), "model": self._models[agent.model]})
        elif isinstance(agent.model, str):
            check_model_name(agent.model)
        elif not (hasattr(agent.model, "stream") and hasattr(agent.model, "name")):
            raise InvalidInput(
                f"The model of agent {agent.name!r} must be a name such as 'openai:gpt-5', "
                "or an object with a name and a stream method."
            )
        return Role(agent, [self._tool(agent, each) for each in agent.tools])

    def storable(self, role: Role) -> StoredAgent:
        """The agent with its code replaced by names, which a later open can look up."""
        agent, model = role.agent, role.agent.model
        if agent.output is not None:
            raise InvalidInput("An output type is code. Declare this agent at Runtime.open.")
        if not isinstance(model, str) and self._models.get(model.name) is not model:
            raise InvalidInput(f"Register the model {model.name} with Runtime.open(models=...).")
        for name, tool in role.tools.items():
            if _function(self._tool(agent, name)) != _function(tool):
                raise InvalidInput(f"Another tool is registered under the name {name}.")
        return StoredAgent(
            **{field: getattr(agent, field) for field in Profile.__struct_fields__},
            model=model if isinstance(model, str) else model.name,
            tools=tuple(role.tools),
        )

    def _tool(self, agent: Agent, tool: Callable[..., Any] | str) -> Tool[..., object]:
        if not isinstance(tool, str):
            return as_tool(tool)
        if tool in self._tools:
            return self._tools[tool]
        from callboard.harness.coding import coding_tools

        for built_in in coding_tools:
            if built_in.spec.name == tool:
                return built_in
        raise InvalidInput(
            f"Agent {agent.name!r} needs the tool {tool!r:.80}. "
            "Register it with Runtime.open(tools=...)."
        )


def _function(tool: Tool[..., object]) -> object:
    return getattr(tool, "__wrapped__", tool)
