"""Reading where agents stand, with or without a runtime."""

from collections.abc import Sequence

from callboard.domain.budget import Budget, standing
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


def stored_budgets(catalog: Catalog, month: str) -> list[Budget]:
    """Of each agent that has run or spent, by name, with the cap that it had when it last spent."""
    store, prefix = catalog.store, catalog.keys.prefix
    names = {rows.SPEND.decode(value).agent for _, value in store.scan(prefix + b"s")}
    by_agent, start = prefix + b"a", b""
    while (row := store.first(by_agent, start)) is not None:
        shelf = catalog.shelf(rows.TEXT.decode(row[1]))
        if record := store.get(shelf.keys.runs + row[0][-16:], rows.RUN):
            names.add(record.log.agent)
        start = row[0][len(by_agent) : -16] + b"\xff" * 17  # Past all of this agent's runs.
    spends = {name: catalog.spend(name, month) for name in sorted(names) if name}
    return [standing(name, month, spend, spend.cap_cents) for name, spend in spends.items()]
