"""Waiting for what is owed: effects of closed runs, wakes, and steps that are due."""

from collections.abc import Container

from callboard.actors.alarm import due_by
from callboard.actors.change import WORK, Change
from callboard.actors.reaction import reached
from callboard.actors.stage import Stage
from callboard.actors.steps import can_run
from callboard.actors.subscribers import cursor_key
from callboard.actors.tree import REACTIONS
from callboard.actors.usher import conversation_of, owed_lines
from callboard.store import keys
from callboard.store.board import FOLLOW_UPS_DUE, OWED, STEPS_DUE, SUMMONS, Board
from callboard.store.catalog import Catalog, open_runs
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


async def work_settled(stage: Stage, stuck: Container[str]) -> bool:
    """Whether nothing is owed but to the `stuck` conversations. If not, it waits for a change.

    When it says so, no commit is under way, and so what the caller reads next is of one moment.
    """
    store = stage.store
    seq = await heard(stage)
    for name in list(stage.office.subscriptions):
        while name in stage.office.subscriptions and not _has_read(stage, name, seq):
            await store.bells.wait(cursor_key(name))
    if not store.settled().settled:
        await store.settled()
        return False
    if store.last_number(keys.OUTBOX) != seq:
        return False
    if _owes_wake(stage, stuck):
        # A run that is in its way may yet turn out to be stuck, which the caller finds out.
        if not _runs_beside(stage, stuck):
            await store.bells.wait(WORK)
        return False
    steps = (due for due in due_by(stage, STEPS_DUE, None) if can_run(stage, due))
    if any(steps) or any(due_by(stage, FOLLOW_UPS_DUE, stage.system.source.now())):
        await store.bells.wait(WORK)
        return False
    return True


async def erase_work(stage: Stage, workspace: str) -> None:
    """Nothing is written for the workspace until that is on disk."""
    stage.office.dropping.append(workspace)
    try:
        await _drop(stage, workspace)
    finally:
        stage.office.dropping.remove(workspace)


async def _drop(stage: Stage, workspace: str) -> None:
    change = Change(stage, workspace)
    change.batch.drop(change.prefix + b"W")
    change.batch.drop(OWED + change.prefix)
    await stage.store.settled()
    for due in due_by(stage, STEPS_DUE, None):
        if due.workspace == workspace:
            change.batch.delete(due.key)
    change.batch.bells += (
        STEPS_DUE,
        *(OWED + change.prefix + line.key[:16] for line in owed_lines(stage)),
    )
    await change.submit()


def _has_read(stage: Stage, name: str, seq: int) -> bool:
    return (stage.store.get(cursor_key(name), NUMBER) or 0) >= seq


def _runs_beside(stage: Stage, stuck: Container[str]) -> bool:
    return any(shelf.id not in stuck for shelf, _ in open_runs(stage.store))


def _owes_wake(stage: Stage, stuck: Container[str]) -> bool:
    for line in owed_lines(stage):
        board = Board(Catalog(stage.store, line.workspace))
        if (row := stage.store.first(board.summons_key(line.key))) is not None:
            summons = SUMMONS.decode(row[1])
            shelf = conversation_of(board.catalog, summons)
            if summons.stops or shelf is None or shelf.id not in stuck:
                return True
    return False
