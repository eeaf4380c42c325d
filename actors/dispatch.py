"""An open run, as its conversation and its own actors share it."""

from typing import Any

from callboard.actors.roster import Role
from callboard.domain.dispatch import Ending, RunRecord
from callboard.harness.models import ResolvedModel
from callboard.store.journal import Journal
from callboard.supervision import Promise, Ref, Timer


class Dispatch:
    """The conversation sets everything here but `ending` and `ended`.

    `ending` is the run's account of why it ends, and stays None if it crashes. `ended` is kept when
    all of its actors are gone, and `closed` when its closed log is on disk.
    """

    __slots__ = (
        "alarm",
        "closed",
        "ended",
        "ending",
        "held",
        "journal",
        "leaving",
        "model",
        "record",
        "role",
        "stored",
        "supervisor",
        "unheard",
    )
    journal: Journal
    model: ResolvedModel
    role: Role
    stored: Promise[None]

    def __init__(self, record: RunRecord, unheard: list[int]) -> None:
        self.record = record
        self.unheard = unheard
        self.supervisor: Ref[Any] | None = None
        self.alarm: Timer | None = None
        self.leaving = False
        self.held: list[tuple[Any, Promise[Any]]] = []
        self.ending: Ending | None = None
        self.ended: Promise[None] = Promise()
        self.closed: Promise[None] = Promise()

    def waiting(self) -> list[int]:
        """The messages to this agent that have not reached its history."""
        if self.supervisor is not None and self.unheard:
            heard_seq = self.journal.head.heard_seq
            self.unheard = [seq for seq in self.unheard if seq > heard_seq]
        return self.unheard
