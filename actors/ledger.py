"""A conversation's record, its numbering, and the transactions that open and close its runs."""

from contextlib import suppress
from datetime import datetime
from sys import intern
from typing import Any, Final

from msgspec.structs import replace

from callboard.actors.dispatch import Dispatch
from callboard.actors.stage import Stage
from callboard.domain import dispatch as rules
from callboard.domain.agent import agent_id
from callboard.domain.commands import mentions
from callboard.domain.conversation import ConversationInfo, Draft, Message
from callboard.domain.cost import to_nanocents
from callboard.domain.dispatch import Delegation, Ending, RunRecord
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.events import Debug, Error, ToolResult
from callboard.domain.published import AgentRunCompleted, MessageReceived
from callboard.domain.runlog import AgentRunLog
from callboard.domain.text import clip
from callboard.domain.thread import open_calls
from callboard.harness.builtin import GOAL_TOOL
from callboard.store import rows
from callboard.store.batch import Batch
from callboard.store.journal import Journal
from callboard.store.shelf import Shelf
from callboard.supervision import Backoff, Promise

MAX_RECOVERY_DELAY_S: Final = 60.0
PLAIN: Final = Draft("")


class Ledger:
    """It is ahead of the disk until `written` is kept."""

    __slots__ = ("_shelf", "_stage", "info", "last_run_id", "last_seq", "wakes_left", "written")

    def __init__(self, stage: Stage, shelf: Shelf) -> None:
        self._stage = stage
        self._shelf = shelf
        self.info = shelf.info()
        self.written: Promise[None] = Promise.resolved(None)
        last = stage.store.last(shelf.keys.messages)
        newest = None if last is None else rows.MESSAGE.decode(last[1])
        self.last_seq = newest.seq if newest else 0
        self.wakes_left = newest.wakes_left if newest else 0
        self.last_run_id = shelf.last_run_id()

    def submit(self, batch: Batch) -> Promise[None]:
        self.written = self._stage.store.submit(batch)
        return self.written

    def amend(self, batch: Batch, info: ConversationInfo) -> None:
        batch.put(self._shelf.keys.info, info)
        self.info = info

    def post(self, batch: Batch, **fields: Any) -> Message:
        now = self._stage.now()
        message = Message(seq=self.last_seq + 1, at=now, wakes_left=self.wakes_left, **fields)
        self._shelf.put_message(batch, message)
        self.last_seq += 1
        return message

    # Opening

    def open_run(
        self,
        batch: Batch,
        agent: str,
        unheard: list[int],
        draft: Draft = PLAIN,
        behind: bool = False,
    ) -> Dispatch:
        """A new chain, woken by the last of the messages that wait. With none, it only compacts."""
        wake, earlier = draft.wake, draft.retry_of
        log = self._log(
            agent,
            wake_reason=wake.reason,
            goal_id=wake.goal_id,
            ticket_id=wake.ticket_id,
            pipeline_run_id=wake.pipeline_run_id,
        )
        if earlier is not None:
            summary = f"This is a retry. The last attempt ended: {clip(earlier.summary, 1_000)}"
            log = replace(
                log,
                parent_run_id=earlier.id,
                attempt=earlier.attempt + 1,
                continuation_summary=summary,
            )
        cap_cents = draft.max_cost_cents
        record = RunRecord(
            log=log,
            conversation_id=self.info.id,
            thread_id=intern(agent_id(log.workspace, agent).hex),
            chain_id=log.id,
            message_seq=unheard[-1] if unheard else self.last_seq,
            after_seq=self.last_seq,
            cap_nanocents=None if cap_cents is None else to_nanocents(cap_cents),
            allowance_nanocents=None if cap_cents is None else to_nanocents(cap_cents),
            compact=not unheard,
            finish=draft.finish,
            errand=wake.errand,
        )
        return self._add(batch, Dispatch(record, unheard, behind))

    def open_subagent(
        self, batch: Batch, parent: Dispatch, thread_id: str, prompt: str
    ) -> Dispatch:
        above = parent.record
        log = self._log(
            above.log.agent,
            wake_reason=above.log.wake_reason,
            goal_id=above.log.goal_id,
            ticket_id=above.log.ticket_id,
            pipeline_run_id=above.log.pipeline_run_id,
            spawned_by_run_id=above.log.id,
        )
        metadata_seq = parent.journal.head.metadata_seq
        record = RunRecord(
            log=log,
            conversation_id=self.info.id,
            thread_id=thread_id,
            chain_id=log.id,
            message_seq=above.message_seq,
            after_seq=self.last_seq,
            delegation=Delegation(above.chain_id, above.depth + 1, prompt, metadata_seq),
            errand=above.errand,
        )
        dispatch = Dispatch(record, [])
        dispatch.parent = parent
        batch.put(self._shelf.keys.delegation(thread_id), log.id)
        return self._add(batch, dispatch)

    def load(self, run_id: str) -> Dispatch:
        """A run that an earlier process, or an earlier instance of the conversation, left open."""
        record = self._shelf.run(run_id)
        dispatch = Dispatch(record, [])
        dispatch.stored = Promise.resolved(None)
        if record.delegation is None:
            heard_seq = self._shelf.head(record.thread_id).heard_seq
            later = self._shelf.messages(max(heard_seq, record.message_seq - (not record.compact)))
            dispatch.unheard = [each.seq for each in later if record.log.agent in each.to]
        return dispatch

    def delay_s(self, record: RunRecord) -> float:
        """How long a recovery still has to wait. A jump of the clock cannot lengthen that much."""
        return min(record.not_before - self._stage.system.source.now(), MAX_RECOVERY_DELAY_S)

    def held(self, dispatch: Dispatch) -> bool:
        """Whether a person wants this run to wait."""
        if self.info.takeover is not None or dispatch.record.paused:
            return True
        return dispatch.parent is not None and self.held(dispatch.parent)

    def may_launch(self, dispatch: Dispatch) -> bool:
        parent = dispatch.parent
        wanted = dispatch.record.delegation is None or (parent is not None and parent.working)
        return wanted and not dispatch.behind and not self._stage.closing

    def mark_running(self, dispatch: Dispatch) -> bool:
        """A run is stored as running before it does anything. Return whether it can start."""
        record, log = dispatch.record, dispatch.record.log
        if record.not_before or self.held(dispatch) or not self.may_launch(dispatch):
            return False
        if (parent := dispatch.parent) is not None:
            dispatch.role, dispatch.model = parent.role, parent.model
            log = replace(log, spawned_by_run_id=parent.record.log.id)
        else:
            try:
                dispatch.role, dispatch.model = self._stage.cast(log.workspace, log.agent)
            except (NotFound, InvalidInput):
                return False  # It waits for an open that has its agent, tools and key.
            own_cents = dispatch.role.agent.max_cost_cents
            if own_cents is not None and (record.cap_cents is None or own_cents < record.cap_cents):
                record = replace(record, cap_nanocents=to_nanocents(own_cents))
        running = replace(
            log,
            status="running",
            liveness="alive",
            mode=record.mode_in(self.info.mode),
            adapter=dispatch.role.agent.adapter,
            model=dispatch.model.name if dispatch.role.agent.model else None,
            credential_source=dispatch.model.credential_source,
            started_at=self._stage.now(),
        )
        dispatch.record = replace(record, log=running)
        return True

    # Closing

    def close_run(
        self, batch: Batch, dispatch: Dispatch, ending: Ending
    ) -> tuple[Message | None, Dispatch | None]:
        """Return the run's reply, and the run that recovers it. Both are in the same batch."""
        record, journal, now = dispatch.record, dispatch.journal, self._stage.now()
        progress = journal.progress
        recovers = rules.recovers(record, progress, ending)
        if not dispatch.behind:  # Else the thread is still another run's.
            _settle_calls(journal, ending, recovers)
        if ending.failed:
            journal.emit(Error(ending.summary, ending.code))
        log = rules.closed_log(record.log, progress, ending, now)
        ids: dict[str, Any] = {
            "workspace": log.workspace,
            "agent": log.agent,
            "at": now,
            "conversation_id": record.conversation_id,
            "run_id": log.id,
            "cause": record.errand and record.errand.cause,
        }
        batch.publish(
            AgentRunCompleted(
                **ids,
                status=log.status,
                delivered=log.delivered,
                final=not recovers,
                own_nanocents=progress.nanocents - progress.delegated_nanocents,
                top_level=record.delegation is None,
                goal_id=log.goal_id,
                ticket_id=log.ticket_id,
                pipeline_run_id=log.pipeline_run_id,
                mode=log.mode,
                stop_reason=log.stop_reason,
                errand=record.errand,
            )
        )
        reply = successor = None
        if ending.reply is not None and record.delegation is None:
            to = self._called(dispatch, ending.reply) if "@" in ending.reply else ()
            reply = self.post(
                batch, text=ending.reply, agent=log.agent, run_id=log.id, to=to, mention=bool(to)
            )
            batch.publish(MessageReceived(**ids, message_seq=reply.seq))
        if recovers:
            successor = Dispatch(self._successor(dispatch, ending, now), dispatch.waiting())
            successor.parent = dispatch.parent
            log = replace(log, successor_run_id=self._add(batch, successor).record.log.id)
        dispatch.record = replace(
            record,
            log=log,
            goal_completed=GOAL_TOOL in journal.head.handed,
            spent_nanocents=record.spent_nanocents + progress.nanocents,
        )
        self._shelf.put_run(batch, dispatch.record)
        return reply, successor

    def _called(self, dispatch: Dispatch, reply: str) -> tuple[str, ...]:
        record, journal = dispatch.record, dispatch.journal
        called = mentions(reply, self._stage.peers(self.info, record.log.agent))
        allowance, spent = record.allowance_nanocents, record.spent_nanocents
        affordable = allowance is None or spent + journal.progress.nanocents < allowance
        woken = called[: self.wakes_left] if affordable else ()
        self.wakes_left -= len(woken)
        if woken != called:
            left_out = ", ".join(called[len(woken) :])
            journal.emit(Debug("wakeLimit", f"Not woken until a person speaks: {left_out}."))
        return woken

    def _successor(self, dispatch: Dispatch, ending: Ending, now: datetime) -> RunRecord:
        before = dispatch.record
        record = rules.successor(before, dispatch.journal.progress, ending, self._new_run_id(), now)
        not_before = 0.0
        if record.recoveries > 1 and not ending.resumes:
            source = self._stage.system.source
            backoff = Backoff(self._stage.limits.recovery_backoff_s, MAX_RECOVERY_DELAY_S)
            not_before = source.now() + backoff.delay_s(max(record.barren - 1, 0), source.random)
        return replace(record, after_seq=self.last_seq, not_before=not_before)

    def _log(self, agent: str, **fields: Any) -> AgentRunLog:
        info = self.info
        return AgentRunLog(
            id=self._new_run_id(),
            workspace=info.workspace,
            conversation=info.name,
            agent=agent,
            mode=info.mode,
            started_at=self._stage.now(),
            **fields,
        )

    def _add(self, batch: Batch, dispatch: Dispatch) -> Dispatch:
        if not self.mark_running(dispatch):
            log = dispatch.record.log
            if self.held(dispatch):
                log = replace(log, liveness="blocked")
            with suppress(NotFound, InvalidInput):
                log = replace(log, adapter=self._stage.role(log.workspace, log.agent).agent.adapter)
            dispatch.record = replace(dispatch.record, log=log)
        self._shelf.add_run(batch, dispatch.record)
        return dispatch

    def _new_run_id(self) -> str:
        self.last_run_id = self._stage.system.source.new_id(self.last_run_id)
        return self.last_run_id


def _settle_calls(journal: Journal, ending: Ending, recovers: bool) -> None:
    """Answer every open call, except those that a successor can still run safely."""
    calls, answered = open_calls(journal.history)
    crashed = ending.family == "processLost" or journal.lost
    for place, call in enumerate(calls[answered:], answered):
        started = place < journal.progress.started
        if recovers and not (started and journal.progress.effects):
            return
        why = (
            (rules.UNKNOWN_OUTCOME if crashed else rules.INTERRUPTED) if started else rules.NOT_RUN
        )
        journal.answer(ToolResult(call.id, why, is_error=True))
