"""The built-in adapter: turn after turn, until the model stops. There is no turn limit."""

from typing import Final

from msgspec.structs import replace

from callboard.domain.dispatch import SHUT_DOWN, Ending
from callboard.domain.events import ToolResult
from callboard.domain.history import AssistantMessage
from callboard.domain.model import ModelError
from callboard.domain.runlog import ErrorFamily
from callboard.domain.thread import Withheld
from callboard.harness.calls import answer_calls
from callboard.harness.compaction import Gauge, compact, hopeless
from callboard.harness.seat import Redacting, Seat
from callboard.harness.turn import Bounded, explain, take_turn
from callboard.store.journal import Journal

MAX_COMPACTIONS_IN_A_ROW: Final = 2
COMPACTED: Final = Ending("finished", "The history was compacted.")


async def work(seat: Seat) -> Ending:
    """Each step starts from the history alone, so a recovered run needs no other path."""
    gauge, compactions = Gauge(), 0
    while True:
        await answer_calls(seat)
        if seat.winding_down:
            return SHUT_DOWN
        await seat.steer()
        if not seat.compaction_due and (finished := _conclusion(seat)) is not None:
            if await seat.may_finish():
                return finished
            continue
        if not await seat.ready():
            continue
        try:
            if seat.compaction_due or (not compactions and gauge.too_full(seat)):
                if seat.journal.history:
                    await compact(seat)
                seat.compaction_due = False
                compactions += 1
                continue
            try:
                await take_turn(seat)
                compactions = 0
            except ModelError as error:
                if error.kind != "tooLong":
                    raise
                if compactions >= MAX_COMPACTIONS_IN_A_ROW:
                    raise hopeless(seat) from error
                seat.compaction_due = True
        except Bounded as bounded:
            return bounded.ending
        except ModelError as error:
            return failure(seat, seat.journal, error)


def _conclusion(seat: Seat) -> Ending | None:
    """How the run ends, if the model has nothing left to answer."""
    journal, kit = seat.journal, seat.kit
    if not seat.asked:
        return COMPACTED
    last, handed = journal.history[-1], journal.head.handed
    if kit.output is not None and kit.required in handed:
        text = last.text if isinstance(last, AssistantMessage) else ""
    elif isinstance(last, AssistantMessage) and not last.calls:
        text = last.text
    else:
        return None
    ending = kit.ending(text, handed)
    if ending.missing and journal.note("reminder", _reminder(str(kit.required)), once=True):
        return None
    if not text.strip() and not handed and not isinstance(journal.history[-2], ToolResult):
        return replace(ending, missing=ending.missing or "a reply")
    return ending


def _reminder(tool: str) -> str:
    return f"[You have not called {tool}. Your work counts only if you do. Call it now.]"


def failure(seat: Redacting, journal: Journal, error: ModelError) -> Ending:
    """How a run ends whose model has failed for good."""
    if error.kind == "rejected":
        journal.append(Withheld())
    family: ErrorFamily = "transientUpstream" if error.kind == "transient" else "unknown"
    code = None if error.code is None else explain(seat, error.code)
    return Ending("error", explain(seat, error), family, code)
