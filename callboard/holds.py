"""Telling the runs that wait for a person or a setting from those that will go on by themselves."""

from callboard.actors.stage import Stage
from callboard.domain.runlog import AgentRunLog
from callboard.store.shelf import Shelf

Held = list[tuple[AgentRunLog, str]]


def held(stage: Stage, shelf: Shelf) -> Held:
    """The conversation's open runs with what holds each, if all of them are held."""
    found: Held = []
    records = sorted(map(shelf.run, shelf.open_run_ids()), key=lambda each: each.chain_id)
    callers = {record.parent_chain_id for record in records}
    for record in records:
        log = shelf.log(record)
        at_work = log.status == "running" and log.liveness != "blocked"
        if record.stop_requested or (at_work and record.chain_id not in callers):
            return []
        if record.depth:
            continue
        if any(ahead.agent == log.agent for ahead, _ in found):
            found.append((log, "It waits for the run before it."))
            continue
        if (lack := stage.lack(log.workspace, log.agent)) is not None:
            found.append((log, lack))
            continue
        if not record.paused and shelf.info().takeover is None:
            return []
        found.append((log, "It is paused." if record.paused else "A person has taken over."))
    return found
