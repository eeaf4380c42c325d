"""The built-in adapter: turn after turn, until the model stops. There is no turn limit."""

from typing import Any

import msgspec

from callboard.domain.dispatch import SHUT_DOWN, Ending
from callboard.domain.events import Debug, ToolResult
from callboard.domain.history import AssistantMessage
from callboard.domain.model import ModelError
from callboard.domain.runlog import ErrorFamily
from callboard.domain.thread import Note, Withheld
from callboard.harness.calls import answer_calls
from callboard.harness.seat import Seat
from callboard.harness.turn import explain, take_turn


async def work(seat: Seat) -> Ending:
    """Each step starts from the history alone, so a recovered run needs no other path."""
    while True:
        if not await answer_calls(seat):
            return SHUT_DOWN
        await seat.steer()
        if (finished := _conclusion(seat)) is not None:
            if await seat.may_finish():
                return finished
        elif (bound := seat.may_continue()) is not None:
            return bound
        else:
            try:
                await take_turn(seat)
            except ModelError as error:
                return _failure(seat, error)


def _conclusion(seat: Seat) -> Ending | None:
    """How the run ends, if the model has nothing left to answer."""
    journal, deliverable = seat.journal, seat.deliverable
    last = journal.history[-1]
    handed_in = journal.head.deliverable
    if isinstance(last, ToolResult) and handed_in is not None and deliverable and deliverable.shape:
        return _finished(seat, "", handed_in)
    if not isinstance(last, AssistantMessage) or last.calls:
        return None
    text = last.text
    if deliverable is None:
        return Ending("finished", text, reply=text)
    if handed_in is None:
        handed_in = deliverable.found_in(text)
    if handed_in is not None:
        return _finished(seat, text, handed_in)
    if journal.head.reminded:
        return Ending("finished", text, reply=text, missing=f"a call to {deliverable.tool}")
    journal.append(Note("reminder", deliverable.reminder))
    journal.move_head(reminded=True)
    journal.emit(Debug("reminder", deliverable.reminder))
    return None


def _finished(seat: Seat, text: str, handed_in: dict[str, Any]) -> Ending:
    assert seat.deliverable is not None
    output = seat.deliverable.output(handed_in)
    text = text or msgspec.json.encode(output).decode()
    return Ending("finished", text, output=output, reply=text)


def _failure(seat: Seat, error: ModelError) -> Ending:
    if error.kind == "rejected":
        seat.journal.append(Withheld())
    family: ErrorFamily = "transientUpstream" if error.kind == "transient" else "unknown"
    code = None if error.code is None else explain(seat, error.code)
    return Ending("error", explain(seat, error), family, code)
