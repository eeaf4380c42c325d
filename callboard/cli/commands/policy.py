"""`callboard policy`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click

from callboard.cli import options, setup_options
from callboard.cli.screen import Screen
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic
from callboard.cli.text import one_line
from callboard.domain.effects import Effect

if TYPE_CHECKING:
    from callboard.chat import Chat

_COLOURS: Final = {"allow": "green", "prompt": "yellow", "deny": "red"}


@click.group("policy")
def command() -> None:
    """Ask the guardrails."""


@command.command()
@click.argument("line", required=False)
@click.option(
    "--effect",
    "effects",
    multiple=True,
    type=setup_options.effect_type,
    metavar="EFFECT",
    help="Ask about a tool call with this effect. Repeatable.",
)
@setup_options.topic_options
@setup_options.agent_options
@setup_options.allow_options
@options.workspace_option
@options.server_options
@options.json_option
def explain(
    line: str | None,
    effects: tuple[Effect, ...],
    topic: Topic,
    setup: Setup,
    leave: Leave,
    workspace: str,
    data: Path,
    as_json: bool,
) -> None:
    """Say whether a shell LINE would be allowed, asked about or denied, and by which rule."""
    from callboard.cli.inquiry import inquire

    if line is None and not effects:
        raise click.UsageError("Give a shell line in quotes, or --effect.")

    async def question(chat: "Chat", screen: Screen) -> bool:
        verdict = await chat.explain(line, effects=effects)
        if as_json:
            screen.record(verdict)
            return True
        decision = verdict.decision
        screen.line(f"{decision}: {one_line(verdict.reason)}", fg=_COLOURS[decision], bold=True)
        for each in verdict.findings:
            screen.line(f"  {each.decision:<7}{one_line(each.reason)}", fg=_COLOURS[each.decision])
        for rule in verdict.remedy:
            screen.line(f"Answering always would add: {one_line(str(rule))}", dim=True)
        return True

    sys.exit(inquire(question, data, workspace, topic, setup, leave, as_json))
