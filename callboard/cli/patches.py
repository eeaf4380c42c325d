"""A conversation's changes, as a person reads them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final

from callboard.cli.screen import Screen
from callboard.cli.text import exact
from callboard.domain.agent import workspace_id
from callboard.domain.conversation import ConversationInfo
from callboard.domain.text import scrub
from callboard.isolation.work import Work

_COLOURS: Final = {"+": "green", "-": "red", "@": "cyan"}


def work_of(data: Path, info: ConversationInfo) -> Work:
    return Work(data, str(workspace_id(info.workspace)), info.id)


def print_patches(screen: Screen, patches: Mapping[str, str]) -> None:
    if not any(patches.values()):
        screen.notice("Nothing has changed.")
    for repo, patch in patches.items():
        if patch and len(patches) > 1:
            screen.line(f"# {repo}", bold=True)
        for line in scrub(patch).split("\n")[:-1]:
            screen.line(exact(line.removesuffix("\r").expandtabs()), fg=_COLOURS.get(line[:1]))
