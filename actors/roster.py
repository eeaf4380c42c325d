"""The agents of a runtime: those declared at open, and those stored."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import asdict, replace

from callboard.actors.role import Role
from callboard.domain.agent import Agent, Profile, StoredAgent
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import check_list
from callboard.domain.model import Model
from callboard.harness.models import check_model_name
from callboard.harness.tool import Tool, as_tool
from callboard.harness.work_tools import WORK_TOOLS
from callboard.store.catalog import Catalog
from callboard.store.store import Store


class Roster:
    """Tools and models are code, so a stored agent only names those that were registered."""

    def __init__(
        self, agents: Iterable[Agent], tools: Iterable[Callable[..., Any]], models: Iterable[Model]
    ) -> None:
        self._tools = {tool.spec.name: tool for tool in map(as_tool, check_list("tools", tools))}
        self._models: dict[str, Model] = {}
        for model in check_list("models", models):
            if self._models.setdefault(model.name, model) is not model:
                raise InvalidInput(f"Two registered models are named {model.name!r}.")
        self._roles: dict[str, dict[str, Role]] = {}
        self._duties: dict[str, dict[str, str]] = {}
        for agent in agents:
            if not isinstance(agent, Agent):
                raise InvalidInput(f"agents takes a list of callboard.Agent, not {agent!r:.60}.")
            if agent.name in self._roles.get(agent.workspace, ()):
                raise InvalidInput(f"Two agents are named {agent.name!r}.")
            self.add(self.cast(agent))

    def role(self, store: Store, workspace: str, name: str) -> Role:
        """Raises `NotFound`, or `InvalidInput` if a stored agent names what is not registered."""
        role = self._roles.get(workspace, {}).get(name)
        if role is None:
            stored = Catalog(store, workspace).agent(name)
            if stored is None:
                raise NotFound(
                    f"There is no agent {name!r:.80} in workspace {workspace!r}. "
                    "Declare it with Runtime.open(agents=...), giving that workspace, or put_agent."
                )
            for model in filter(None, (stored.model, stored.fallback_model)):
                if ":" not in model and model not in self._models and stored.adapter == "harness":
                    raise InvalidInput(
                        f"Agent {name!r} needs the model {model!r}. "
                        "Register it with Runtime.open(models=...)."
                    )
            self.add(role := self.cast(Agent(**asdict(stored))))
        return role

    def names(self, store: Store, workspace: str) -> list[str]:
        return list(self.duties(store, workspace))

    def duties(self, store: Store, workspace: str) -> dict[str, str]:
        """The role of each agent of the workspace, sorted by name."""
        if (duties := self._duties.get(workspace)) is None:
            agents: list[Profile] = [*Catalog(store, workspace).agents()]
            agents += [role.agent for role in self._roles.get(workspace, {}).values()]
            duties = dict(sorted({agent.name: agent.role for agent in agents}.items()))
            if duties:
                self._duties[workspace] = duties
        return duties

    def add(self, role: Role) -> None:
        self._roles.setdefault(role.agent.workspace, {})[role.agent.name] = role
        self._duties.pop(role.agent.workspace, None)

    def remove(self, workspace: str, name: str) -> None:
        self._roles.get(workspace, {}).pop(name, None)
        self._duties.pop(workspace, None)

    def cast(self, agent: Agent) -> Role:
        fallback = agent.fallback_model and self._model(agent, agent.fallback_model)
        chooses = agent.model is None and agent.adapter != "harness"
        model = None if chooses else self._model(agent, agent.model)
        agent = replace(agent, model=model, fallback_model=fallback)
        if agent.adapter != "harness":
            from callboard.adapters.catalog import check_agent

            check_agent(agent)
        if isinstance(agent.tools, str) or callable(agent.tools):
            raise InvalidInput(f"The tools of agent {agent.name!r} must be a list.")
        return Role(agent, [self._tool(agent, each) for each in agent.tools])

    def storable(self, role: Role) -> StoredAgent:
        """The agent with its code replaced by names, which a later open can look up."""
        agent = role.agent
        if agent.output is not None:
            raise InvalidInput("An output type is code. Declare this agent at Runtime.open.")
        if agent.mcp_servers:
            from callboard.domain.mcp_secrets import check_storable

            check_storable(agent.mcp_servers)
        for tool in role.tools:
            if _function(self._tool(agent, tool.spec.name)) != _function(tool):
                raise InvalidInput(f"Another tool is registered under the name {tool.spec.name}.")
        return StoredAgent(
            **{field: getattr(agent, field) for field in Profile.__struct_fields__},
            model=self._model_name(agent.model) if agent.model else None,
            fallback_model=self._model_name(agent.fallback_model) if agent.fallback_model else None,
            tools=tuple(tool.spec.name for tool in role.tools),
        )

    def _model(self, agent: Agent, model: str | Model | None) -> str | Model:
        if isinstance(model, str):
            if model in self._models:
                return self._models[model]
            check_model_name(model)
        elif model is None or not (hasattr(model, "stream") and hasattr(model, "name")):
            raise InvalidInput(
                f"The model of agent {agent.name!r} must be a name such as 'openai:gpt-5', "
                "or an object with a name and a stream method."
            )
        return model

    def _model_name(self, model: str | Model) -> str:
        if not isinstance(model, str) and self._models.get(model.name) is not model:
            raise InvalidInput(f"Register the model {model.name} with Runtime.open(models=...).")
        return model if isinstance(model, str) else model.name

    def _tool(self, agent: Agent, tool: Callable[..., Any] | str) -> Tool[..., object]:
        if not isinstance(tool, str):
            return as_tool(tool)
        if tool in self._tools:
            return self._tools[tool]
        from callboard.harness.coding import coding_tools

        for built_in in (*coding_tools, *WORK_TOOLS):
            if built_in.spec.name == tool:
                return built_in
        raise InvalidInput(
            f"Agent {agent.name!r} needs the tool {tool!r:.80}. "
            "Register it with Runtime.open(tools=...)."
        )


def _function(tool: Tool[..., object]) -> object:
    return getattr(tool, "__wrapped__", tool)
