"""From a configuration file to the arguments of `Runtime.open`."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from callboard.config.document import Document, read_document
from callboard.config.schema import AgentEntry
from callboard.config.work import pipeline_of
from callboard.domain.agent import Agent
from callboard.domain.errors import InvalidInput
from callboard.domain.repo import Repo
from callboard.importing import imported


class Config(Struct, frozen=True):
    """`options` are for `Runtime.open`, and `repos` for `conversation`."""

    options: dict[str, Any]
    repos: tuple[Repo, ...] = ()


def load_config(path: str | os.PathLike[str], *, model: str | None = None) -> Config:
    """Read a file that you trust as you would a script: the modules that it names are imported.

    `model` is for the agents that the file gives none.
    """
    return realise(read_document(path), model)


def realise(document: Document, model: str | None) -> Config:
    options = {key: value for key, value in asdict(document.sections).items() if value is not None}
    model, repos = options.pop("model", model), options.pop("repos")
    agents = []
    for entry in document.sections.agents:
        try:
            agents.append(_agent(entry, model, document.path.parent))
        except InvalidInput as error:
            raise InvalidInput(f"{document.path}, in agents.{entry.name}: {error}") from error
    pipelines, load = [], partial(imported, folder=document.path.parent)
    for each in document.sections.pipelines:
        try:
            pipelines.append(pipeline_of(each, repos, load))
        except InvalidInput as error:
            raise InvalidInput(f"{document.path}, in pipelines.{each.name}: {error}") from error
    return Config(options | {"agents": agents, "pipelines": pipelines}, repos)


def _agent(entry: AgentEntry, model: str | None, folder: Path) -> Agent:
    from callboard.harness.models import check_model_name

    model = entry.model or (model if entry.adapter == "harness" else None)
    if model is None and entry.adapter == "harness":
        raise InvalidInput("It has no `model`.")
    for name in filter(None, (model, entry.fallback_model)):
        check_model_name(name)
    tools = [tool for name in entry.tools for tool in _tools(name, folder)]
    output = imported(entry.output, folder) if entry.output else None
    code: dict[str, Any] = {"model": model, "tools": tools, "output": output}
    return Agent(**asdict(entry) | code)


def _tools(name: str, folder: Path) -> list[Any]:
    if ":" in name:
        found = imported(name, folder)
        tools = list(found) if isinstance(found, list | tuple) else [found]
        if not all(map(callable, tools)):
            raise InvalidInput(f"{name} is not a function or a list of them.")
        return tools
    from callboard.harness.coding import coding_tools
    from callboard.harness.work_tools import follow_up_tools, ticket_tools

    sets = {
        "coding_tools": coding_tools,
        "ticket_tools": ticket_tools,
        "follow_up_tools": follow_up_tools,
    }
    known = {tool.spec.name: [tool] for tools in sets.values() for tool in tools}
    known |= {name: list(tools) for name, tools in sets.items()}
    if name not in known:
        raise InvalidInput(
            f"There is no tool {name!r:.80}. Write module:attribute, or one of {', '.join(known)}."
        )
    return known[name]
