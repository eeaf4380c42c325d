"""`callboard work`."""

from typing import TYPE_CHECKING

import click

from callboard.cli.reading import require_store
from callboard.cli.work import Session, acting, attend

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("work")
@click.option("--watch", is_flag=True, help="Stay, and fire follow-ups as they come due.")
@acting
def command(session: Session, watch: bool) -> None:
    """Do all that is owed: open runs, tickets, pipeline steps, and follow-ups that are due."""
    if session.server is None:
        require_store(session.place.data)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        ended = await attend(console, runtime.idle)
        if watch and not console.interrupted.is_set():
            await console.say("Watching for follow-ups. Ctrl-C ends that.")
            await console.interrupted.wait()
        return ended

    session.perform(job)
