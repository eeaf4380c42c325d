"""The doom-loop detector of one run."""

from callboard.actors.steering import Nudge
from callboard.domain.doomloop import CALLS_REMEMBERED, Move, cycle_at_end, move, nudge
from callboard.domain.events import ToolCall
from callboard.domain.history import AssistantMessage
from callboard.domain.thread import Note
from callboard.store.journal import Journal
from callboard.supervision import Actor, Ask, Ref

NUDGE_CODE = "doomLoop"


class Observe(Ask[list[Move]], frozen=True):
    """The calls of the turn at this index. The answer is the loop that they complete, if any."""

    turn_index: int
    calls: list[ToolCall]


class Detector(Actor[Observe]):
    """Remembers the calls since its last nudge. After a restart it reads them from the thread.

    Observing one turn twice gives the same answer, and sends the same nudge again.
    """

    __slots__ = ("_cycle", "_journal", "_moves", "_queue", "_turn_index")

    def __init__(self, journal: Journal, queue: Ref[Nudge]) -> None:
        self._journal = journal
        self._queue = queue
        self._turn_index: int | None = None
        self._moves: list[Move]
        self._cycle: list[Move]

    def receive(self, message: Observe) -> list[Move]:
        if self._turn_index is None:
            self._moves = self._stored_moves(message.turn_index)
        if message.turn_index != self._turn_index:
            self._turn_index = message.turn_index
            self._cycle = self._add(message.calls)
        if self._cycle:
            self._queue.tell(Nudge(self._journal.run_id, message.turn_index, nudge(self._cycle)))
        return self._cycle

    def _add(self, calls: list[ToolCall]) -> list[Move]:
        for call in calls:
            self._moves.append(move(call))
            del self._moves[:-CALLS_REMEMBERED]
            if cycle := cycle_at_end(self._moves):
                self._moves = []
                return cycle
        return []

    def _stored_moves(self, turn_index: int) -> list[Move]:
        """A turn is stored before its tools run, so all earlier ones can be read."""
        journal = self._journal
        moves: list[Move] = []
        for _, entry in journal.shelf.entries(
            journal.thread_id, journal.head.whole_from, turn_index
        ):
            if len(moves) >= CALLS_REMEMBERED or (type(entry) is Note and entry.code == NUDGE_CODE):
                break
            if isinstance(entry, AssistantMessage):
                moves[:0] = map(move, entry.calls)
        return moves
