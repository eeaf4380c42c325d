"""A run's place among the actors, whichever adapter does its work."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from callboard.actors.briefing import varying_sections
from callboard.actors.detector import Observe
from callboard.actors.dispatch import Dispatch
from callboard.actors.guard import RunGuard
from callboard.actors.ledger import Ledger
from callboard.actors.mcp_servers import equipped
from callboard.actors.office import CAUSE
from callboard.actors.stage import Stage
from callboard.actors.tool_host import ToolHost
from callboard.domain.conversation import Message
from callboard.domain.dispatch import SHUT_DOWN, Ending
from callboard.domain.errors import IsolationError
from callboard.domain.events import Debug
from callboard.domain.history import UserMessage
from callboard.domain.mcp import McpFailure
from callboard.domain.modes import Mode
from callboard.domain.text import clip, counted
from callboard.harness.context import Context
from callboard.harness.kit import Kit
from callboard.harness.trace import Trace
from callboard.harness.turn import explain
from callboard.supervision import ActorDied, Ask, Promise, Ref

R = TypeVar("R")


class Place(Struct, frozen=True):
    """What a conversation gives a run."""

    stage: Stage
    ledger: Ledger
    dispatch: Dispatch
    conversation: Ref[Any]
    queue: Ref[Any]


class RunSeat(ABC):
    """Used only by the actors of one run, and by its task."""

    __slots__ = (
        "_woken_by_owner",
        "conversation",
        "detector",
        "dispatch",
        "guard",
        "host",
        "in_tools",
        "journal",
        "kit",
        "ledger",
        "limits",
        "may_have_moved",
        "model",
        "queue",
        "stage",
        "trace",
        "winding_down",
    )

    def __init__(self, place: Place) -> None:
        self.stage = stage = place.stage
        self.ledger = place.ledger
        self.dispatch = dispatch = place.dispatch
        self.conversation = place.conversation
        self.queue = place.queue
        self.detector: Ref[Observe]
        self.trace: Trace | None = None
        self.journal = dispatch.journal
        self.model = dispatch.model
        self.kit = self._kit(dispatch.record.log.mode)
        self.limits = stage.limits
        self.host = ToolHost(self)
        self.guard = RunGuard(self)
        self.in_tools = False
        self.winding_down = False
        self._woken_by_owner = False
        self.may_have_moved = stage.site.files_mark is not None

    @abstractmethod
    def perform(self) -> Awaitable[Ending]:
        """Do the work. The worktrees are ready."""

    @abstractmethod
    def call_id(self, place: int) -> str:
        """The `Context.call_id` of the call at this place."""

    @abstractmethod
    def running_call(self, call_id: str) -> str | None:
        """The id that events give the call with this `Context.call_id`, while it runs."""

    def asker(self, place: int) -> str:
        """Who asks for an approval. It is the same when a recovery asks again."""
        return self.call_id(place)

    @property
    def wake(self) -> Message | None:
        """Read each time: the history already holds its text and attachments."""
        return self.journal.shelf.message(self.dispatch.record.message_seq)

    @property
    def for_owner(self) -> bool:
        """Whether the server's owner, and nobody else, has directed this work."""
        return self._woken_by_owner and not self.dispatch.root.journal.head.guest

    @property
    def silence_ends_run(self) -> bool:
        return self.dispatch.role.agent.silence_limit_s is not None

    @property
    def silence_limit_s(self) -> float:
        return self.dispatch.role.agent.silence_limit_s or self.kit.mode.silence_limit_s

    async def work(self) -> Ending:
        self._begin()
        try:
            # A subagent has its caller's role and files.
            if self.dispatch.record.delegation is None:
                if self.dispatch.role.agent.mcp_servers:
                    await self._equip()
                if self.ledger.info.repos:
                    await self._prepare_worktrees()
            return await self.perform()
        except IsolationError as error:
            return Ending("error", explain(self, error), "sandboxInfrastructure")
        except McpFailure as error:
            return Ending("error", explain(self, error), "unknown", "mcpServer")

    async def ask(self, message: Ask[R]) -> R:
        """Ask the conversation. If that has ended, this run is about to be cancelled."""
        try:
            return await self.conversation.ask(message, None)
        except ActorDied:
            return await Promise[R]()

    def vacate(self) -> Awaitable[None] | None:
        return self.host.close()

    def dismantle(self) -> None:
        """Both refer back to the seat, which would keep the history until a full collection."""
        del self.host, self.guard

    def context(self, place: int) -> Context:
        return self.host.context(place)

    def redact(self, text: str) -> str:
        return self.stage.site.redact(text)

    def may_continue(self) -> Ending | None:
        if self.stage.closing:
            return SHUT_DOWN
        root = self.dispatch.root
        record, progress = root.record, root.journal.progress
        if record.cap_nanocents is None:
            return None
        cap = f"its cap of {counted(record.cap_cents or 0, 'cent')}"
        if progress.unpriced:
            why = f"The run cannot keep to {cap}, because the cost of a call is unknown."
        elif self._spent_share() >= 1:
            why = f"The run reached {cap}."
        else:
            return None
        return Ending("costCap", why, "budgetExceeded")

    def _begin(self) -> None:
        journal, record = self.journal, self.dispatch.record
        log = record.log
        if record.errand is not None:
            CAUSE.set(record.errand.cause)
        self._woken_by_owner = (wake := self.wake) is not None and wake.owner
        journal.emit(
            Debug("start", f"{log.agent} on {log.model or log.adapter} ({log.wake_reason})")
        )
        for fault in self.dispatch.role.skill_faults:
            journal.emit(Debug("skill", explain(self, fault)))
        unpriced = isinstance(self.dispatch.role.agent.model, str) and not self.model.priced
        if unpriced and self.stage.budget_of(log.workspace, log.agent)[0]:
            journal.emit(Debug("budget", f"The budget cannot count {log.model}: it has no price."))
        if record.delegation is not None and not journal.length:
            journal.append(UserMessage(record.delegation.prompt))
            journal.move_head(metadata_seq=record.delegation.metadata_seq)

    async def _prepare_worktrees(self) -> None:
        with self.journal.waiting(blocked=False):
            lines = await self.host.workplace.prepare()
        for line in lines:
            self.journal.emit(Debug("worktree", explain(self, line)))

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

    def _amend_log(self, **changes: Any) -> None:
        record = self.dispatch.record
        self.dispatch.record = replace(record, log=replace(record.log, **changes))

    async def _sections(self) -> tuple[str, str]:
        """The prompt's sections that stay the same from run to run, and those that vary."""
        info, record, wake = self.ledger.info, self.dispatch.record, self.wake
        stable = self.kit.stable_sections(await self.host.workplace.layout() if info.repos else "")
        task = record.delegation.prompt if record.delegation else wake.text if wake else ""
        return stable, await varying_sections(
            self.stage,
            info,
            record.log,
            self.kit,
            wake,
            task,
            self.host.memory,
            self.journal.history,
        )

    def _hear(self, messages: Sequence[Message]) -> None:
        journal, record = self.journal, self.dispatch.record
        metadata_seq = journal.head.metadata_seq
        for message in messages:
            if record.log.agent in message.to and message.seq >= record.message_seq:
                metadata_seq = message.seq if message.metadata else metadata_seq
                if message.seq > record.message_seq:
                    journal.emit(Debug("steering", clip(message.text, 500)))
                    if self.for_owner and not message.owner:
                        journal.move_head(guest=True)
        journal.hear(messages, metadata_seq)
        if self.kit.output is not None:
            journal.move_head(handed={}, notes=())  # That output answered an older question.
