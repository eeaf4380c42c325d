"""The adapters: what each can enforce, and what it needs on this machine."""

import os
import shlex
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Final

from msgspec import Struct

from callboard.domain.agent import AdapterName, Agent
from callboard.domain.errors import InvalidInput
from callboard.domain.model import ModelError, ModelSettings, Part, Request
from callboard.harness.models import Models, ResolvedModel
from callboard.isolation.disk import search_path

if TYPE_CHECKING:
    from callboard.isolation.doctor import Finding

ANY_MODEL: Final = "default"


class Adapter(Struct, frozen=True, kw_only=True):
    """`programs` are the commands that it is known to work with, each with its npm package.

    An adapter that is not `in_process` starts one program for each run. Such a program `asks`
    before all of its own calls, or before those that it chooses to. It may take `changed_calls`.
    It is `metered` if it is sure to send its model calls through the run's gateway.
    """

    in_process: bool = False
    command: str | None = None
    programs: Mapping[str, str] = {}
    asks: bool
    changed_calls: bool
    metered: bool

    def enforces(self) -> dict[str, str]:
        def here(inside: str, outside: str) -> str:
            return inside if self.in_process else outside

        calls = "every call" if self.asks else "calls that the program asks about"
        return {
            "Sandbox": here("`bash`", "the whole program"),
            "Guardrails and approvals": calls,
            "`before_tool` can deny": calls,
            "`before_tool` can change": "every call" if self.changed_calls else "Callboard's tools",
            "`after_tool`": here("every call", "Callboard's tools"),
            "A call starts at most once": here("yes", "no"),
            "Cost and cost caps": "yes" if self.metered else "if it uses the gateway",
            "Silence ends the run": here("at the agent's own limit", "yes"),
            "A message in mid-run": here("steers the run", "starts the next run"),
            "A change of mode": here("at the next turn", "at the next run"),
            "Takeover and pause": here("at the next turn", "stop the program"),
            "Recovery": here("from the last turn", "resumes its session"),
            "Subagents, doom-loop nudge, reminder": here("yes", "no"),
            "`/goal`, `/loop`, `/skill:`, `/compact`": here("yes", "refused"),
        }


ADAPTERS: Final[dict[AdapterName, Adapter]] = {
    "harness": Adapter(in_process=True, asks=True, changed_calls=True, metered=True),
    "claude-code": Adapter(
        command="claude",
        programs={"claude": "@anthropic-ai/claude-code"},
        asks=True,
        changed_calls=True,
        metered=True,
    ),
    "acp": Adapter(
        programs={
            "opencode": "opencode-ai",
            "claude-agent-acp": "@agentclientprotocol/claude-agent-acp",
        },
        asks=False,
        changed_calls=False,
        metered=False,
    ),
}


def table() -> list[list[str]]:
    """What each adapter enforces. The first row is the header."""
    columns = [adapter.enforces() for adapter in ADAPTERS.values()]
    return [["", *ADAPTERS], *([row, *(each[row] for each in columns)] for row in columns[0])]


def examine(env: Mapping[str, str] = os.environ) -> "list[Finding]":
    """Which of the known programs are installed. None of them is started."""
    from callboard.isolation.doctor import Finding

    return [
        Finding(f"{name} adapter", _find(program, env) or f"no {program}; {_advice(program)}")
        for name, adapter in ADAPTERS.items()
        for program in adapter.programs
    ]


def check_agent(agent: Agent) -> None:
    """Refuse what the agent's program could not be made to do."""
    _words(agent)
    unset = {"fallback_model": None, "context_window": None, "settings": ModelSettings()}
    for field, default in unset.items():
        if getattr(agent, field) != default:
            raise InvalidInput(f"{field} works only on the harness, not on {agent.adapter}.")
    if agent.model is None:
        return
    vendor = getattr(agent.model, "vendor", None)
    if isinstance(agent.model, str):
        vendor = agent.model.partition(":")[0].strip().lower()
    if vendor is None:
        raise InvalidInput(
            f"{agent.adapter} calls its model over HTTP. Give it a name such as 'anthropic:NAME'."
        )
    if agent.adapter == "claude-code" and vendor != "anthropic":
        raise InvalidInput("Claude Code speaks only Anthropic's format. Write anthropic:NAME.")


def locate(agent: Agent, env: Mapping[str, str]) -> list[str]:
    """The agent's command, with the full path of its program."""
    program, *arguments = _words(agent)
    if (path := _find(program, env)) is None:
        raise InvalidInput(
            f"Agent {agent.name!r} needs the program {program!r:.200}, which was not found: "
            f"{_advice(os.path.basename(program))}."
        )
    return [path, *arguments]


def installation(argv: list[str]) -> list[Path]:
    """What a sandbox must show for this command to start: the files that it names."""
    files = [Path(word) for word in argv if os.path.isabs(word) and os.path.isfile(word)]
    above = [folder for file in files for folder in file.resolve().parents]
    return [*files, *(folder for folder in above if folder.name == "node_modules")]


class _Unreachable:
    """Stands for the model of a program that reaches it by its own means."""

    name = ANY_MODEL

    def stream(self, request: Request) -> AsyncIterator[Part]:
        raise ModelError("Only the agent's program can call its model.", "refused")


def model_of(agent: Agent, models: Models) -> ResolvedModel:
    """Where the gateway sends the program's model calls, and what pays for them."""
    if agent.model is None and not ADAPTERS[agent.adapter].metered:
        with suppress(InvalidInput):
            return models.resolve(f"anthropic:{ANY_MODEL}", agent.price)
        return ResolvedModel(_Unreachable(), None)
    return models.resolve(agent.model or f"anthropic:{ANY_MODEL}", agent.price)


def _words(agent: Agent) -> list[str]:
    command = ADAPTERS[agent.adapter].command if agent.command is None else agent.command
    example = 'such as "opencode acp"'
    if not isinstance(command, str) or not command.strip() or not command.isprintable():
        raise InvalidInput(f"The {agent.adapter} adapter needs a command on one line, {example}.")
    try:
        return shlex.split(command)
    except ValueError as error:
        raise InvalidInput(f"The command {command!r:.200} cannot be read: {error}.") from None


def _find(program: str, env: Mapping[str, str]) -> str | None:
    found = shutil.which(os.path.expanduser(program), path=os.pathsep.join(search_path(env)))
    return found and os.path.abspath(found)


def _advice(program: str) -> str:
    for adapter in ADAPTERS.values():
        if program in adapter.programs:
            return f"install it with `npm install --global {adapter.programs[program]}`"
    return "install it, or give its full path in the command"
