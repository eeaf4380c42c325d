"""The calls of an outside run, which come from its program in any order and at any time."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import replace

from callboard.adapters.seat import ActionOf
from callboard.domain.dispatch import INTERRUPTED, NOT_RUN
from callboard.domain.events import ToolCall, ToolResult
from callboard.domain.model import ModelError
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
        result = ToolResult(call.id, INTERRUPTED, is_error=True)
        try:
            admitted = await self._admit(call, lambda: seat.guard.admit(call, place))
        except ModelError as error:
            return replace(result, content=str(error))
        except BaseException:
            seat.recorder.interrupt(replace(result, content=NOT_RUN))
            raise
        try:
            if isinstance(admitted, ToolCall):
                tool = seat.kit.tools[name]
                async with self._reads if tool.read_only else self._effects:
                    ran = await tool.run(admitted, seat.context(place))
                result = await seat.guard.review(admitted, ran, place)
            else:
                result = admitted
        except BaseException:  # The run is ending, or the program has hung up.
            seat.recorder.interrupt(result)
            raise
        result = replace(result, content=seat.redact(result.content))
        seat.recorder.result(result := keep(seat.kit, seat.journal, admitted, result))
        await seat.journal.commit()
        return result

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
