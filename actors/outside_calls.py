"""The calls of an outside run, which come from its program in any order and at any time."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import replace

from callboard.adapters.seat import ActionOf
from callboard.domain.dispatch import INTERRUPTED, NOT_RUN
from callboard.domain.events import ToolCall, ToolResult
from callboard.harness.calls import MAX_PARALLEL_CALLS, Admitted, keep

if TYPE_CHECKING:
    from callboard.actors.outside_seat import OutsideSeat


class OutsideCalls:
    """Each call is on disk, and past the guardrails, before it may start.

    As on the harness, one question is asked at a time, and one tool with effects runs at a time.
    """

    def __init__(self, seat: "OutsideSeat") -> None:
        self._seat = seat
        self._places = 0
        self._asking = anyio.Lock()
        self._effects = anyio.Semaphore(1)
        self._reads = anyio.Semaphore(MAX_PARALLEL_CALLS)

    async def vet(self, call: ToolCall, action_of: ActionOf) -> Admitted:
        """A call that the program will run itself."""
        place = self._next_place()
        return await self._admit(call, lambda: self._seat.guard.vet(call, place, action_of))

    async def serve(self, name: str, arguments: dict[str, Any] | str) -> ToolResult:
        """A call to one of the run's tools, through the MCP server."""
        seat, place = self._seat, self._next_place()
        call = ToolCall(seat.call_id(place), name[:200], arguments)
        left_as = NOT_RUN
        try:
            admitted = await self._admit(call, lambda: seat.guard.admit(call, place))
            left_as = INTERRUPTED
            answer = partial(self._answer, admitted, place)
            if seat.trace is not None:
                runs = isinstance(admitted, ToolCall)
                answer = partial(seat.trace.tool_call, answer, call, call.id, runs)
            result = await answer()
        except BaseException:  # The run is ending, or the program has hung up.
            seat.recorder.interrupt(ToolResult(call.id, left_as, is_error=True))
            raise
        result = replace(result, content=seat.redact(result.content))
        seat.recorder.result(result := keep(seat.kit, seat.journal, admitted, result), served=True)
        await seat.journal.commit()
        return result

    async def _answer(self, call: Admitted, place: int) -> ToolResult:
        if isinstance(call, ToolResult):
            return call
        seat = self._seat
        tool = seat.kit.tools[call.name]
        async with self._reads if tool.read_only else self._effects:
            result = await tool.run(call, seat.context(place))
        return await seat.guard.review(call, result, place)

    def _next_place(self) -> int:
        self._places += 1
        return self._places

    async def _admit(self, call: ToolCall, judge: Callable[[], Awaitable[Admitted]]) -> Admitted:
        seat, journal = self._seat, self._seat.journal
        seat.recorder.call(call)
        async with self._asking:
            if seat.winding_down:
                return ToolResult(call.id, NOT_RUN, is_error=True)
            answers = seat.guard.answers
            admitted = await judge()
            if seat.guard.answers != answers:
                journal.move_head(answers=journal.head.answers + 1)
        await journal.commit()
        return admitted
