"""The options that make a `Setup`, a `Leave` or a `Topic`. A command gets each as one argument."""

import os
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, get_args

import click
from msgspec import Struct

from callboard.cli.options import sandbox_choice
from callboard.cli.setup import Leave, Setup
from callboard.domain.agent import AdapterName
from callboard.domain.cost import Price
from callboard.domain.effects import Effect
from callboard.domain.limits import MAX_CENTS
from callboard.domain.modes import Mode

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class Topic(Struct, frozen=True):
    """Which conversation, and what it is about."""

    conversation: str | None = None
    mode: Mode | None = None
    repos: tuple[str, ...] = ()
    pr: str | None = None


def _gathered(name: str, build: Command, *options: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**given: Any) -> Any:
            taken = {key: given.pop(key) for key in signature(build).parameters if key in given}
            return command(**given, **{name: build(**taken)})

        decorated: Command = gather
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _setup(
    config: str | None,
    no_config: bool,
    app: str | None,
    agent: str | None = None,
    adapter: AdapterName | None = None,
    command: str | None = None,
    model: str | None = None,
    fallback_model: str | None = None,
    price: Price | None = None,
    skills: tuple[str, ...] = (),
    mcp_config: tuple[str, ...] = (),
    max_cost: float | None = None,
) -> Setup:
    if config and no_config:
        raise click.UsageError("Give --config or --no-config, not both.")
    return Setup(
        config=os.path.abspath(config) if config else "" if no_config else None,
        found=False if config else None,
        app=(app, os.getcwd()) if app else None,
        default_model=os.environ.get("CALLBOARD_MODEL") or None,
        agent=agent,
        adapter=adapter,
        command=command,
        model=model,
        fallback_model=fallback_model,
        price=price,
        skills=tuple(map(os.path.abspath, skills)) or None,
        mcp_config=tuple(map(os.path.abspath, mcp_config)) or None,
        max_cost_cents=None if max_cost is None else max_cost * 100,
    )


def _price(_context: click.Context, _option: click.Parameter, text: str | None) -> Price | None:
    try:
        return None if text is None else Price(*map(float, text.split(",")))
    except (TypeError, ValueError):
        raise click.BadParameter(
            "write dollars per million input and output tokens, such as 3,15."
        ) from None


_CONFIG = (
    click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False),
        help="Trust and use this file, in place of ./callboard.toml.",
    ),
    click.option("--no-config", is_flag=True, help="Use no configuration file."),
    click.option("--app", metavar="MODULE:NAME", help="Agents that are declared in Python."),
)

config_options = _gathered("setup", _setup, *_CONFIG)

agent_options = _gathered(
    "setup",
    _setup,
    click.option(
        "--model",
        metavar="MODEL",
        help="anthropic:NAME, openai:NAME or openai-responses:NAME. Else $CALLBOARD_MODEL.",
    ),
    click.option("--fallback-model", metavar="MODEL", help="For when the first one is down."),
    click.option("--agent", metavar="NAME", help="By default, the first that is declared."),
    click.option(
        "--adapter",
        type=click.Choice(get_args(AdapterName), case_sensitive=False),
        help="What runs the agent: Callboard's own harness, or an outside program.",
    ),
    click.option("--command", metavar="LINE", help="Starts that program, as 'opencode acp' does."),
    click.option(
        "--skills",
        multiple=True,
        type=click.Path(exists=True),
        help="A SKILL.md, its folder, or a folder of such folders. Repeatable.",
    ),
    click.option(
        "--mcp-config",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False),
        help="Trust and use the MCP servers of this JSON file. Repeatable.",
    ),
    click.option(
        "--max-cost",
        type=click.FloatRange(0, MAX_CENTS / 100),
        metavar="DOLLARS",
        help="Start no model call once a run has cost this much.",
    ),
    click.option(
        "--price",
        callback=_price,
        metavar="IN,OUT[,READ,WRITE]",
        help="Dollars per million tokens: input, output, cache read and cache write.",
    ),
    *_CONFIG,
)

sandbox_option = sandbox_choice()  # Left out, the configuration decides.

effect_type = click.Choice(get_args(Effect), case_sensitive=True)

allow_option = click.option(
    "--allow",
    multiple=True,
    type=effect_type,
    metavar="EFFECT",
    help="Do not ask about this effect, such as gitPush or fileDelete. Repeatable.",
)

allow_options = _gathered("leave", Leave, allow_option, sandbox_option)

leave_options = _gathered(
    "leave",
    Leave,
    allow_option,
    click.option(
        "--unattended", is_flag=True, help="Never wait for a person, and list what was denied."
    ),
    sandbox_option,
)

topic_options = _gathered(
    "topic",
    Topic,
    click.option(
        "--repo",
        "repos",
        multiple=True,
        metavar="[NAME=]PATH",
        help="A git checkout to work on a copy of, or a declared repo's name. Repeatable.",
    ),
    click.option("--pr", metavar="[REPO#]N", help="Start from the head of this pull request."),
    click.option("--conversation", metavar="NAME", help="Go on with this one, or start it."),
    click.option(
        "--mode",
        type=click.Choice(get_args(Mode), case_sensitive=False),
        help="All but chat only read, and hand in a plan, findings or a proposal.",
    ),
)
