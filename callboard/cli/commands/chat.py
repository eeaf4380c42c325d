"""`callboard chat`."""

import sys
from functools import partial
from pathlib import Path

import click

from callboard.cli import options, setup_options
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic


@click.command("chat")
@setup_options.topic_options
@setup_options.agent_options
@setup_options.allow_options
@options.workspace_option
@options.server_options
def command(topic: Topic, setup: Setup, leave: Leave, workspace: str, data: Path) -> None:
    """Talk to agents. A line starts a run or steers the live one, and /help lists the commands."""
    from callboard.cli.planning import plan_visit
    from callboard.cli.talk import talk

    visit = plan_visit(data, workspace, topic, setup, leave)
    sys.exit(visit.perform(partial(talk, visit), as_json=False))
