"""Choosing between a runtime of the command's own and a server's."""

import secrets
from pathlib import Path

from callboard.cli.served import server_for
from callboard.cli.served_visit import ServedVisit
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic
from callboard.cli.visit import OwnVisit
from callboard.domain.limits import check_name


def plan_visit(
    data: Path, workspace: str, topic: Topic, setup: Setup, leave: Leave
) -> OwnVisit | ServedVisit:
    """Changes nothing."""
    name = f"run-{secrets.token_hex(4)}" if topic.conversation is None else topic.conversation
    check_name("conversation's name", name)
    visit = {"data": data, "workspace": workspace, "name": name, "mode": topic.mode, "leave": leave}
    if (server := server_for(data)) is None:
        return OwnVisit.plan(topic, setup, **visit)
    return ServedVisit.plan(server, topic, setup, **visit)
