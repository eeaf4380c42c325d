"""An embedded store into a cluster's shards, and a shard out again as a data directory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

from anyio import to_thread

from callboard.cluster.address import OUTAGE, Address
from callboard.cluster.copy import Copy
from callboard.cluster.layout import Cluster, Plan
from callboard.cluster.log import Log
from callboard.cluster.snapshots import Snapshot
from callboard.domain.errors import InvalidInput, StoreError
from callboard.store import board, keys, rows
from callboard.store.batch import encode
from callboard.store.catalog import workspace_names
from callboard.store.directory import read_only
from callboard.store.disk import Row
from callboard.store.maintenance.access import locked
from callboard.store.maintenance.copies import take_rows
from callboard.store.store import Store

_BY_WORKSPACE: Final = (keys.ACTIVE_GOALS, keys.OPEN_RUNS, keys.WORKSPACES, board.OWED)
_DUE: Final = (board.FOLLOW_UPS_DUE, board.STEPS_DUE)


async def import_store(data: Path, url: str, **plan: float | None) -> int:
    """Return how many workspaces there were. One that was cut short may be run again."""
    address = Address(url)
    with locked(data), read_only(data) as store:
        async with address.connected() as nats:
            cluster = await Cluster.found(nats, address.name, **plan)
            logs = [Log(cluster, shard) for shard in range(cluster.plan.shards)]
            for log in logs:
                await _require_unused(log, (await log.state()).last_seq)
            snapshots = []
            for log in logs:
                await log.fence()
                await _require_unused(log, log.last)
                snapshots.append(snapshot := Snapshot(log, log.last))
                await snapshot.upload(_pages(_rows_of(store, cluster.plan, log.shard)))
            for snapshot in snapshots:
                await snapshot.adopt("import")
        return len(workspace_names(store))


async def copy_shard(cluster: Cluster, shard: int, target: Path) -> None:
    """Make a new data directory of the shard as it stands. Its owner is not disturbed."""
    await to_thread.run_sync(lambda: target.mkdir(mode=0o700, parents=True))
    copy = Copy(target, log := Log(cluster, shard))
    try:
        await copy.catch_up((await log.state()).last_seq)
        await to_thread.run_sync(copy.disk.sync)
    finally:
        copy.close()


async def _require_unused(log: Log, end: int) -> None:
    cluster, standing = log.cluster, await log.standing(end)
    used = standing is not None and standing.kind != "import"
    if not used:
        try:
            await cluster.nats.request(cluster.subject("held", log.shard), b"", 0.5)
        except OUTAGE:
            return
    raise InvalidInput(
        f"Workers have run in the cluster {cluster.name}. Import into one of another name."
    )


def _rows_of(store: Store, plan: Plan, shard: int) -> Iterator[Row]:
    """The shard's events are numbered afresh, and each cursor keeps its place among them."""
    cursors = {key: rows.NUMBER.decode(value) for key, value in store.scan(keys.CURSORS)}
    passed, seq = dict.fromkeys(cursors, 0), 0
    for key, value in store.scan(keys.RUNTIME):
        if key.startswith(keys.OUTBOX):
            if plan.shard_of(rows.DOMAIN_EVENT.decode(value).workspace) == shard:
                seq += 1
                passed |= {name: seq for name, at in cursors.items() if at >= keys.number_in(key)}
                yield keys.OUTBOX + keys.number(seq), value
        elif key == keys.FORMAT or (key not in cursors and _home(plan, key, value) == shard):
            yield key, value
    yield from ((key, encode(at)) for key, at in passed.items())
    start = keys.end_of(keys.RUNTIME)
    while (first := store.first(b"", start)) is not None:
        prefix = first[0][: len(keys.RUNTIME)]
        if plan.shard_of_key(prefix) == shard:
            yield from store.scan(prefix)
        start = keys.end_of(prefix)


def _home(plan: Plan, key: bytes, value: bytes) -> int:
    for table in _BY_WORKSPACE:
        if key.startswith(table):
            return plan.shard_of_key(key[len(table) :])
    if key.startswith(_DUE):
        return plan.shard_of(board.DUE.decode(value)[0])
    raise StoreError(f"The store has a row that belongs to no shard: {key.hex()}.")


def _pages(all_rows: Iterator[Row]) -> Iterator[list[Row]]:
    while page := take_rows(all_rows):
        yield page
