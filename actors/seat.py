"""A run's place among the actors: what the harness and the tools call back into."""

from collections.abc import Awaitable, Mapping
from typing import Any

from anyio.lowlevel import checkpoint

from callboard.actors.detector import NUDGE_CODE, Observe
from callboard.actors.dispatch import Dispatch
from callboard.actors.stage import Stage
from callboard.actors.steering import Drain, Steering
from callboard.actors.tool_host import ToolHost
from callboard.domain.conversation import ConversationInfo
from callboard.domain.cost import to_cents
from callboard.domain.dispatch import SHUT_DOWN, Ending
from callboard.domain.doomloop import Move, move
from callboard.domain.errors import IsolationError
from callboard.domain.events import Debug, ToolCall
from callboard.domain.history import HistoryItem
from callboard.domain.model import Request
from callboard.domain.text import clip
from callboard.domain.thread import History, Note, open_calls
from callboard.harness import loop
from callboard.harness.context import Context
from callboard.harness.tool import Tool
from callboard.harness.turn import explain
from callboard.supervision import ActorDied, Ask, Ref


class Finish(Ask[bool], frozen=True):
    """May this run end? If so, the conversation steers it no more."""

    dispatch: Dispatch


class RunSeat:
    """Used only by the run actor and its task."""

    detector: Ref[Observe]

    def __init__(
        self,
        stage: Stage,
        info: ConversationInfo,
        dispatch: Dispatch,
        conversation: Ref[Finish],
        queue: Ref[Any],
    ) -> None:
        self.journal = dispatch.journal
        self.model = dispatch.model
        self.tools: Mapping[str, Tool[..., object]] = dispatch.role.tools
        self.deliverable = dispatch.role.deliverable
        self.limits = stage.limits
        self.random = stage.system.source.random
        self.queue = queue
        self.in_tools = False
        self.winding_down = False
        self._stage = stage
        self._info = info
        self._dispatch = dispatch
        self._conversation = conversation
        self._host = ToolHost(stage, info, dispatch)
        self._cycle: list[Move] = []
        self._memo: dict[str, Any] = {}
        self._memo_of: list[HistoryItem] | None = None

    async def work(self) -> Ending:
        log = self._dispatch.record.log
        self.journal.emit(Debug("start", f"{log.agent} on {log.model} ({log.wake_reason})"))
        if self._info.repos:
            try:
                for line in await self._host.workplace.prepare():
                    self.journal.emit(Debug("worktree", explain(self, line)))
            except IsolationError as error:
                return Ending("error", explain(self, error), "sandboxInfrastructure")
        return await loop.work(self)

    def vacate(self) -> Awaitable[None] | None:
        return self._host.close()

    def request(self) -> Request:
        journal, info, role = self.journal, self._info, self._dispatch.role
        if self._memo_of is not journal.history:
            self._memo, self._memo_of = {}, journal.history
        system = role.agent.system_prompt
        return Request(
            system,
            History(journal.history),
            role.specs,
            journal.progress.turns,
            role.agent.settings,
            info.workspace,
            info.name,
            role.agent.name,
            len(system),
            self._memo,
        )

    def context(self, place: int) -> Context:
        return self._host.context(place)

    def redact(self, text: str) -> str:
        return self._stage.site.redact(text)

    async def steer(self) -> None:
        journal = self.journal
        turn_index = journal.turn_index
        calls = open_calls(journal.history)[0] if turn_index else []
        cycle, steering = await self._ask_both(turn_index, calls)
        if steering.nudge is not None:
            self._cycle = cycle
            journal.append(Note(NUDGE_CODE, steering.nudge))
            journal.emit(Debug(NUDGE_CODE, steering.nudge))
        elif self._cycle and any(move(call) not in self._cycle for call in calls):
            self._cycle = []
        journal.progress.looping = bool(self._cycle)
        if steering.messages:
            self._hear(steering)

    def may_continue(self) -> Ending | None:
        if self._stage.closing:
            return SHUT_DOWN
        record, progress = self._dispatch.record, self.journal.progress
        if record.cap_nanocents is None:
            return None
        cap = f"its cap of {to_cents(record.cap_nanocents):g} cents"
        if progress.unpriced:
            why = f"The run cannot keep to {cap}, because the cost of a call is unknown."
        elif record.spent_before_nanocents + progress.nanocents >= record.cap_nanocents:
            why = f"The run reached {cap}."
        else:
            return None
        return Ending("costCap", why, "budgetExceeded")

    async def may_finish(self) -> bool:
        return await self._conversation.ask(Finish(self._dispatch), None)

    async def _ask_both(
        self, turn_index: int, calls: list[ToolCall]
    ) -> tuple[list[Move], Steering]:
        """Ask the detector and then the queue, and both again if either restarts meanwhile."""
        journal = self.journal
        drain = Drain(
            journal.run_id, turn_index, journal.head.heard_seq, self._dispatch.record.message_seq
        )
        while True:
            try:
                cycle = await self.detector.ask(Observe(turn_index, calls), None) if calls else []
                steering: Steering = await self.queue.ask(drain, None)
                if not cycle or steering.nudge is not None:
                    return cycle, steering
            except ActorDied:
                pass
            await checkpoint()

    def _hear(self, steering: Steering) -> None:
        journal, record = self.journal, self._dispatch.record
        metadata_seq = journal.head.metadata_seq
        for message in steering.messages:
            if record.log.agent in message.to and message.seq >= record.message_seq:
                metadata_seq = message.seq if message.metadata else metadata_seq
                if message.seq > record.message_seq:
                    journal.emit(Debug("steering", clip(message.text, 500)))
        journal.hear(steering.messages, steering.through_seq, metadata_seq)
        if self.deliverable is not None and self.deliverable.shape is not None:
            journal.move_head(deliverable=None, reminded=False)  # It answered an older question.
