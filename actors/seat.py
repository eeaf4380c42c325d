"""A run's place among the actors: what the harness calls back into."""

from collections.abc import Awaitable
from typing import Any, Final

from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from callboard.actors.briefing import varying_sections
from callboard.actors.detector import NUDGE_CODE, Observe
from callboard.actors.dispatch import Dispatch
from callboard.actors.guard import RunGuard
from callboard.actors.ledger import Ledger
from callboard.actors.mcp_servers import equipped
from callboard.actors.requests import Finish
from callboard.actors.stage import Stage
from callboard.actors.steering import Drain, Steering
from callboard.actors.tool_host import ToolHost
from callboard.domain.conversation import Message
from callboard.domain.dispatch import SHUT_DOWN, Ending
from callboard.domain.doomloop import Move, move
from callboard.domain.errors import CallboardError, IsolationError
from callboard.domain.events import Debug, ToolCall
from callboard.domain.goal import WRAP_UP, WRAP_UP_SHARE
from callboard.domain.history import HistoryItem, UserMessage
from callboard.domain.mcp import McpFailure
from callboard.domain.model import Request
from callboard.domain.modes import Mode
from callboard.domain.text import clip
from callboard.domain.thread import History, open_calls
from callboard.harness import loop
from callboard.harness.context import Context
from callboard.harness.kit import Kit
from callboard.harness.trace import Trace
from callboard.harness.turn import explain
from callboard.supervision import ActorDied, Ref

NO_MESSAGES: Final = 2**47


