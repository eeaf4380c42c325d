"""`callboard prompt`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from callboard.cli import options, setup_options
from callboard.cli.screen import Screen
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic

if TYPE_CHECKING:
    from callboard.chat import Chat


@click.command("prompt")
@click.argument("text", default="")
@setup_options.topic_options
@setup_options.agent_options
@setup_options.allow_options
@options.workspace_option
@options.server_options
@options.json_option
def command(
    text: str, topic: Topic, setup: Setup, leave: Leave, workspace: str, data: Path, as_json: bool
) -> None:
    """Print what the agent would be sent if TEXT woke it, and the size of each section.

    It calls no model, needs no key, and stores nothing.
    """
    from callboard.cli.inquiry import inquire

    async def question(chat: "Chat", screen: Screen) -> bool:
        sections = await chat.prompt(text)
        for each in sections:
            if as_json:
                screen.record({"label": each.label, "chars": len(each.text), "text": each.text})
            else:
                screen.line(each.text.rstrip("\n") + "\n")
        sizes = [(each.label, len(each.text)) for each in sections]
        screen.line(f"{'SECTION':<16}{'CHARACTERS':>10}", bold=True)
        for label, size in [*sizes, ("total", sum(size for _, size in sizes))]:
            screen.line(f"{label:<16}{size:>10,}")
        return True

    sys.exit(inquire(question, data, workspace, topic, setup, leave, as_json))
