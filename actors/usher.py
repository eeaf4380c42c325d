"""The usher: it turns each stored summons into a run."""

from functools import partial
from typing import Any, Final

from msgspec import Struct

from callboard.actors.change import Change
from callboard.actors.conversation import Send, StopRuns
from callboard.actors.conversations import TOUCHED, Create, Deliver
from callboard.actors.office import LOG, RELEASED, Line
from callboard.actors.stage import Stage
from callboard.domain.conversation import ConversationInfo, Draft
from callboard.domain.errors import Busy, CallboardError, NotFound
from callboard.domain.summons import Seat, Summons
from callboard.store import rows
from callboard.store.board import OWED, SUMMONS, Board
from callboard.store.catalog import Catalog
from callboard.store.shelf import Shelf
from callboard.supervision import Actor, ActorError

LINES_AT_ONCE: Final = 128
RETRY_S: Final = 1.0


class Summoned(Struct, frozen=True):
    """Some lines have new summonses."""

    instance: int


class Touched(Struct, frozen=True):
    """What was left alone may go on, as this `bell` says."""

    instance: int
    bell: str


class Look(Struct, frozen=True):
    lines: tuple[Line, ...]


class Usher(Actor[Any]):
    """Serves each line in order, and waits while its agent is busy.

    A summons is deleted in the transaction that stores its message, and the message has a key, so
    a restart, which looks at all that is owed, starts nothing twice.
    """

    name = "usher"

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._ready: dict[Line, None] = {}
        self._serving: dict[Line, bool] = {}  # Whether it is to be looked at again.

    async def started(self) -> None:
        await self._stage.store.settled()
        self.ref.tell(Summoned(self.restarts))
        self.ref.tell(Touched(self.restarts, TOUCHED))
        self.upon(self._stage.store.bells.next_ring(RELEASED), Touched(self.restarts, RELEASED))

    def receive(self, message: Summoned | Touched | Look) -> None:
        stage, store = self._stage, self._stage.store
        match message:
            case Summoned(self.restarts):
                self.upon(store.settled(), Look(tuple(stage.office.fresh)))
                stage.office.fresh.clear()
                self.upon(store.bells.next_ring(OWED), message)
            case Touched(self.restarts, bell):
                self._look(tuple(owed_lines(stage)))
                if stage.touched is not None or bell == RELEASED:
                    self.upon(store.bells.next_ring(bell), message)
            case Look(lines):
                self._look(lines)

    def _look(self, lines: tuple[Line, ...]) -> None:
        for line in lines:
            if line in self._serving:
                self._serving[line] = True
            else:
                self._ready[line] = None
        while self._ready and len(self._serving) < LINES_AT_ONCE:
            del self._ready[line := next(iter(self._ready))]
            self._serving[line] = False
            self.start_task(partial(self._serve, line))

    async def _serve(self, line: Line) -> None:
        try:
            while not self._stage.closing and await self._serve_first(line):
                pass
        except (ActorError, CallboardError):
            self.after(RETRY_S, Look((line,)))
        self._look((line,) if self._serving.pop(line) else ())

    async def _serve_first(self, line: Line) -> bool:
        """Return whether to go on with the line."""
        stage = self._stage
        board = Board(Catalog(stage.store, line.workspace))
        row = stage.store.first(board.summons_key(line.key))
        if row is None or line.workspace in stage.office.erasing:
            return False
        key, summons = row[0], SUMMONS.decode(row[1])
        shelf = conversation_of(board.catalog, summons)
        if not is_wanted(stage, summons, shelf):
            return False
        change = Change(stage, line.workspace)
        if change.read(key, SUMMONS) is None:  # It is being withdrawn.
            await stage.store.settled()
            return True
        if shelf is None and not summons.stops and summons.seat.conversation_id is None:
            await stage.conversations.call(Create(board.catalog, _info(change, summons)))
            return True
        change.settle(key[len(board.summons_key(b"")) :])
        if shelf is None:
            await change.submit()
            return True
        # Taken first, since the run that is in the way may close before the refusal is heard.
        closed = stage.store.bells.next_ring(shelf.keys.open_runs)
        try:
            if summons.stops:
                await stage.conversations.call(Deliver(shelf, _stop(summons)))
                await change.submit()
            else:
                send = Send((summons.seat.agent,), _draft(summons), change.batch)
                await stage.conversations.call(Deliver(shelf, send))
                warn_if_held(stage, line.workspace, summons.seat)
        except Busy:
            self.upon(closed, Look((line,)))
            return False
        except NotFound:
            await stage.store.settled()  # Its conversation is being deleted.
        return True


def warn_if_held(stage: Stage, workspace: str, seat: Seat) -> None:
    """Nobody called for this run, so there is nobody to raise an error to."""
    if (lack := stage.lack(workspace, seat.agent)) is not None:
        LOG.warning("The run of %r in %r cannot start. %s", seat.agent, seat.conversation, lack)


def owed_lines(stage: Stage) -> dict[Line, None]:
    start = len(OWED) + 16
    owed = stage.store.scan(OWED)
    return {Line(rows.TEXT.decode(name), key[start : start + 32]): None for key, name in owed}


def is_wanted(stage: Stage, summons: Summons, shelf: Shelf | None) -> bool:
    """Whether its chain of work or its conversation is among those being recovered."""
    return stage.recovers(summons.cause.root) or (shelf is not None and stage.recovers(shelf.id))


def conversation_of(catalog: Catalog, summons: Summons) -> Shelf | None:
    seat = summons.seat
    shelf = catalog.named(seat.conversation)
    return shelf if shelf is not None and seat.conversation_id in (None, shelf.id) else None


def _info(change: Change, summons: Summons) -> ConversationInfo:
    seat, setting = summons.seat, summons.setting
    return ConversationInfo(
        id="",
        workspace=change.workspace,
        name=seat.conversation,
        agent=seat.agent,
        created_at=change.now,
        repos=setting.repos,
        members=setting.members and tuple(dict.fromkeys((seat.agent, *setting.members))),
        rules=setting.rules,
    )


def _draft(summons: Summons) -> Draft:
    errand = summons.wake.errand
    assert errand is not None
    metadata = summons.setting.metadata
    key = f"errand:{errand.id}"
    return Draft(
        summons.text, None, key, metadata, (), summons.max_cost_cents, wake=summons.wake, alone=True
    )


def _stop(summons: Summons) -> StopRuns:
    return StopRuns(
        lambda run: (
            not run.depth
            and (
                run.chain_id in summons.stops
                or (run.errand is not None and run.errand.id in summons.stops)
            )
        )
    )
