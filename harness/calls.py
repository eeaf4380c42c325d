"""Answering a turn's tool calls, so that a call with effects starts at most once."""

from typing import Final

import anyio
from msgspec.structs import replace

from callboard.domain.events import ToolCall, ToolResult
from callboard.domain.thread import open_calls
from callboard.harness.seat import Seat

MAX_PARALLEL_CALLS: Final = 16


async def answer_calls(seat: Seat) -> bool:
    """Give each open call of the latest turn its result, in the order of the calls.

    Calls with effects run one at a time. Neighbouring read-only calls run together. Return False if
    the runtime began to close before all had started.
    """
    journal, progress = seat.journal, seat.journal.progress
    calls, place = open_calls(journal.history)
    if place == len(calls):
        return True
    if not progress.turns:
        for call in calls[place:]:
            journal.output(call)  # They were made in the run that this one recovers.
    seat.in_tools = True
    while place < len(calls) and not seat.winding_down:
        end = place + 1
        effects = _has_effects(seat, calls[place])
        while not effects and end < len(calls) and not _has_effects(seat, calls[end]):
            end += 1
        progress.started, progress.effects = end, effects
        await journal.commit().wait()
        if end == place + 1:
            _record(seat, calls[place], await _call(seat, calls[place], place))
        else:
            await _call_together(seat, calls, range(place, end))
        place = end
    seat.in_tools = False
    progress.whole_turns += place == len(calls)
    if progress.effects:
        # The model hears of an effect only when a crash can no longer make it unknown.
        await journal.commit().wait()
    return place == len(calls)


def _has_effects(seat: Seat, call: ToolCall) -> bool:
    tool = seat.tools.get(call.name)
    return tool is not None and not tool.read_only


async def _call(seat: Seat, call: ToolCall, place: int) -> ToolResult:
    tool = seat.tools.get(call.name)
    if tool is None:
        offered = ", ".join(seat.tools) or "none"
        return ToolResult(call.id, f"There is no tool {call.name!r:.80}. Tools: {offered}.", True)
    return await tool.run(call, seat.context(place))


async def _call_together(seat: Seat, calls: list[ToolCall], places: range) -> None:
    waiting = iter(places)
    finished: dict[int, ToolResult] = {}
    next_place = places.start

    async def worker() -> None:
        nonlocal next_place
        for place in waiting:
            finished[place] = await _call(seat, calls[place], place)
            while next_place in finished:
                _record(seat, calls[next_place], finished.pop(next_place))
                next_place += 1

    async with anyio.create_task_group() as workers:
        for _ in places[:MAX_PARALLEL_CALLS]:
            workers.start_soon(worker)


def _record(seat: Seat, call: ToolCall, result: ToolResult) -> None:
    if (content := seat.redact(result.content)) is not result.content:
        result = replace(result, content=content)
    seat.journal.answer(result)
    if seat.deliverable is not None and call.name == seat.deliverable.tool and not result.is_error:
        seat.journal.move_head(
            deliverable=call.arguments if isinstance(call.arguments, dict) else {}
        )
