"""Asking a conversation something without changing it, or without its existing."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from msgspec.structs import replace

from callboard.chat import Chat
from callboard.cli.casting import NO_MODEL
from callboard.cli.console import Console
from callboard.cli.opening import perform
from callboard.cli.planning import plan_visit
from callboard.cli.screen import Screen
from callboard.cli.served_visit import ServedVisit
from callboard.cli.setup import Leave, Setup
from callboard.cli.setup_options import Topic
from callboard.domain.errors import InvalidInput, NotFound
from callboard.runtime import Runtime

Question = Callable[[Chat, Screen], Awaitable[bool]]


def inquire(
    question: Question,
    data: Path,
    workspace: str,
    topic: Topic,
    setup: Setup,
    leave: Leave,
    as_json: bool,
) -> int:
    """With no conversation named, a new one is made and thrown away."""
    setup = replace(setup, default_model=setup.default_model or NO_MODEL)
    visit = plan_visit(data, workspace, topic, setup, leave)

    async def job(runtime: Runtime, console: Console) -> bool:
        return await question(await visit.chat(runtime), console.screen)

    async def in_passing(runtime: Runtime, console: Console) -> bool:
        chat = await visit.chat(runtime)
        try:
            return await question(chat, console.screen)
        finally:
            with trio.CancelScope(shield=True):
                await chat.delete(force=True)

    if topic.conversation is None:
        if isinstance(visit, ServedVisit):
            visit.need_operator("With no --conversation, one is made and deleted, which")
            return visit.perform(in_passing, as_json)
        options = visit.cast.options
        options = options | {"rules": (*options["rules"], *visit.rules), "recall": False}
        with TemporaryDirectory(prefix="callboard-") as scratch:
            return perform(job, Path(scratch, "data"), as_json=as_json, **options)
    if visit.info is None:
        raise NotFound(f"There is no conversation {visit.name!r}. Leave it out for a new one.")
    if topic.mode not in (None, visit.info.mode):
        raise InvalidInput(f"That conversation is in {visit.info.mode} mode. Leave out --mode.")
    if isinstance(visit, ServedVisit):
        return visit.perform(job, as_json)
    if visit.mark.busy:  # Getting it would set them going.
        raise InvalidInput("That conversation has unfinished work. See `callboard resume`.")
    return perform(job, data, as_json=as_json, **visit.cast.options)
