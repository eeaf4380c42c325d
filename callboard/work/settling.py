"""Waiting for what is owed: open runs, the effects of closed ones, wakes and due steps."""

from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import chain

from callboard.actors.alarm import due_by
from callboard.actors.change import WORK, Change
from callboard.actors.reaction import reached
from callboard.actors.stage import Stage
from callboard.actors.steps import can_run
from callboard.actors.subscribers import cursor_key
from callboard.actors.tree import REACTIONS
from callboard.actors.triggers import cursors_of
from callboard.actors.usher import conversation_of, is_wanted, owed_lines
from callboard.domain.errors import NotFound
from callboard.holds import Held, held
from callboard.store import keys
from callboard.store.board import FOLLOW_UPS, FOLLOW_UPS_DUE, OWED, STEPS_DUE, SUMMONS, Board
from callboard.store.catalog import Catalog, active_goals, open_runs
from callboard.store.rows import NUMBER
from callboard.store.shelf import Shelf

CURSORS = [keys.CURSORS + kind.name.encode() for kind in REACTIONS]


async def heard(stage: Stage) -> int:
    """Wait until all that has been published has taken effect. Return how much that is."""
    seq = stage.store.last_number(keys.OUTBOX)
    for cursor in CURSORS:
        await reached(stage.store, cursor, seq)
    return seq


async def conversation_settled(stage: Stage, shelf: Shelf, name: str) -> None:
    """Wait until the conversation has no open run, no active goal, and no wake owed to it."""
    store, board = stage.store, Board(Catalog(stage.store, shelf.keys.workspace.name))
    while True:
        while shelf.busy():
            await store.bells.wait(shelf.keys.open_runs)
        last = shelf.last_run_id()
        await heard(stage)
        # In this order, since a wake stops being owed as its run is stored.
        if board.owes(name) and shelf.exists():
            await store.bells.wait(OWED + board.prefix + keys.digest(name))
        elif not shelf.busy() and shelf.last_run_id() == last:
            return


async def all_settled(stage: Stage) -> Held:
    """Wait for all that is being recovered. Return the runs that cannot start."""
    store = stage.store
    while True:
        stuck = await _runs_settled(stage)
        seq = await heard(stage)
        for name in list(stage.office.subscriptions):
            cursor = cursor_key(name)
            while name in stage.office.subscriptions and (store.get(cursor, NUMBER) or 0) < seq:
                await store.bells.wait(cursor)
        # Work passes from table to table, so only a view with no commit under way proves anything.
        if not store.settled().settled:
            await store.settled()
        elif store.last_number(keys.OUTBOX) == seq and all(
            shelf.id in stuck and held(stage, shelf) for shelf in _busy(stage)
        ):
            if not _owes_wake(stage, stuck) and not _has_due(stage):
                return [each for found in stuck.values() for each in found]
            await store.bells.wait(WORK)


async def erase_work(stage: Stage, workspace: str) -> None:
    """Nothing is written for the workspace until that is on disk."""
    stage.office.dropping.append(workspace)
    try:
        await stage.store.settled()
        change = Change(stage, workspace)
        batch = change.batch
        batch.drop(change.prefix + b"W")
        batch.drop(OWED + change.prefix)
        batch.drop(cursors_of(workspace))
        for due in due_by(stage, STEPS_DUE, None):
            if due.workspace == workspace:
                batch.delete(due.key)
        await change.submit()
    finally:
        stage.office.dropping.remove(workspace)
        stage.store.bells.ring_all()  # Whoever waits for a part of it finds that it is gone.


def _busy(stage: Stage) -> Iterator[Shelf]:
    marked = chain(open_runs(stage.store), active_goals(stage.store))
    return (shelf for shelf, _ in marked if stage.recovers(shelf.id))


async def _runs_settled(stage: Stage) -> dict[str, Held]:
    while True:
        stuck: dict[str, Held] = {}
        waited = False
        for shelf in _busy(stage):
            with suppress(NotFound):
                while shelf.id not in stuck and shelf.busy():
                    if found := held(stage, shelf):
                        stuck[shelf.id] = found
                    else:
                        await stage.store.bells.wait(shelf.keys.open_runs)
            waited = waited or shelf.id not in stuck
        if not waited:
            return stuck


def _owes_wake(stage: Stage, stuck: Container[str]) -> bool:
    for line in owed_lines(stage):
        board = Board(Catalog(stage.store, line.workspace))
        if (row := stage.store.first(board.summons_key(line.key))) is not None:
            summons = SUMMONS.decode(row[1])
            shelf = conversation_of(board.catalog, summons)
            waits = shelf is not None and shelf.id in stuck and not summons.stops
            if waits and shelf is not None:  # Only behind a run of its own agent.
                agents = (shelf.run(run_id).log.agent for run_id in shelf.open_run_ids())
                waits = summons.seat.agent in agents
            if not waits and is_wanted(stage, summons, shelf):
                return True
    return False


def _has_due(stage: Stage) -> bool:
    for due in due_by(stage, FOLLOW_UPS_DUE, stage.system.source.now()):
        shelf = Board(Catalog(stage.store, due.workspace)).owner(FOLLOW_UPS, due.row_id)
        if shelf is not None and stage.recovers(shelf.id):
            return True
    return any(can_run(stage, due) for due in due_by(stage, STEPS_DUE, None))
