"""The transactions that open and close a conversation's runs."""

from datetime import datetime
from typing import Any, Final

from msgspec.structs import replace

from callboard.actors.dispatch import Dispatch
from callboard.actors.stage import Stage
from callboard.domain import dispatch as rules
from callboard.domain.agent import agent_id
from callboard.domain.conversation import ConversationInfo, Message
from callboard.domain.cost import to_nanocents
from callboard.domain.dispatch import Ending, RunRecord
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.events import Error, ToolResult
from callboard.domain.published import AgentRunCompleted, MessageReceived
from callboard.domain.runlog import AgentRunLog
from callboard.domain.thread import open_calls
from callboard.store.batch import Batch
from callboard.store.journal import Journal
from callboard.store.shelf import Shelf
from callboard.supervision import Backoff, Promise

MAX_RECOVERY_DELAY_S: Final = 60.0


class Ledger:
    """Numbers a conversation's messages and runs, and fills batches. It submits none."""

    def __init__(self, stage: Stage, shelf: Shelf, info: ConversationInfo) -> None:
        self._stage = stage
        self._shelf = shelf
        self.info = info
        self.last_seq = shelf.last_message_seq()
        self._last_run_id = shelf.last_run_id() if self.last_seq else None

    def post(self, batch: Batch, **fields: Any) -> Message:
        message = Message(seq=self.last_seq + 1, at=self._stage.now(), **fields)
        self._shelf.put_message(batch, message)
        self.last_seq += 1
        return message

    def open_run(
        self, batch: Batch, agent: str, unheard: list[int], cap_cents: float | None
    ) -> Dispatch:
        """A new chain, woken by the last of the messages that wait for the agent."""
        info, run_id = self.info, self._new_run_id()
        record = RunRecord(
            log=AgentRunLog(
                id=run_id,
                workspace=info.workspace,
                conversation=info.name,
                agent=agent,
                started_at=self._stage.now(),
            ),
            conversation_id=info.id,
            thread_id=agent_id(info.workspace, agent).hex,
            chain_id=run_id,
            message_seq=unheard[-1],
            after_seq=self.last_seq,
            cap_nanocents=None if cap_cents is None else to_nanocents(cap_cents),
        )
        return self._add(batch, record, unheard)

    def load(self, run_id: str) -> Dispatch:
        """A run that an earlier process, or an earlier instance of the conversation, left open."""
        record = self._shelf.run(run_id)
        after = max(self._shelf.head(record.thread_id).heard_seq, record.message_seq - 1)
        messages = self._shelf.messages(after)
        dispatch = Dispatch(record, [each.seq for each in messages if record.log.agent in each.to])
        dispatch.stored = Promise.resolved(None)
        return dispatch

    def delay_s(self, record: RunRecord) -> float:
        """How long a recovery still has to wait. A jump of the clock cannot lengthen that much."""
        return min(record.not_before - self._stage.system.source.now(), MAX_RECOVERY_DELAY_S)

    def mark_running(self, dispatch: Dispatch) -> bool:
        """A run is stored as running before it does anything. Return whether it can start."""
        record, log = dispatch.record, dispatch.record.log
        if self._stage.closing or record.not_before:
            return False
        try:
            dispatch.role, dispatch.model = self._stage.cast(log.workspace, log.agent)
        except (NotFound, InvalidInput):
            return False  # It waits for an open that has its agent, tools and key.
        running = replace(
            log,
            status="running",
            model=dispatch.model.name,
            credential_source=dispatch.model.credential_source,
            started_at=self._stage.now(),
        )
        cap_cents = dispatch.role.agent.max_cost_cents
        if record.cap_nanocents is None and cap_cents is not None:
            record = replace(record, cap_nanocents=to_nanocents(cap_cents))
        dispatch.record = replace(record, log=running)
        return True

    def close_run(self, batch: Batch, dispatch: Dispatch, ending: Ending) -> Dispatch | None:
        """Close the run. Return the one that takes its place, which is in the same batch."""
        record, journal, now = dispatch.record, dispatch.journal, self._stage.now()
        progress = journal.progress
        recovers = rules.recovers(record, progress, ending)
        _settle_calls(journal, ending, recovers)
        if ending.failed:
            journal.emit(Error(ending.summary, ending.code))
        log = rules.closed_log(record.log, progress, ending, now)
        ids: dict[str, Any] = {
            "workspace": log.workspace,
            "agent": log.agent,
            "conversation_id": record.conversation_id,
            "run_id": log.id,
        }
        batch.publish(
            AgentRunCompleted(
                **ids,
                at=now,
                status=log.status,
                delivered=log.delivered,
                final=not recovers,
                own_nanocents=progress.nanocents,
            )
        )
        if ending.reason == "finished":
            reply = self.post(batch, text=ending.reply, agent=log.agent, run_id=log.id)
            batch.publish(MessageReceived(**ids, at=now, message_seq=reply.seq))

        unheard = dispatch.waiting()
        following = None
        if recovers:
            following = self._add(batch, self._successor(dispatch, ending, now), unheard)
            log = replace(log, successor_run_id=following.record.log.id)
        elif unheard and unheard[-1] > record.message_seq and not record.stop_requested:
            following = self.open_run(batch, log.agent, unheard, None)
        dispatch.record = replace(record, log=log)
        self._shelf.put_run(batch, dispatch.record)
        return following

    def _successor(self, dispatch: Dispatch, ending: Ending, now: datetime) -> RunRecord:
        record = rules.successor(
            dispatch.record, dispatch.journal.progress, ending, self._new_run_id(), now
        )
        not_before = 0.0
        if record.log.attempt > 1 and ending.reason != "shutdown":
            source = self._stage.system.source
            backoff = Backoff(self._stage.limits.recovery_backoff_s, MAX_RECOVERY_DELAY_S)
            not_before = source.now() + backoff.delay_s(max(record.barren - 1, 0), source.random)
        return replace(record, after_seq=self.last_seq, not_before=not_before)

    def _add(self, batch: Batch, record: RunRecord, unheard: list[int]) -> Dispatch:
        dispatch = Dispatch(record, unheard)
        self.mark_running(dispatch)
        self._shelf.add_run(batch, dispatch.record)
        return dispatch

    def _new_run_id(self) -> str:
        self._last_run_id = self._stage.system.source.new_id(self._last_run_id)
        return self._last_run_id


def _settle_calls(journal: Journal, ending: Ending, recovers: bool) -> None:
    """Answer every open call, except those that a successor can still run safely."""
    calls, answered = open_calls(journal.history)
    crashed = ending.family == "processLost" or journal.rewound
    for place, call in enumerate(calls[answered:], answered):
        started = place < journal.progress.started
        if recovers and not (started and journal.progress.effects):
            return
        if started:
            why = rules.UNKNOWN_OUTCOME if crashed else rules.INTERRUPTED
        else:
            why = rules.NOT_RUN
        journal.answer(ToolResult(call.id, why, is_error=True))
