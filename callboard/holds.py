"""Telling the runs that cannot start from those that are about to."""

from callboard.actors.stage import Stage
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.runlog import AgentRunLog
from callboard.store.shelf import Shelf

Held = list[tuple[AgentRunLog, str]]


def held(stage: Stage, shelf: Shelf) -> Held:
    """The conversation's open runs with what holds each, if all of them are held."""
    found: Held = []
    for record in sorted(map(shelf.run, shelf.open_run_ids()), key=lambda each: each.chain_id):
        log = record.log
        if record.depth:
            continue
        if log.status != "pending" or record.stop_requested:
            return []
        if any(ahead.agent == log.agent for ahead, _ in found):
            found.append((log, "It waits for the run before it."))
            continue
        try:
            stage.cast(log.workspace, log.agent)
        except (NotFound, InvalidInput) as error:
            found.append((log, str(error)))
            continue
        if not record.paused and shelf.info().takeover is None:
            return []
        found.append((log, "It is paused." if record.paused else "A person has taken over."))
    return found
