"""The system prompt: labelled sections in a fixed order. The ninth is the history itself."""

import re
from collections.abc import Iterable, Sequence
from typing import Final, Literal, get_args

from msgspec import Struct

from callboard.domain.agent import Profile, workspace_id
from callboard.domain.model import ToolSpec
from callboard.domain.modes import ModeProfile
from callboard.domain.skill import Skill

Label = Literal[
    "identity",
    "resources",
    "instructions",
    "skills",
    "contract",
    "wake",
    "mode",
    "memory",
    "conversation",
]

MAX_ROSTER: Final = 50

_LABEL: Final = re.compile(rf"<(?=[\s/]*(?:{'|'.join(get_args(Label))})(?![\w-]))", re.IGNORECASE)
_PROTOCOLS: Final = {
    "get_messages": "You are shown only the latest history. `get_messages` reaches the rest.",
    "remember": "Keep what will matter later with `remember`.",
    "task": "Hand self-contained work to a subagent with `task`. It sees only what you tell it.",
}


class Section(Struct, frozen=True):
    """One part of what a model is sent, exactly as it is sent."""

    label: Label
    text: str


def section(label: Label, *paragraphs: str) -> str:
    """Nothing, if there is no text. Text inside cannot open or close a section."""
    body = "\n\n".join(filter(None, paragraphs))
    if "<" in body:
        body = _LABEL.sub("&lt;", body)
    return f"<{label}>\n{body}\n</{label}>\n" if body else ""


def split(system: str) -> list[Section]:
    found = re.finditer(r"<(\w+)>\n.*?\n</\1>\n", system, re.DOTALL)
    return [Section(match[1], match[0]) for match in found]  # type: ignore[arg-type]


def stable_sections(
    agent: Profile,
    mode: ModeProfile,
    tools: Sequence[ToolSpec],
    skills: Sequence[Skill],
    layout: str,
) -> str:
    """The first five, which hold nothing that changes from run to run."""
    names = {tool.name for tool in tools}
    persona = agent.persona or ("Your role is {role}." if agent.role else "")
    steps = "\n".join(f"{n}. {step}" for n, step in enumerate(mode.procedure, 1))
    return "".join(
        (
            section(
                "identity",
                f"You are the agent {line(agent.name)}.\nAgent id: {agent.id}\n"
                f"Workspace id: {workspace_id(agent.workspace)}\n"
                "Where a workspace tool takes either id, pass exactly these UUIDs.",
            ),
            section(
                "resources",
                f"Your tools: {_quoted(tool.name for tool in tools)}." if tools else "",
                "\n".join(text for name, text in _PROTOCOLS.items() if name in names),
                layout,
            ),
            section(
                "instructions",
                agent.system_prompt,
                persona.replace("{role}", agent.role),
                agent.team_brief and f"Your team: {agent.team_brief}",
            ),
            section(
                "skills",
                "When a skill fits, load it with `use_skill` first."
                if "use_skill" in names
                else "",
                bullets(f"{skill.name}: {line(skill.description)}" for skill in skills),
            ),
            section("contract", mode.contract, steps),
        )
    )


def mode_section(mode: ModeProfile, names: Iterable[str], duties: Iterable[str]) -> str:
    rights = "You may not change any file." if mode.read_only else "You may make changes."
    denied = f"Always denied: {', '.join(sorted(mode.denied))}." if mode.denied else ""
    tools = _quoted(names)
    offered = f"You can call {tools}." if tools else "You have no tools."
    return section("mode", f"The mode is {mode.name}. {rights} {offered}", denied, *duties)


def roster(others: Sequence[tuple[str, str]]) -> str:
    """The agents around this one, by name and role."""
    listed = bullets(
        f"@{line(name)}: {line(role)}" if role else f"@{line(name)}" for name, role in others
    )
    return listed and f"To wake another agent, put its @name in your final reply.\n{listed}"


def team(others: Sequence[tuple[str, str]]) -> str:
    """The agents that this one can give work to."""
    listed = bullets(f"{line(name)}: {line(role)}".removesuffix(": ") for name, role in others)
    return listed and f"Work can be given to these agents:\n{listed}"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def line(text: str) -> str:
    return " ".join(text.split())


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
