"""`callboard work`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from callboard.cli.logs import dollars
from callboard.cli.reading import require_store
from callboard.cli.work import Session, acting, attend
from callboard.domain.text import counted

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime

RECENT_RUNS = 1_000


@click.command("work")
@click.option("--watch", is_flag=True, help="Stay, and fire follow-ups as they come due.")
@acting
def command(session: Session, watch: bool) -> None:
    """Do all that is owed: open runs, tickets, pipeline steps, and follow-ups that are due."""
    if session.server is None:
        require_store(session.place.data)
    began = datetime.now(UTC)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        ended = await attend(console, runtime.idle)
        if watch and not console.interrupted.is_set():
            await console.say("Watching for follow-ups. Ctrl-C ends that.")
            await console.interrupted.wait()
        logs = await runtime.workspace(session.place.workspace).runs(limit=RECENT_RUNS)
        done = [log for log in logs if log.ended_at is not None and log.ended_at >= began]
        cents = sum(log.cost_cents or 0 for log in done if log.spawned_by_run_id is None)
        unpriced = " and calls of unknown price" * any(log.cost_cents is None for log in done)
        await console.say(
            f"{counted(len(done), 'run')} ended, {sum(log.delivered for log in done)} delivered, "
            f"for {dollars(cents)}{unpriced}."
        )
        return ended

    session.perform(job)
