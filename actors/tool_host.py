"""What a run's tools are given."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from threading import get_ident
from types import MappingProxyType
from typing import TYPE_CHECKING, Final, TypeVar

import anyio
from msgspec.structs import replace

from callboard.actors.assignments import assignment
from callboard.actors.requests import Delegate
from callboard.domain.events import Debug, SandboxViolation, ToolResult
from callboard.domain.runlog import AgentRunLog
from callboard.domain.skill import Skill
from callboard.domain.text import clip, scrub
from callboard.harness.context import Context
from callboard.harness.memory import Memory
from callboard.store.feeds import last_log
from callboard.store.journal import MAX_UNSTORED_EVENTS

if TYPE_CHECKING:
    from callboard.actors.clerk import Clerk
    from callboard.actors.seat import RunSeat
    from callboard.isolation.workplace import Workplace

T = TypeVar("T")

MAX_REPORT_CHARS: Final = 10_000
NO_METADATA: Final = MappingProxyType[str, object]({})


class ToolHost:
    """Makes the run's workplace when a tool first needs one."""

    __slots__ = ("_loop_thread", "_seat", "_subagents", "_workplace")

    def __init__(self, seat: "RunSeat") -> None:
        self._seat = seat
        self._loop_thread = get_ident()
        self._workplace: Workplace | None = None
        self._subagents: anyio.Semaphore | None = None

    @property
    def workplace(self) -> "Workplace":
        if self._workplace is None:
            seat, wake = self._seat, self._seat.wake
            self._workplace = seat.stage.site.workplace(
                replace(
                    assignment(seat.ledger.info, seat.dispatch.record.log, wake),
                    owner=seat.for_owner,
                    read_only=seat.kit.mode.read_only,
                    ask=seat.guard.permit_effect,
                    violation=self._violation,
                )
            )
        return self._workplace

    @property
    def memory(self) -> Memory:
        seat = self._seat
        return seat.stage.memory(seat.journal.shelf, seat.dispatch.role, seat.journal)

    @property
    def skills(self) -> Mapping[str, Skill]:
        return self._seat.dispatch.role.skills

    @property
    def clerk(self) -> "Clerk":
        from callboard.actors.clerk import Clerk  # It is above the run that this is part of.

        seat = self._seat
        return Clerk(seat.stage, seat.journal.shelf, seat.dispatch.record)

    def context(self, place: int) -> Context:
        seat = self._seat
        info, journal = seat.ledger.info, seat.journal
        source = journal.head.metadata_seq and journal.shelf.message(journal.head.metadata_seq)
        return Context(
            info.workspace,
            info.name,
            seat.dispatch.role.agent.name,
            journal.run_id,
            seat.call_id(place),
            source.metadata if source else NO_METADATA,
            seat.stage.deps,
            self,
        )

    async def in_thread(self, function: Callable[[], T]) -> T:
        return await self._seat.stage.system.executor.run(function, "tools")

    async def delegate(self, call_id: str, prompt: str) -> AgentRunLog:
        seat = self._seat
        if self._subagents is None:
            self._subagents = anyio.Semaphore(seat.dispatch.role.agent.max_subagents)
        with seat.journal.waiting(blocked=False):  # Each subagent has a watchdog of its own.
            async with self._subagents:
                run_id = await seat.ask(Delegate(seat.dispatch, call_id, prompt))
                seat.journal.emit(Debug("subagent", run_id))
                return await last_log(seat.journal.shelf, run_id)

    def report(self, call_id: str, text: str) -> None:
        if get_ident() != self._loop_thread:
            self._seat.stage.system.post(partial(self.report, call_id, text))
            return
        running = self._seat.running_call(call_id)
        if running is not None and self._has_room():
            self._seat.journal.output(ToolResult(running, self._safe(text), partial=True))

    def close(self) -> Awaitable[None] | None:
        workplace, self._workplace = self._workplace, None
        return None if workplace is None else workplace.aclose()

    def _violation(self, text: str) -> None:
        if self._seat.in_tools and self._has_room():
            self._seat.journal.emit(SandboxViolation(self._safe(text)))

    def _has_room(self) -> bool:
        """What a tool says on the side is dropped if it comes faster than the disk takes it."""
        journal = self._seat.journal
        return journal.open and len(journal.stream.tail) < MAX_UNSTORED_EVENTS

    def _safe(self, text: str) -> str:
        return clip(self._seat.redact(scrub(str(text))), MAX_REPORT_CHARS)
