"""What a run's tools are given."""

from collections.abc import Awaitable, Callable
from functools import partial
from threading import get_ident
from types import MappingProxyType
from typing import TYPE_CHECKING, Final, TypeVar

from callboard.actors.dispatch import Dispatch
from callboard.actors.stage import Stage
from callboard.domain.agent import workspace_id
from callboard.domain.conversation import ConversationInfo
from callboard.domain.events import ToolResult
from callboard.domain.text import clip, scrub
from callboard.domain.thread import open_calls
from callboard.harness.context import Context
from callboard.isolation.site import Assignment
from callboard.store.journal import MAX_UNSTORED_EVENTS

if TYPE_CHECKING:
    from callboard.isolation.workplace import Workplace

T = TypeVar("T")

MAX_REPORT_CHARS: Final = 10_000
NO_METADATA: Final = MappingProxyType[str, object]({})


class ToolHost:
    """Makes the run's workplace when a tool first needs one."""

    __slots__ = ("_dispatch", "_info", "_loop_thread", "_stage", "_workplace")

    def __init__(self, stage: Stage, info: ConversationInfo, dispatch: Dispatch) -> None:
        self._stage = stage
        self._info = info
        self._dispatch = dispatch
        self._loop_thread = get_ident()
        self._workplace: Workplace | None = None

    @property
    def workplace(self) -> "Workplace":
        if self._workplace is None:
            self._workplace = self._stage.site.workplace(self._assignment())
        return self._workplace

    def context(self, place: int) -> Context:
        info, journal = self._info, self._dispatch.journal
        source = journal.head.metadata_seq and journal.shelf.message(journal.head.metadata_seq)
        return Context(
            info.workspace,
            info.name,
            self._dispatch.role.agent.name,
            journal.run_id,
            f"{self._dispatch.record.chain_id}-{journal.turn_index}-{place}",
            source.metadata if source else NO_METADATA,
            self._stage.deps,
            self,
        )

    async def in_thread(self, function: Callable[[], T]) -> T:
        return await self._stage.system.executor.run(function, "tools")

    def report(self, call_id: str, text: str) -> None:
        if get_ident() != self._loop_thread:
            self._stage.system.post(partial(self.report, call_id, text))
            return
        journal = self._dispatch.journal
        calls, answered = open_calls(journal.history)
        _, turn_index, place = call_id.split("-")
        running = int(turn_index) == journal.turn_index and int(place) >= answered
        # Progress is a courtesy. It is dropped when it is late, or comes faster than the disk.
        if running and journal.open and len(journal.stream.tail) < MAX_UNSTORED_EVENTS:
            text = clip(self._stage.site.redact(scrub(str(text))), MAX_REPORT_CHARS)
            journal.output(ToolResult(calls[int(place)].id, text, partial=True))

    def close(self) -> Awaitable[None] | None:
        return None if self._workplace is None else self._workplace.aclose()

    def _assignment(self) -> Assignment:
        info, record, agent = self._info, self._dispatch.record, self._dispatch.role.agent
        return Assignment(
            workspace_id=str(workspace_id(info.workspace)),
            conversation_id=info.id,
            run_id=record.log.id,
            agent_name=agent.name,
            agent_id=str(agent.id),
            repos=info.repos,
            env={
                "CALLBOARD_WAKE_REASON": record.log.wake_reason,
                "CALLBOARD_CONVERSATION_ID": info.id,
                "CALLBOARD_MESSAGE_ID": str(record.message_seq),
                "CALLBOARD_RUN_ID": record.log.id,
            },
        )
