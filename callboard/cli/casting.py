"""From a setup to the arguments of `Runtime.open`."""

import os
import shlex
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from time import time
from typing import Any, Final

import anyio.to_thread
from msgspec import Struct
from msgspec.structs import asdict, replace

from callboard.cli import coder
from callboard.cli.setup import Leave, Setup
from callboard.config.document import read_document
from callboard.config.loading import Config, realise
from callboard.config.trust import is_trusted, powers
from callboard.domain.agent import DEFAULT_WORKSPACE, Agent, StoredAgent
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.repo import Repo
from callboard.domain.rule import Rule, amend
from callboard.harness.models import Models, check_model_name
from callboard.importing import imported
from callboard.isolation.site import IsolationSettings, Site
from callboard.runtime import Runtime

JOINED: Final = ("agents", "rules", "pipelines", "budget_policies")
NO_MODEL: Final = "openai:unset"  # For the commands that call none.


class Cast(Struct, frozen=True):
    """`agent` is the one that the person talks to, and `repos` are those of the configuration."""

    setup: Setup
    agent: Agent
    repos: tuple[Repo, ...]
    options: dict[str, Any]


def declared(setup: Setup, leave: Leave, workspace: str) -> Config:
    """The file and the app together. Their agents of no particular workspace join this one."""
    config = _declared(setup, leave, workspace)
    return replace(config, options=_with_coder(config.options))


def _with_coder(options: dict[str, Any]) -> dict[str, Any]:
    agents = [coder.as_coder(a) if a.name == coder.NAME else a for a in options["agents"]]
    return options | {"agents": agents}


def _declared(setup: Setup, leave: Leave, workspace: str) -> Config:
    config = from_file(setup) if setup.config else Config({})
    options = dict(config.options)
    for key, value in (_from_app(*setup.app) if setup.app else {}).items():
        options[key] = [*options.get(key, ()), *value] if key in JOINED else value
    agents = []
    for agent in options.get("agents", ()):
        if not isinstance(agent, Agent):
            raise InvalidInput(f"--app gave {agent!r:.60}, which is not a callboard.Agent.")
        if agent.workspace == DEFAULT_WORKSPACE:
            agent = replace(agent, workspace=workspace)
        agents.append(agent)
    options["agents"] = agents
    for key in ("pipelines", "budget_policies"):
        options[key] = [
            replace(each, workspace=workspace)
            if getattr(each, "workspace", None) == DEFAULT_WORKSPACE
            else each
            for each in options.get(key, ())
        ]
    rules = options.get("rules", ())
    denials = [rule for rule in rules if rule.decision == "deny"]
    allowed = [Rule("allow", effect) for effect in leave.allow]
    options["rules"] = (*denials, *amend((r for r in rules if r not in denials), allowed))
    isolation = options.get("isolation") or IsolationSettings()
    options["isolation"] = replace(isolation, sandbox=leave.sandbox or isolation.sandbox)
    options.setdefault("recall", recalls_by_meaning())
    if leave.unattended:
        options.pop("approver", None)
    return Config(options, config.repos)


def cast(setup: Setup, leave: Leave, workspace: str, stored: Sequence[StoredAgent] = ()) -> Cast:
    """Without `--agent`, the first one that is declared answers, or else the built-in one."""
    config = _declared(setup, leave, workspace)
    agents: list[Agent] = config.options["agents"]
    here = {agent.name: agent for agent in agents if agent.workspace == workspace}
    name = setup.agent or next(iter(here), coder.NAME)
    known = {each.name: Agent(**asdict(each)) for each in stored} | here
    if setup.found and (clash := sorted(here.keys() & {each.name for each in stored})):
        # It could drop that agent's guardrails.
        raise InvalidInput(
            f"To replace the stored agent {clash[0]!r}, name the file with --config."
        )
    if name in known:
        agent = known[name]
    elif name != coder.NAME:
        names = ", ".join(dict.fromkeys([*known, coder.NAME]))
        raise NotFound(f"There is no agent {name!r:.80}. Agents: {names}.")
    elif setup.adapter not in (None, "harness"):
        agent = Agent(name=name, workspace=workspace)
    elif model := setup.model or _file_model(setup) or setup.default_model:
        agent = Agent(name=name, workspace=workspace, model=model)
    else:
        raise InvalidInput("Name a model with --model, CALLBOARD_MODEL or callboard.toml.")
    changes = setup.overrides() | {"skills": (*(setup.skills or ()), *agent.skills)}
    if changes.pop("mcp_config", None):
        from callboard.adapters.mcp_client.settings import load_mcp_servers

        changes["mcp_servers"] = {**agent.mcp_servers, **load_mcp_servers(*setup.mcp_config or ())}
    if setup.adapter not in (None, agent.adapter):
        changes = {"command": None} | changes
    if setup.model not in (None, agent.model):
        changes = {"price": None, "context_window": None} | changes  # They were the other model's.
    others = [each for each in agents if each is not agent]
    agent = replace(agent, **changes, autonomous=True)
    options = _with_coder(config.options | {"agents": [*others, agent]})
    return Cast(replace(setup, agent=name), agent, config.repos, options)


def check_model(cast: Cast, data: Path) -> None:
    """Refuse a model with no key, or a cap with no price, while nothing has been changed."""
    agent, given = cast.agent, cast.options.get("env") or {}
    registered = {model.name for model in cast.options.get("models", ())}
    env = {**os.environ, **given}
    site = Site(data, env=env, caller_env=given, blocking=anyio.to_thread.run_sync, now=time)
    models = Models(env, site.credentials)
    if agent.adapter != "harness":
        from callboard.adapters.catalog import check_agent, locate, model_of

        check_agent(agent)
        locate(agent, env)
        model_of(agent, models)
    for model in (agent.model, agent.fallback_model):
        if isinstance(model, str) and model not in registered:
            priced = models.resolve(model, agent.price).priced
            if model is agent.model and agent.max_cost_cents is not None and not priced:
                raise InvalidInput(f"No price is known for {model}. Add --price IN,OUT.")


def recalls_by_meaning() -> bool:
    return os.environ.get("CALLBOARD_RECALL") != "off" and find_spec("fastembed") is not None


def from_file(setup: Setup) -> Config:
    document = read_document(setup.config or "")
    if setup.found and not is_trusted(document):
        keys = ", ".join(line.partition(" = ")[0] for line in powers(document))
        raise InvalidInput(
            f"{document.path} needs your trust, because it sets {keys}. Review it with "
            f"`callboard trust {shlex.quote(str(document.path))}`, or pass --no-config."
        )
    if setup.model:
        check_model_name(setup.model)
    return realise(document, setup.model or setup.default_model)


def _file_model(setup: Setup) -> str | None:
    return read_document(setup.config).sections.model if setup.config else None


def _from_app(name: str, folder: str) -> Mapping[str, Any]:
    found = imported(name, Path(folder))
    found = found() if callable(found) else found
    if isinstance(found, Agent | list | tuple):
        return {"agents": [found] if isinstance(found, Agent) else found}
    if not isinstance(found, Mapping):
        raise InvalidInput(f"{name} is not an agent, a list of them, or Runtime.open's options.")
    for key in found:
        if key in ("data", "recover") or key not in signature(Runtime.open).parameters:
            raise InvalidInput(f"{name} cannot set the option {key!r:.40}.")
    return found
