"""Reading where agents stand, with or without a runtime."""

from collections.abc import Sequence

from callboard.domain.budget import Budget
from callboard.domain.presence import Presence, activity
from callboard.domain.runlog import AgentRunLog
from callboard.store import rows
from callboard.store.catalog import Catalog
from callboard.store.keys import OPEN_RUNS


def presence_of(catalog: Catalog, budgets: Sequence[Budget]) -> list[Presence]:
    """Of the agents whose budgets these are. Subagents are left out."""
    open_logs: dict[str, list[AgentRunLog]] = {}
    for key, _ in catalog.store.scan(OPEN_RUNS + catalog.keys.prefix):
        shelf = catalog.shelf(key[-32:-16].hex())
        record = catalog.store.get(shelf.keys.runs + key[-16:], rows.RUN)
        if record is not None and not record.depth and not record.log.closed:
            open_logs.setdefault(record.log.agent, []).append(shelf.log(record))
    found = []
    for budget in budgets:
        mine = open_logs.get(budget.agent, [])
        latest = next(
            (log for log in catalog.logs(budget.agent) if not log.spawned_by_run_id), None
        )
        found.append(
            Presence(
                budget.agent,
                activity(mine, latest),
                budget.status,
                tuple(log.id for log in mine),
                None if latest is None else latest.id,
                None if latest is None else latest.ended_at or latest.started_at,
            )
        )
    return found
