"""The steering queue of one agent in one conversation."""

from msgspec import Struct

from callboard.domain.conversation import Message
from callboard.domain.limits import HISTORY_WINDOW_CHARS
from callboard.domain.thread import heard, size_chars
from callboard.store.shelf import Shelf
from callboard.supervision import Actor, Ask


class Queued(Struct, frozen=True):
    """There is something for this agent among the messages up to `seq`."""

    seq: int


class Nudge(Struct, frozen=True):
    """Words for the run, to follow the turn at this index of its thread."""

    run_id: str
    turn_index: int
    text: str


class Steering(Struct, frozen=True):
    messages: list[Message] = []
    nudge: str | None = None


class Drain(Ask[Steering], frozen=True):
    """What waits after `heard_seq`. Asking takes no message away, so it is safe to repeat."""

    run_id: str
    turn_index: int
    heard_seq: int
    wake_seq: int


NOTHING = Steering()


class SteeringQueue(Actor[Queued | Nudge | Drain]):
    """The queue is the stored messages past the thread's head, so a restart loses none of them.

    A message leaves it in the transaction that adds it to the thread and moves the head. A nudge
    is only in memory: the run knows when one is due, and has the detector send it again.
    """

    __slots__ = ("_agent", "_newest_seq", "_nudges", "_shelf")

    def __init__(self, shelf: Shelf, agent: str) -> None:
        self._shelf = shelf
        self._agent = agent
        self._newest_seq = 0
        self._nudges: dict[str, Nudge] = {}

    def started(self) -> None:
        if self.restarts:
            self._newest_seq = self._shelf.last_message_seq()

    def receive(self, message: Queued | Nudge | Drain) -> Steering | None:
        match message:
            case Drain(run_id, turn_index, heard_seq, wake_seq):
                if heard_seq >= self._newest_seq and not self._nudges:
                    return NOTHING
                nudge = self._nudges.pop(run_id, None)
                text = nudge.text if nudge and nudge.turn_index == turn_index else None
                found = unheard(self._shelf, self._agent, heard_seq, wake_seq)
                # The others' talk alone is no reason to disturb the run.
                return Steering(found if any(self._agent in m.to for m in found) else [], text)
            case Queued(seq):
                self._newest_seq = max(self._newest_seq, seq)
            case Nudge():
                self._nudges[message.run_id] = message
        return None


def unheard(shelf: Shelf, agent: str, heard_seq: int, wake_seq: int) -> list[Message]:
    """Every new message to the agent, amid as much of the others' talk as fits the window."""
    found: list[Message] = []
    room = HISTORY_WINDOW_CHARS
    for message in shelf.messages(heard_seq, reverse=True):
        if agent in message.to:
            found.append(message)
        elif message.agent != agent:
            room -= size_chars(heard(message))
            if room >= 0:
                found.append(message)
            elif message.seq < wake_seq:
                break
    return found[::-1]
