"""An open run, as its conversation and its own actors share it."""

from typing import Any, Final

from callboard.actors.role import Role
from callboard.domain.dispatch import LOST, SHUT_DOWN, STOPPED, Ending, RunRecord
from callboard.harness.models import ResolvedModel
from callboard.store.journal import Journal
from callboard.supervision import Promise, Ref, Timer

BEHIND: Final = "+"


class Dispatch:
    """The conversation sets most of this. The run sets `ending`, and the mode and model in its log.

    `ending` is the run's account of why it ends, and stays None if it crashes. `ended` is kept when
    all of its actors are gone, and `closed` when its closed log is on disk. The run may not
    call the model while there is a `gate`. A subagent's `parent` is the run that waits for it.
    A run that is `behind` waits for the end of an outside run, which its message could not steer.
    """

    __slots__ = (
        "alarm",
        "behind",
        "closed",
        "compact",
        "ended",
        "ending",
        "gate",
        "held",
        "journal",
        "launched",
        "leaving",
        "model",
        "parent",
        "record",
        "role",
        "stored",
        "supervisor",
        "unheard",
        "unread",
    )
    journal: Journal
    model: ResolvedModel
    role: Role
    stored: Promise[None]

    def __init__(self, record: RunRecord, unheard: list[int], behind: bool = False) -> None:
        self.behind = behind
        self.record = record
        self.unheard = unheard
        self.supervisor: Ref[Any] | None = None
        self.alarm: Timer | None = None
        self.launched = False
        self.leaving = False
        self.unread: tuple[Any, ...] = ()
        self.compact = record.compact
        self.gate: Promise[None] | None = None
        self.parent: Dispatch | None = None
        self.held: tuple[tuple[Any, Promise[Any]], ...] = ()
        self.ending: Ending | None = None
        self.ended: Promise[None] = Promise()
        self.closed: Promise[None] = Promise()

    @property
    def root(self) -> "Dispatch":
        return self if self.parent is None else self.parent.root

    @property
    def slot(self) -> str:
        """Its key among the conversation's open runs."""
        return self.record.thread_id + BEHIND if self.behind else self.record.thread_id

    @property
    def outside(self) -> bool:
        """Whether another program is doing its work."""
        return self.launched and self.record.log.adapter != "harness"

    @property
    def working(self) -> bool:
        return self.launched and self.ending is None and not self.ended.settled

    def tell(self, message: object) -> None:
        """Tell the run's supervisor, now or as soon as it has started."""
        if self.supervisor is None:
            self.unread += (message,)
        elif self.supervisor.alive:
            self.supervisor.tell(message)

    def fate(self) -> Ending:
        """How a run that has ended is closed. A subagent with no ending shares its parent's."""
        if self.ending is not None or self.parent is None:
            return self.ending or LOST
        above = self.parent.fate()
        return above if above in (LOST, SHUT_DOWN) else STOPPED

    def waiting(self) -> list[int]:
        """The messages to this agent that have not reached its history."""
        if self.launched and self.unheard:
            heard_seq = self.journal.head.heard_seq
            self.unheard = [seq for seq in self.unheard if seq > heard_seq]
        return self.unheard
