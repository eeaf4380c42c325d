"""An agent: a name, a model, tools, and the bounds that it works within."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, Literal, get_args
from uuid import UUID, uuid5

from msgspec import Struct
from msgspec.structs import force_setattr

from callboard.domain.cost import Price
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import MAX_CENTS, check_name, check_range, check_type
from callboard.domain.mcp import McpServer, check_servers
from callboard.domain.model import Model, ModelSettings
from callboard.domain.policy import Rule
from callboard.domain.text import scrub

DEFAULT_WORKSPACE: Final = "default"

AdapterName = Literal["harness", "claude-code", "acp"]
MemoryScope = Literal["conversation", "agent", "workspace"]

_NAMESPACE: Final = UUID("6f0d3c1e-5b7a-4e39-9a41-c2a8d07be5f3")


@lru_cache(maxsize=4096)
def workspace_id(name: str) -> UUID:
    return uuid5(_NAMESPACE, name)


@lru_cache(maxsize=4096)
def agent_id(workspace: str, name: str) -> UUID:
    return uuid5(workspace_id(workspace), name)


def check_rules(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    if not isinstance(rules, list | tuple) or not all(isinstance(each, Rule) for each in rules):
        raise InvalidInput("rules takes a list of callboard.Rule.")
    return tuple(rules)


class Profile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The part of an agent that is plain data."""

    name: str
    workspace: str = DEFAULT_WORKSPACE
    adapter: AdapterName = "harness"
    command: str | None = None
    system_prompt: str = ""
    role: str = ""
    persona: str = ""
    team_brief: str = ""
    skills: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    mcp_servers: Mapping[str, McpServer] = {}
    memory_scope: MemoryScope = "conversation"
    max_subagents: int = 4
    autonomous: bool = False
    context_window: int | None = None
    settings: ModelSettings = ModelSettings()
    price: Price | None = None
    fallback_price: Price | None = None
    silence_limit_s: float | None = None
    max_cost_cents: float | None = None
    monthly_budget_cents: float = 0
    budget_warning_share: float = 0.8
    budget_policy: str | None = None
    checker: str | None = None

    def __post_init__(self) -> None:
        paths = [self.skills] if isinstance(self.skills, str | os.PathLike) else self.skills
        force_setattr(self, "skills", tuple(os.path.abspath(os.path.expanduser(p)) for p in paths))
        force_setattr(self, "rules", check_rules(self.rules))
        force_setattr(self, "mcp_servers", check_servers(self.mcp_servers))
        for field in ("system_prompt", "role", "persona", "team_brief"):
            if not isinstance(text := getattr(self, field), str):
                raise InvalidInput(f"An agent's {field} is text, not {type(text).__name__}.")
            force_setattr(self, field, scrub(text))
        check_type("autonomous", self.autonomous, bool)
        check_type("settings", self.settings, ModelSettings)
        check_type("price", self.price, Price, optional=True)
        check_type("fallback_price", self.fallback_price, Price, optional=True)
        if self.adapter not in get_args(AdapterName):
            raise InvalidInput(f"adapter is one of {', '.join(get_args(AdapterName))}.")
        if self.command is not None and self.adapter == "harness":
            raise InvalidInput("A command starts an outside agent. Give its adapter too.")
        if self.memory_scope not in get_args(MemoryScope):
            raise InvalidInput(f"memory_scope is one of {', '.join(get_args(MemoryScope))}.")
        check_range("max_subagents", self.max_subagents, 0, 16)
        if self.context_window is not None:
            check_range("context_window", self.context_window, 1_000, 1e9)
        check_name("agent's name", self.name)
        check_name("workspace's name", self.workspace)
        if self.silence_limit_s is not None:
            check_range("silence_limit_s", self.silence_limit_s, 60, 240 * 60)
        if self.max_cost_cents is not None:
            check_range("max_cost_cents", self.max_cost_cents, 0, MAX_CENTS)
        check_range("monthly_budget_cents", self.monthly_budget_cents, 0, MAX_CENTS)
        check_range("budget_warning_share", self.budget_warning_share, 0, 1)
        if self.budget_policy is not None:
            check_name("budget policy's name", self.budget_policy)
        if self.checker is not None:
            check_name("checker's name", self.checker)
        if self.checker == self.name:
            raise InvalidInput(f"Agent {self.name!r} cannot be its own checker.")

    @property
    def id(self) -> UUID:
        """The same for this name and workspace in every process."""
        return agent_id(self.workspace, self.name)


class Agent(Profile, frozen=True, kw_only=True):
    """`model` is a name such as `anthropic:claude-sonnet-4-5`, or any `Model`.

    With another `adapter`, `command` starts the program, which chooses the model if none is given.
    With `output`, a run delivers only if it ends with a value of that type.
    """

    model: str | Model | None = None
    fallback_model: str | Model | None = None
    tools: Sequence[Callable[..., Any] | str] = ()
    output: Any = None


class StoredAgent(Profile, frozen=True, kw_only=True):
    """An agent as the store keeps it: its model and tools are named."""

    model: str | None = None
    fallback_model: str | None = None
    tools: tuple[str, ...] = ()