class RunSeat:
    """Used only by the actors of one run, and by its task."""

    detector: Ref[Observe]
    trace: Trace | None = None

    def __init__(
        self,
        stage: Stage,
        ledger: Ledger,
        dispatch: Dispatch,
        conversation: Ref[Any],
        queue: Ref[Any],
    ) -> None:
        self.stage = stage
        self.ledger = ledger
        self.dispatch = dispatch
        self.conversation = conversation
        self.queue = queue
        self.journal = dispatch.journal
        self.model = dispatch.model
        self.kit = self._kit(dispatch.record.log.mode)
        self.limits = stage.limits
        self.random = stage.system.source.random
        self.host = ToolHost(self)
        self.guard = RunGuard(self)
        self.in_tools = False
        self.winding_down = False
        self.compaction_due = False
        self.last_call_tokens = 0
        self.wake: Message | None = None
        self._cycle: list[Move] = []
        self._system: str | None = None
        self._stable_chars = 0
        self._memo: dict[str, Any] = {}
        self._memo_of: list[HistoryItem] | None = None

    @property
    def context_window(self) -> int | None:
        return self.dispatch.role.agent.context_window or self.model.context_window

    @property
    def silence_limit_s(self) -> float:
        return self.dispatch.role.agent.silence_limit_s or self.kit.mode.silence_limit_s

    @property
    def asked(self) -> bool:
        record = self.dispatch.record
        return not record.compact or self.journal.head.heard_seq > record.message_seq

    async def work(self) -> Ending:
        journal, record = self.journal, self.dispatch.record
        log = record.log
        self.wake = journal.shelf.message(record.message_seq)
        journal.emit(Debug("start", f"{log.agent} on {log.model} ({log.wake_reason})"))
        for fault in self.dispatch.role.skill_faults:
            journal.emit(Debug("skill", explain(self, fault)))
        if record.delegation is not None and not journal.length:
            journal.append(UserMessage(record.delegation.prompt))
            journal.move_head(metadata_seq=record.delegation.metadata_seq)
        try:
            if self.dispatch.role.agent.mcp_servers and record.delegation is None:
                await self._equip()  # A subagent has its caller's role, with these tools in it.
            if self.ledger.info.repos and record.delegation is None:
                with journal.waiting(blocked=False):
                    lines = await self.host.workplace.prepare()
                for line in lines:
                    journal.emit(Debug("worktree", explain(self, line)))
            return await loop.work(self)
        except IsolationError as error:
            return Ending("error", explain(self, error), "sandboxInfrastructure")
        except McpFailure as error:
            return Ending("error", explain(self, error), "unknown", "mcpServer")

    def vacate(self) -> Awaitable[None] | None:
        return self.host.close()

    def request(self) -> Request:
        journal, info, agent = self.journal, self.ledger.info, self.dispatch.role.agent
        if self._memo_of is not journal.history:
            self._memo, self._memo_of = {}, journal.history
        assert self._system is not None
        return Request(
            self._system,
            History(journal.history),
            self.kit.specs,
            journal.progress.turns,
            agent.settings,
            info.workspace,
            info.name,
            agent.name,
            self._stable_chars,
            self._memo,
        )

    def context(self, place: int) -> Context:
        return self.host.context(place)

    def redact(self, text: str) -> str:
        return self.stage.site.redact(text)

    def fall_back(self) -> bool:
        agent = self.dispatch.role.agent
        if agent.fallback_model is None or self.model is not self.dispatch.model:
            return False
        try:
            self.model = self.stage.models.resolve(agent.fallback_model, agent.fallback_price)
        except CallboardError as error:
            self.journal.emit(Debug("fallback", explain(self, error)))
            return False
        self._memo_of = None
        self._amend_log(model=self.model.name, credential_source=self.model.credential_source)
        return self.model is not self.dispatch.model

    async def steer(self) -> None:
        journal, dispatch = self.journal, self.dispatch
        if dispatch.compact:
            dispatch.compact, self.compaction_due = False, True
        if not self.asked and not dispatch.waiting():
            return
        calls = open_calls(journal.history)[0] if journal.turn_index else []
        cycle, steering = await self._ask_both(calls)
        if steering.nudge is not None:
            self._cycle = cycle
            journal.note(NUDGE_CODE, steering.nudge)
        elif self._cycle and any(move(call) not in self._cycle for call in calls):
            self._cycle = []
        journal.progress.looping = bool(self._cycle)
        if steering.messages:
            self._hear(steering)
        if (mode := dispatch.record.mode_in(self.ledger.info.mode)) != self.kit.mode.name:
            await self._change_mode(mode)

    def may_continue(self) -> Ending | None:
        if self.stage.closing:
            return SHUT_DOWN
        root = self.dispatch.root
        record, progress = root.record, root.journal.progress
        if record.cap_nanocents is None:
            return None
        cap = f"its cap of {record.cap_cents:g} cents"
        if progress.unpriced:
            why = f"The run cannot keep to {cap}, because the cost of a call is unknown."
        elif self._spent_share() >= 1:
            why = f"The run reached {cap}."
        else:
            return None
        return Ending("costCap", why, "budgetExceeded")

    async def ready(self) -> bool:
        dispatch = self.dispatch
        if dispatch.gate is not None:
            self.journal.emit(Debug("paused", "The run is paused."))
            with self.journal.waiting(blocked=True):
                await dispatch.gate
            self.journal.emit(Debug("resumed", "The run goes on."))
            return False
        record = dispatch.record
        if record.log.goal_id and not record.depth and WRAP_UP_SHARE <= self._spent_share() < 1:
            self.journal.note("wrapUp", WRAP_UP, once=True)
        if self._system is None:
            await self._brief()
        return True

    async def may_finish(self) -> bool:
        finished: bool = await self.conversation.ask(Finish(self.dispatch), None)
        return finished

    async def _equip(self) -> None:
        def report(fault: str) -> None:
            self.journal.emit(Debug("mcp", explain(self, fault)))

        with self.journal.waiting(blocked=False):
            self.dispatch.role = await equipped(self.stage, self.dispatch.role, report)
        self.kit = self._kit(self.kit.mode.name)

    def _spent_share(self) -> float:
        root = self.dispatch.root
        spent = root.record.spent_nanocents + root.journal.progress.nanocents
        return spent / root.record.cap_nanocents if root.record.cap_nanocents else 1

    def _kit(self, mode: Mode) -> Kit:
        record = self.dispatch.record
        return self.stage.kit(self.dispatch.role, mode, record.depth, record.finish)

    async def _change_mode(self, mode: Mode) -> None:
        self.kit = self._kit(mode)
        self._system = self._memo_of = None
        self._amend_log(mode=mode)
        self.journal.emit(Debug("mode", f"The mode is now {mode}."))
        if (closing := self.host.close()) is not None:
            await closing

    def _amend_log(self, **changes: Any) -> None:
        record = self.dispatch.record
        self.dispatch.record = replace(record, log=replace(record.log, **changes))

    async def _brief(self) -> None:
        info, record, wake = self.ledger.info, self.dispatch.record, self.wake
        stable = self.kit.stable_sections(await self.host.workplace.layout() if info.repos else "")
        task = record.delegation.prompt if record.delegation else wake.text if wake else ""
        self._stable_chars = len(stable)
        self._system = stable + await varying_sections(
            self.stage,
            info,
            record.log,
            self.kit,
            wake,
            task,
            self.host.memory,
            self.journal.history,
        )

    async def _ask_both(self, calls: list[ToolCall]) -> tuple[list[Move], Steering]:
        """Ask the detector and then the queue, and both again if either restarts meanwhile."""
        journal, record = self.journal, self.dispatch.record
        heard_seq = journal.head.heard_seq if record.delegation is None else NO_MESSAGES
        drain = Drain(journal.run_id, journal.turn_index, heard_seq, record.message_seq)
        while True:
            try:
                cycle: list[Move] = []
                if calls:
                    cycle = await self.detector.ask(Observe(journal.turn_index, calls), None)
                steering: Steering = await self.queue.ask(drain, None)
                if not cycle or steering.nudge is not None:
                    return cycle, steering
            except ActorDied:
                pass
            await checkpoint()

    def _hear(self, steering: Steering) -> None:
        journal, record = self.journal, self.dispatch.record
        metadata_seq = journal.head.metadata_seq
        for message in steering.messages:
            if record.log.agent in message.to and message.seq >= record.message_seq:
                metadata_seq = message.seq if message.metadata else metadata_seq
                if message.seq > record.message_seq:
                    journal.emit(Debug("steering", clip(message.text, 500)))
        journal.hear(steering.messages, metadata_seq)
        if self.kit.output is not None:
            journal.move_head(handed={}, notes=())  # That output answered an older question.
