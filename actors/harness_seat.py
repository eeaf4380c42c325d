"""What the harness calls back into."""

from collections.abc import Awaitable, Sequence
from typing import Any, Final

from anyio.lowlevel import checkpoint

from callboard.actors.detector import NUDGE_CODE, Observe
from callboard.actors.lost_files import tell_of_lost_files
from callboard.actors.requests import Finish
from callboard.actors.seat import Place, RunSeat
from callboard.actors.steering import Drain, Steering
from callboard.domain.dispatch import Ending
from callboard.domain.doomloop import Move, move
from callboard.domain.errors import CallboardError
from callboard.domain.events import Debug, ToolCall
from callboard.domain.goal import WRAP_UP, WRAP_UP_SHARE
from callboard.domain.history import HistoryItem
from callboard.domain.model import Request
from callboard.domain.modes import Mode
from callboard.domain.thread import History, open_calls
from callboard.harness import loop
from callboard.harness.turn import explain
from callboard.supervision import ActorDied

NO_MESSAGES: Final = 2**47


class HarnessSeat(RunSeat):
    """A run that takes its turns in this process, and so can be steered between them."""

    __slots__ = (
        "_cycle",
        "_memo",
        "_memo_of",
        "_stable",
        "_varying",
        "compaction_due",
        "last_call_tokens",
        "random",
    )

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.random = self.stage.system.source.random
        self.compaction_due = False
        self.last_call_tokens = 0
        self._cycle: Sequence[Move] = ()
        self._stable: str | None = None
        self._varying = ""
        self._memo: dict[str, Any] = {}
        self._memo_of: list[HistoryItem] | None = None

    @property
    def context_window(self) -> int | None:
        return self.dispatch.role.agent.context_window or self.model.context_window

    @property
    def asked(self) -> bool:
        record = self.dispatch.record
        return not record.compact or self.journal.head.heard_seq > record.message_seq

    def perform(self) -> Awaitable[Ending]:
        return loop.work(self)

    def call_id(self, place: int) -> str:
        return f"{self.dispatch.record.chain_id}-{self.journal.turn_index}-{place}"

    def running_call(self, call_id: str) -> str | None:
        calls, answered = open_calls(self.journal.history)
        turn_index, place = map(int, call_id.split("-")[1:])
        running = turn_index == self.journal.turn_index and answered <= place < len(calls)
        return calls[place].id if running else None

    def request(self) -> Request:
        journal, info, agent = self.journal, self.ledger.info, self.dispatch.role.agent
        if self._memo_of is not journal.history:
            self._memo, self._memo_of = {}, journal.history
        assert self._stable is not None
        return Request(
            self._stable,
            History(journal.history),
            self.kit.specs,
            journal.progress.turns,
            agent.settings,
            info.workspace,
            info.name,
            agent.name,
            self._varying,
            self._memo,
        )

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
            self._cycle = ()
        journal.progress.looping = bool(self._cycle)
        if steering.messages:
            was_for_owner = self.for_owner
            self._hear(steering.messages)
            if was_for_owner and not self.for_owner and (closing := self.host.close()) is not None:
                await closing  # The next workplace is made without the owner's token.
        if (mode := dispatch.record.mode_in(self.ledger.info.mode)) != self.kit.mode.name:
            await self._change_mode(mode)

    async def ready(self) -> bool:
        dispatch = self.dispatch
        if self.may_have_moved:
            await tell_of_lost_files(self)
        if dispatch.gate is not None:
            self.journal.emit(Debug("paused", "The run is paused."))
            with self.journal.waiting(blocked=True):
                await dispatch.gate
            self.journal.emit(Debug("resumed", "The run goes on."))
            return False
        record = dispatch.record
        if record.log.goal_id and not record.depth and WRAP_UP_SHARE <= self._spent_share() < 1:
            self.journal.note("wrapUp", WRAP_UP, once=True)
        if self._stable is None:
            self._stable, self._varying = await self._sections()
        return True

    async def may_finish(self) -> bool:
        return await self.ask(Finish(self.dispatch))

    async def _change_mode(self, mode: Mode) -> None:
        self.kit = self._kit(mode)
        self._stable = self._memo_of = None
        self._amend_log(mode=mode)
        self.journal.emit(Debug("mode", f"The mode is now {mode}."))
        if (closing := self.host.close()) is not None:
            await closing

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
