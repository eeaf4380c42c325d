"""What callers, models, tools and subscribers saw, as plain data.

The invariants judge a runtime from a list of these and from its store. Whatever announces an act
(`Sending`, `ToolStarted`) is recorded before the act, so a record that a kill cuts short is valid.
"""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import msgspec
from msgspec import Struct

from callboard.domain.approval import Approval
from callboard.domain.events import Event
from callboard.domain.runlog import AgentRunLog


class Observation(Struct, kw_only=True, tag=True, tag_field="kind", omit_defaults=True):
    """`at` is seconds since the record began. Subclass this to record something new."""

    at: float = 0


Observe = Callable[[Observation], None]


# The process


class Opened(Observation):
    """A process is opening the runtime."""


class Closing(Observation):
    """The runtime is asked to close, and owes running tools this much time."""

    grace_s: float


class Closed(Observation):
    """The runtime closed in good order."""


class Died(Observation):
    why: str


class Committed(Observation):
    keys: int


class Crashed(Observation):
    """An actor crashed. It is `expected` if an injected fault is the cause."""

    actor: str
    error: str
    expected: bool


class FaultHit(Observation):
    fault: str


class Problem(Observation):
    """Something that can be judged only while it happens, such as a hang or a leak."""

    invariant: str
    message: str


# Callers


class CallFailed(Observation):
    """A call to the runtime raised an error of this class."""

    error: str
    message: str


class Sending(Observation):
    """Every attempt to send one message has the same `ticket`."""

    ticket: str
    conversation_id: str
    agent: str
    text: str


class Sent(Observation):
    ticket: str
    conversation_id: str
    run_id: str


class Refused(Observation):
    """The attempt failed with an error which promises that nothing was stored."""

    ticket: str
    conversation_id: str
    error: str


class Stopping(Observation):
    """Without a `run_id`, it is for every run of the conversation."""

    ticket: str
    conversation_id: str
    run_id: str | None = None


class Stopped(Observation):
    ticket: str


class Waited(Observation):
    """A caller was given this closed log."""

    conversation_id: str
    log: AgentRunLog


class Retrying(Observation):
    """A retry stores the message that woke the run once more."""

    conversation_id: str


class Held(Observation):
    """The pause of a run, or without one the takeover of the conversation, is acknowledged."""

    conversation_id: str
    run_id: str | None = None


class Releasing(Observation):
    conversation_id: str
    run_id: str | None = None


class GoalControlled(Observation):
    """A caller was told that the goal has this status."""

    conversation_id: str
    goal_id: str
    status: str


class Resuming(Observation):
    """A caller is about to resume the conversation's goal."""

    conversation_id: str


class Asked(Observation):
    """The approver was asked."""

    approval_id: str


class Answering(Observation):
    """Somebody is about to answer the question on the call `id` of this chain of runs."""

    chain_id: str
    id: str
    answer: str


class Answered(Observation):
    approval_id: str


class Deleting(Observation):
    conversation_id: str
    workspace: str
    conversation: str


class Deleted(Observation):
    conversation_id: str


# Models


class Item(Struct, array_like=True):
    """One message of a request. `ids` are the calls that it makes, or the one that it answers."""

    role: str
    text: str
    ids: list[str] = []


class ModelCalled(Observation):
    workspace: str
    conversation: str
    agent: str
    history: list[Item]
    purpose: str = "turn"


class ModelBilled(Observation):
    """The model reported this many more tokens, whether or not it went on to finish."""

    workspace: str
    conversation: str
    tokens: int


class ModelAnswered(Observation):
    """The model gave the whole of this reply."""

    workspace: str
    conversation: str
    text: str
    tools: list[str]


# Tools


class ToolStarted(Observation):
    """`call_id` is the runtime's stable id for the call, and `id` is the model's."""

    tool: str
    call_id: str
    id: str
    run_id: str
    effects: bool
    arguments: Any


class ToolEnded(Observation):
    tool: str
    call_id: str
    content: str
    is_error: bool


# Subscribers


class Saw(Observation):
    """A subscriber that joined after `joined_after` got an event of a run."""

    subscriber: str
    run_id: str
    seq: int
    type: str
    text: str
    discard_from: int | None = None
    joined_after: int = 0


class SawMessage(Observation):
    subscriber: str
    conversation_id: str
    seq: int
    text: str


class CaughtUp(Observation):
    """All is quiet, and this subscriber has followed the conversation from its first message."""

    subscriber: str
    conversation_id: str


class SawPublished(Observation):
    subscriber: str
    seq: int
    type: str


def answering(approval: Approval, answer: str) -> Answering:
    return Answering(approval.chain_id, approval.call.id if approval.call else "", answer)


def saw(subscriber: str, event: Event, joined_after: int = 0) -> Saw:
    void = getattr(event, "discard_from", None)
    return Saw(subscriber, event.run_id, event.seq, event.type, _gist(event), void, joined_after)


def _gist(event: Any) -> str:
    match event.type:
        case "text" | "thinking":
            return str(event.text)
        case "toolCall":
            return f"{event.id} {event.name}"
        case "toolResult":
            return f"{event.id} {event.content}"
        case "done":
            return f"{event.log.status} {event.log.stop_reason}"
    return getattr(event, "code", None) or ""


def encode(observations: Iterable[Observation]) -> bytes:
    """One line of JSON for each."""
    return msgspec.json.Encoder(enc_hook=repr).encode_lines(observations)


def decode(lines: bytes) -> list[Observation]:
    """Read what `encode` wrote. A last line that a kill cut short is left out."""
    kinds: Any = reduce(operator.or_, Observation.__subclasses__())
    return msgspec.json.Decoder(kinds).decode_lines(lines[: lines.rfind(b"\n") + 1])
