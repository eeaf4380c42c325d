"""What one run is equipped with: its mode, its tools, and what it must hand in."""

from collections.abc import Iterable, Mapping
from typing import Any, Final

import msgspec

from callboard.domain import prompt
from callboard.domain.agent import Agent
from callboard.domain.conversation import Finishing
from callboard.domain.dispatch import MAX_SUBAGENT_DEPTH, Ending
from callboard.domain.limits import plain_json
from callboard.domain.modes import ModeProfile
from callboard.domain.skill import Skill
from callboard.harness import builtin
from callboard.harness.schema import Shape
from callboard.harness.tool import Tool
from callboard.harness.work_tools import WORK_TOOLS

Handed = Mapping[str, list[dict[str, Any]]]

LAYOUTS_KEPT: Final = 16


class Kit:
    """Made once for each combination, and shared by the runs that have it.

    The run keeps the accepted arguments of the `kept` tools. Of these, the ones through which work
    is `handed_in` can never be denied, and the run delivers only if it calls the `required` one.
    """

    def __init__(
        self,
        agent: Agent,
        tools: Iterable[Tool[..., object]],
        skills: Mapping[str, Skill],
        output: Shape[Any] | None,
        mode: ModeProfile,
        depth: int,
        finish: Finishing | None,
        sandboxed: bool,
    ) -> None:
        self.mode = mode
        self.output = output if mode.name == "chat" and not depth and finish is None else None
        self.required: str | None = None
        own: list[Tool[..., Any]] = []
        duties: list[str] = []
        if depth:
            duties.append("You are a subagent. Your final reply is all that your caller sees.")
        elif mode.tool is not None:
            own.append(builtin.MODE_TOOLS[mode.tool])
            self.required = mode.tool if mode.required else None
            duties.append("" if mode.required else f"Report each fault with `{mode.tool}`.")
        elif self.output is not None:
            own.append(builtin.submit_output(agent.output))
            self.required = builtin.OUTPUT_TOOL
        if self.required is not None:
            duties.append(f"You must call `{self.required}`. Without that, nothing is delivered.")
        self.handed_in = frozenset(tool.spec.name for tool in own)

        own += (builtin.get_messages, builtin.remember)
        if skills:
            own.append(builtin.use_skill)
        if agent.adapter != "harness":
            duties.append("Those are on the MCP server `callboard`. You have your own tools too.")
        elif agent.max_subagents and depth < MAX_SUBAGENT_DEPTH:
            own.append(builtin.task)
        if finish is not None:
            own.append(builtin.complete_goal(finish.verify))
            duties.append("Call `complete_goal` once the goal is met. Until then, you will go on.")
        self.kept = self.handed_in | {builtin.GOAL_TOOL}
        offered = [tool for tool in tools if mode.offers(tool.read_only, tool.effects, sandboxed)]
        if depth:  # A subagent's work ends with it, so it sets none going.
            offered = [tool for tool in offered if not _makes_work(tool)]
        self.delegates = mode.name == "orchestrate" or any(
            tool.spec.name == "create_ticket" for tool in offered if _makes_work(tool)
        )
        self.tools = {tool.spec.name: tool for tool in (*offered, *own)}
        self.specs = tuple(tool.spec for tool in self.tools.values())
        self.mode_section = prompt.mode_section(mode, self.tools, duties)
        self._agent = agent
        self._skills = list(skills.values())
        self._stable: dict[str, str] = {}

    def stable_sections(self, layout: str) -> str:
        if (text := self._stable.get(layout)) is None:
            if len(self._stable) >= LAYOUTS_KEPT:
                self._stable.clear()
            text = prompt.stable_sections(self._agent, self.mode, self.specs, self._skills, layout)
            self._stable[layout] = text
        return text

    def ending(self, reply: str, handed: Handed) -> Ending:
        """How a run ends that stops with this reply."""
        if self.required is not None and self.required not in handed:
            if (arguments := self.output_in(reply)) is None:
                return Ending("finished", reply, reply=reply, missing=f"a call to {self.required}")
            handed = {self.required: [arguments]}
        output = self.delivery(handed)
        if not reply and self.output is not None:
            reply = msgspec.json.encode(output).decode()
        return Ending("finished", reply, output=output, reply=reply)

    def delivery(self, handed: Handed) -> Any:
        """The run's `output`, from what it has handed in."""
        if self.required is None:
            findings = [each for name in self.handed_in for each in handed.get(name, ())]
            return {"findings": findings} if self.handed_in else None
        arguments = handed[self.required][-1]
        return arguments if self.output is None else arguments["output"]

    def output_in(self, reply: str) -> dict[str, Any] | None:
        """Take a reply that is nothing but a valid typed output as handing that in."""
        if self.output is None:
            return None
        try:
            arguments = {"output": plain_json(msgspec.json.decode(_unfenced(reply)))}
            self.output.convert(arguments)
        except (ValueError, RecursionError):
            return None
        return arguments


def _makes_work(tool: Tool[..., object]) -> bool:
    function = getattr(tool, "__wrapped__", None)
    return any(function is getattr(each, "__wrapped__") for each in WORK_TOOLS)  # noqa: B009


def _unfenced(reply: str) -> str:
    return reply.strip().removeprefix("```json").strip("`")
