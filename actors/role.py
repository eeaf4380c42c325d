"""An agent that has been checked, with its tools and skills ready."""

import copy
import logging
from functools import lru_cache
from typing import Any

from callboard.domain.agent import Agent
from callboard.domain.conversation import Finishing
from callboard.domain.errors import InvalidInput
from callboard.domain.mcp import TOOL_PREFIX
from callboard.domain.modes import MODES, Mode
from callboard.domain.skill import Skill
from callboard.harness import builtin
from callboard.harness.kit import Kit
from callboard.harness.schema import Shape, object_of
from callboard.harness.tool import Tool


class Role:
    """`skill_faults` says of each skill that did not load why not."""

    def __init__(self, agent: Agent, tools: list[Tool[..., object]]) -> None:
        self.agent = agent
        self.tools = tools
        self.skills: dict[str, Skill] = {}
        self.skill_faults: list[str] = []
        self.output: Shape[Any] | None = None
        self.spawns = _spawns(tools)
        self.kit = lru_cache(maxsize=64)(self._kit)
        self.with_tools = lru_cache(maxsize=1)(self._with_tools)
        names: set[str] = set()
        for name in (tool.spec.name for tool in tools):
            if name in builtin.NAMES:
                raise InvalidInput(f"{name} is a built-in tool. Give yours another name.")
            if agent.mcp_servers and name.startswith(TOOL_PREFIX):
                raise InvalidInput(f"{TOOL_PREFIX} starts the names of MCP tools. Rename {name}.")
            if name in names:
                raise InvalidInput(f"Agent {agent.name!r} has two tools named {name}.")
            names.add(name)
        if agent.output is not None:
            self.output = Shape(object_of({"output": agent.output}))
        if agent.skills:
            from callboard.harness.skills import load_skills

            skills, self.skill_faults = load_skills(agent.skills)
            self.skills = {skill.name: skill for skill in skills}
            for fault in self.skill_faults:
                logging.getLogger("callboard.skills").warning("%s", fault)

    def _with_tools(self, more: tuple[Tool[..., object], ...]) -> "Role":
        role = copy.copy(self)
        role.tools = [*self.tools, *more]
        role.spawns = _spawns(role.tools)
        role.kit = lru_cache(maxsize=64)(role._kit)
        return role

    def _kit(self, mode: Mode, depth: int, finish: Finishing | None, sandboxed: bool) -> Kit:
        return Kit(
            self.agent, self.tools, self.skills, self.output, MODES[mode], depth, finish, sandboxed
        )


def _spawns(tools: list[Tool[..., object]]) -> bool:
    return any("processSpawn" in tool.effects for tool in tools)
