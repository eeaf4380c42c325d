"""Answering a turn's tool calls, so that a call with effects starts at most once."""

from collections.abc import Awaitable
from functools import partial
from typing import Final

import anyio
from msgspec.structs import replace

from callboard.domain.deliverables import MAX_FINDINGS
from callboard.domain.events import ToolCall, ToolResult
from callboard.domain.thread import open_calls
from callboard.harness.kit import Kit
from callboard.harness.seat import Seat
from callboard.store.journal import Journal

MAX_PARALLEL_CALLS: Final = 16

Admitted = ToolCall | ToolResult


async def answer_calls(seat: Seat) -> None:
    """Give each open call of the latest turn its result, in the order of the calls.

    Calls with effects run one at a time. Neighbouring read-only calls run together.
    None starts once the run is winding down.
    """
    journal, progress = seat.journal, seat.journal.progress
    calls, place = open_calls(journal.history)
    if place == len(calls):
        return
    if not progress.turns:
        for call in calls[place:]:
            journal.output(call)  # They were made in the run that this one recovers.
    while place < len(calls) and not seat.winding_down:
        end = place + 1
        effects = _has_effects(seat, calls[place])
        while not effects and end < len(calls) and not _has_effects(seat, calls[end]):
            end += 1
        admitted: dict[int, Admitted] = {}
        for at in range(place, end):
            admitted[at] = await seat.guard.admit(calls[at], at)
        if not effects or type(admitted[place]) is ToolCall:
            progress.started, progress.effects = end, effects
        seat.in_tools = True
        await journal.commit().wait()
        if end == place + 1:
            _record(seat, admitted[place], await _call(seat, admitted[place], place))
        else:
            await _call_together(seat, admitted)
        seat.in_tools = False
        place = end
    progress.whole_turns += place == len(calls)
    if progress.effects:
        # The model hears of an effect only when a crash can no longer make it unknown.
        await journal.commit().wait()


def _has_effects(seat: Seat, call: ToolCall) -> bool:
    tool = seat.kit.tools.get(call.name)
    return tool is not None and not tool.read_only


def _call(seat: Seat, call: Admitted, place: int) -> Awaitable[ToolResult]:
    if seat.trace is None:
        return _answer(seat, call, place)
    asked = call if isinstance(call, ToolCall) else open_calls(seat.journal.history)[0][place]
    answer = partial(_answer, seat, call, place)
    return seat.trace.tool_call(answer, asked, seat.context(place).call_id, asked is call)


async def _answer(seat: Seat, call: Admitted, place: int) -> ToolResult:
    if isinstance(call, ToolResult):
        return call
    result = await seat.kit.tools[call.name].run(call, seat.context(place))
    return await seat.guard.review(call, result, place)


async def _call_together(seat: Seat, admitted: dict[int, Admitted]) -> None:
    waiting = iter(admitted.items())
    finished: dict[int, ToolResult] = {}
    next_place = min(admitted)

    async def worker() -> None:
        nonlocal next_place
        for place, call in waiting:
            finished[place] = await _call(seat, call, place)
            while next_place in finished:
                _record(seat, admitted[next_place], finished.pop(next_place))
                next_place += 1

    async with anyio.create_task_group() as workers:
        for _ in range(min(len(admitted), MAX_PARALLEL_CALLS)):
            workers.start_soon(worker)


def _record(seat: Seat, call: Admitted, result: ToolResult) -> None:
    if (content := seat.redact(result.content)) is not result.content:
        result = replace(result, content=content)
    seat.journal.answer(keep(seat.kit, seat.journal, call, result))


def keep(kit: Kit, journal: Journal, call: Admitted, result: ToolResult) -> ToolResult:
    """Keep what the call hands in, if anything, and return its final result."""
    if isinstance(call, ToolCall) and call.name in kit.kept and not result.is_error:
        earlier = [] if call.name == kit.required else journal.head.handed.get(call.name, [])
        if len(earlier) < MAX_FINDINGS:
            arguments = call.arguments if isinstance(call.arguments, dict) else {}
            journal.move_head(handed={**journal.head.handed, call.name: [*earlier, arguments]})
        else:
            result = ToolResult(call.id, f"Not kept: a run reports {MAX_FINDINGS} at most.", True)
    return result
