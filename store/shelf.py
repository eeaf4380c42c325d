"""The tables of one conversation."""

from collections.abc import Iterator

from callboard.domain.conversation import ConversationInfo, Message
from callboard.domain.dispatch import Progress, RunRecord, live_log
from callboard.domain.errors import NotFound
from callboard.domain.goal import Goal
from callboard.domain.runlog import AgentRunLog
from callboard.domain.thread import Entry
from callboard.store import rows
from callboard.store.batch import Batch
from callboard.store.keys import (
    WORKSPACES,
    ConversationKeys,
    WorkspaceKeys,
    digest,
    number,
    number_in,
)
from callboard.store.store import Store


class Shelf:
    __slots__ = ("id", "keys", "store")

    def __init__(self, store: Store, workspace: WorkspaceKeys, conversation_id: str) -> None:
        self.store = store
        self.id = conversation_id
        self.keys = ConversationKeys(workspace, conversation_id)

    def batch(self) -> Batch:
        """A batch that wakes this conversation's followers."""
        return Batch(self.id)

    def info(self) -> ConversationInfo:
        info = self.store.get(self.keys.info, rows.CONVERSATION)
        if info is None:
            raise NotFound("The conversation has been deleted.")
        return info

    def exists(self) -> bool:
        """False from the moment that its deletion is submitted, so nothing is written after it."""
        store = self.store
        return (
            self.id not in store.erasing
            and store.get(self.keys.info, rows.CONVERSATION) is not None
        )

    def create(self, batch: Batch, info: ConversationInfo) -> None:
        workspace = self.keys.workspace
        batch.put(self.keys.info, info)
        batch.put(workspace.names + digest(info.name), self.id)
        batch.put(WORKSPACES + workspace.prefix, workspace.name)

    def erase(self, batch: Batch, info: ConversationInfo) -> None:
        """Delete the conversation, which must have no open run and no write in flight."""
        workspace = self.keys.workspace
        for record in self.runs():
            for key in self._run_indexes(record):
                batch.delete(key)
        for notes in (self.keys.facts_elsewhere, self.keys.work_elsewhere):
            for key, _ in self.store.scan(notes):
                batch.delete(key[len(notes) :])
        batch.delete(self.keys.info)
        batch.delete(workspace.names + digest(info.name))
        batch.drop(self.keys.active_goals)
        batch.drop(self.keys.prefix)

    def messages(
        self, after: int = 0, before: int | None = None, *, reverse: bool = False
    ) -> Iterator[Message]:
        stop = None if before is None else number(before)
        found = self.store.scan(
            self.keys.messages, start=number(after + 1), stop=stop, reverse=reverse
        )
        return (rows.MESSAGE.decode(value) for _, value in found)

    def message(self, seq: int) -> Message | None:
        return self.store.get(self.keys.messages + number(seq), rows.MESSAGE)

    def last_message_seq(self) -> int:
        return self.store.last_number(self.keys.messages)

    def put_message(self, batch: Batch, message: Message) -> None:
        batch.put(self.keys.messages + number(message.seq), message)

    def run(self, run_id: str) -> RunRecord:
        record = self.store.get(self.keys.run(run_id), rows.RUN)
        if record is None:
            raise NotFound(f"The run {run_id} has been deleted.")
        return record

    def runs(self, after: str | None = None, *, reverse: bool = False) -> Iterator[RunRecord]:
        start = b"" if after is None else bytes.fromhex(after) + b"\0"
        found = self.store.scan(self.keys.runs, start=start, reverse=reverse)
        return (rows.RUN.decode(value) for _, value in found)

    def last_run_id(self) -> str | None:
        row = self.store.last(self.keys.runs)
        return None if row is None else row[0][-16:].hex()

    def open_run_ids(self) -> list[str]:
        return [key[-16:].hex() for key, _ in self.store.scan(self.keys.open_runs)]

    def progress(self, run_id: str) -> Progress:
        return self.store.get(self.keys.progress(run_id), rows.PROGRESS) or Progress()

    def log(self, record: RunRecord) -> AgentRunLog:
        """The run's log, up to date if the run is live."""
        log = record.log
        if log.status != "running":
            return log
        stream = self.store.streams.get(log.id)
        return live_log(log, self.progress(log.id) if stream is None else stream.progress)

    def add_run(self, batch: Batch, record: RunRecord) -> None:
        self.put_run(batch, record)
        for key in self._run_indexes(record):
            batch.put(key, self.id)
        batch.put(self.keys.open_runs + bytes.fromhex(record.log.id), record.log.workspace)

    def _run_indexes(self, record: RunRecord) -> tuple[bytes, bytes]:
        workspace, raw = self.keys.workspace, bytes.fromhex(record.log.id)
        return workspace.runs + raw, workspace.runs_of(record.log.agent) + raw

    def put_run(self, batch: Batch, record: RunRecord) -> None:
        run_id = record.log.id
        batch.put(self.keys.run(run_id), record)
        if record.log.closed:
            batch.delete(self.keys.open_runs + bytes.fromhex(run_id))
            batch.delete(self.keys.progress(run_id))
            batch.bells += (run_id, self.keys.open_runs)

    def receipt(self, key: str) -> rows.Receipt | None:
        return self.store.get(self.keys.receipt(key), rows.RECEIPT)

    def goal(self, goal_id: str) -> Goal | None:
        return self.store.get(self.keys.goals + bytes.fromhex(goal_id), rows.GOAL)

    def latest_goal(self) -> Goal | None:
        row = self.store.last(self.keys.goals)
        return None if row is None else rows.GOAL.decode(row[1])

    def put_goal(self, batch: Batch, goal: Goal) -> None:
        raw = bytes.fromhex(goal.id)
        batch.put(self.keys.goals + raw, goal)
        batch.bells.append(self.keys.open_runs)
        if goal.status == "active":
            batch.put(self.keys.active_goals + raw, self.keys.workspace.name)
        else:
            batch.delete(self.keys.active_goals + raw)

    def busy(self) -> bool:
        """Whether a run is open, or a goal is going to start one."""
        # In this order, since a goal that has become inactive starts no more runs.
        return bool(
            self.store.first(self.keys.active_goals) or self.store.first(self.keys.open_runs)
        )

    def head(self, thread_id: str) -> rows.Head:
        return self.store.get(self.keys.head(thread_id), rows.HEAD) or rows.Head()

    def entries(
        self, thread_id: str, first: int = 1, before: int | None = None
    ) -> Iterator[tuple[int, Entry]]:
        """A thread's entries with their indexes, which count from 1. Newest first."""
        stop = None if before is None else number(before)
        found = self.store.scan(
            self.keys.entries(thread_id), start=number(first), stop=stop, reverse=True
        )
        return ((number_in(key), rows.ENTRY.decode(value)) for key, value in found)
