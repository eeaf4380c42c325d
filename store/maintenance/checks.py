"""What must hold between the rows of a store. `tables.py` gives each table its checks."""

from array import array
from collections import deque
from collections.abc import Iterator
from itertools import pairwise

from callboard.domain.agent import agent_id, workspace_id
from callboard.domain.events import Debug, ToolResult
from callboard.domain.history import AssistantMessage
from callboard.store import keys, rows
from callboard.store.keys import digest, number
from callboard.store.maintenance.schema import Link, Row
from callboard.store.store import Store

Findings = Iterator[Link | str]


def _run(run_id: str) -> dict[str, bytes]:
    return {"run": bytes.fromhex(run_id)}


def _message(seq: int) -> Findings:
    if seq:
        yield Link("messages", {"seq": number(seq)})


def _indexed(row: Row) -> dict[str, bytes]:
    """The conversation that an index row names."""
    return {"conversation": bytes.fromhex(row.value)}


def _sibling(row: Row, letter: bytes) -> bytes:
    """The prefix of another table of the row's conversation."""
    return row.parts["workspace"] + b"c" + row.parts["conversation"] + letter


# The runtime's and the workspaces' tables


def workspace(row: Row, _: Store) -> Findings:
    if workspace_id(row.value).bytes != row.parts["workspace"]:
        yield "It names another workspace than its key."


def cursor(row: Row, store: Store) -> Findings:
    if row.value > store.last_number(keys.OUTBOX):
        yield "It is past the end of the outbox."


def outbox(series: Iterator[Row], _: Store) -> Iterator[str]:
    """Its oldest entries may have been pruned."""
    for before, row in pairwise(series):
        if row.seq != before.seq + 1:
            yield f"Nothing is between entries {before.seq} and {row.seq}."


def agent(row: Row, _: Store) -> Findings:
    yield Link("workspaces")
    if digest(row.value.name) != row.parts["name"]:
        yield "It has another name than its key."


def conversation(row: Row, _: Store) -> Findings:
    info = row.value
    if info.id != row.id("conversation"):
        yield "It has another id than its key."
    yield Link("workspaces", agrees=lambda name: name == info.workspace)
    yield Link("conversation_names", {"name": digest(info.name)}, lambda id: id == info.id)


def conversation_name(row: Row, _: Store) -> Findings:
    yield Link("conversations", _indexed(row), lambda info: digest(info.name) == row.parts["name"])


# Messages and runs


def message(row: Row, _: Store) -> Findings:
    if row.value.seq != row.seq:
        yield f"It says that it is message {row.value.seq}."
    if row.value.run_id is not None:
        yield Link("runs", _run(row.value.run_id))


def numbered(series: Iterator[Row], _: Store) -> Iterator[str]:
    last = 0
    for row in series:
        if row.seq != last + 1:
            yield f"Number {row.seq} follows {last}."
        last = row.seq


def receipt(row: Row, _: Store) -> Findings:
    if row.value.run_id:  # A command such as /todo has no run.
        yield Link("runs", _run(row.value.run_id))


def run(row: Row, store: Store) -> Findings:
    record, log = row.value, row.value.log
    if (log.id, record.conversation_id) != (row.id("run"), row.id("conversation")):
        yield "It has another id or conversation than its key."
    here = record.conversation_id.__eq__
    yield Link("run_ids", agrees=here)
    yield Link("agent_runs", {"agent": agent_id(log.workspace, log.agent).bytes}, here)
    yield Link("open_runs", present=not log.closed)
    yield from _message(record.after_seq)
    related = record.chain_id, log.parent_run_id, log.successor_run_id, log.spawned_by_run_id
    for other in dict.fromkeys(related):
        if other not in (None, log.id):
            yield Link("runs", _run(other))
    thread = {"thread": bytes.fromhex(record.thread_id)}
    if record.delegation is not None:
        yield Link("delegations", thread, lambda first: first == record.chain_id)
    if log.goal_id is not None:
        yield Link("goals", {"goal": bytes.fromhex(log.goal_id)})
    if log.turns:
        yield Link("entries", thread | {"seq": number(1)})
    if log.turns and record.delegation is None:
        yield Link("heads", thread)
    last = store.last(_sibling(row, b"e") + row.parts["run"])
    if log.closed != (last is not None and rows.CHUNK.decode(last[1]).done):
        yield "It is closed, but has no `done`." if log.closed else "It is open, but has a `done`."


def run_id(row: Row, _: Store) -> Findings:
    yield Link("runs", _indexed(row))


def agent_run(row: Row, _: Store) -> Findings:
    yield Link(
        "runs",
        _indexed(row),
        lambda run: agent_id(run.log.workspace, run.log.agent).bytes == row.parts["agent"],
    )


def open_run(row: Row, _: Store) -> Findings:
    yield Link("runs", agrees=lambda run: not run.log.closed and run.log.workspace == row.value)


def progress(_row: Row, _: Store) -> Findings:
    yield Link("open_runs")


def delegation(row: Row, _: Store) -> Findings:
    yield Link("runs", _run(row.value), lambda run: run.thread_id == row.id("thread"))


def events(series: Iterator[Row], store: Store) -> Iterator[str]:
    """Only a `discard` may skip numbers: those of the events that a crash took."""
    last, done = 0, False
    for row in series:
        chunk = row.value
        if not last and store.disk.get(_sibling(row, b"r") + row.parts["run"]) is None:
            yield "Their run is missing."
        first = chunk.pieces[0] if chunk.pieces else None
        discard_from = first.discard_from if isinstance(first, Debug) else None
        skips = discard_from is not None and discard_from <= last + 1 < chunk.first_seq
        if done or (chunk.first_seq != last + 1 and not skips):
            yield f"Event {chunk.first_seq} follows {'`done`' if done else last}."
        count = sum(len(p.texts) if isinstance(p, rows.Deltas) else 1 for p in chunk.pieces)
        if chunk.first_seq + count + chunk.done != row.seq + 1:
            yield f"The chunk of events {chunk.first_seq} to {row.seq} holds {count + chunk.done}."
        last, done = row.seq, chunk.done


# Threads


def head(row: Row, _: Store) -> Findings:
    yield from _message(row.value.heard_seq)
    yield Link("runs", _run(row.value.chain_id), lambda run: run.thread_id == row.id("thread"))
    if row.value.whole_from > 1:
        yield Link("entries", {"seq": number(row.value.whole_from - 1)})
    if (session := row.value.session) is not None and session.through:
        yield Link("entries", {"seq": number(session.through)})


def thread(series: Iterator[Row], store: Store) -> Iterator[str]:
    """No entry is missing, and each call has its result unless an open run is yet to give it."""
    owed: deque[str] = deque()
    row, last = None, 0
    for row in series:
        entry = row.value
        if row.seq != last + 1:
            yield f"Entry {row.seq} follows {last}."
        last = row.seq
        if isinstance(entry, ToolResult):
            if not owed or owed.popleft() != entry.id:
                yield f"Entry {last} is the result of no call."
            continue
        if owed:
            yield f"A call before entry {last} has no result."
        owed = (
            deque(call.id for call in entry.calls) if type(entry) is AssistantMessage else deque()
        )
    if row is not None and owed and not _has_open_run(row, store):
        yield f"A call before entry {last + 1} has no result, and no run is open to give it."


def _has_open_run(row: Row, store: Store) -> bool:
    marks = store.scan(keys.OPEN_RUNS + row.parts["workspace"] + row.parts["conversation"])
    records = (store.get(_sibling(row, b"r") + key[-16:], rows.RUN) for key, _ in marks)
    return any(record and record.thread_id == row.id("thread") for record in records)


# Approvals and goals


def approval(row: Row, _: Store) -> Findings:
    asked = row.value
    if digest(asked.id) != row.parts["approval"]:
        yield "It has another id than its key."
    yield Link("runs", _run(asked.run_id))
    here = row.id("conversation").__eq__
    yield Link("pending_approvals", agrees=here, present=asked.answer is None)


def pending_approval(row: Row, _: Store) -> Findings:
    yield Link("approvals", _indexed(row), lambda asked: asked.answer is None)


def goal(row: Row, _: Store) -> Findings:
    if row.value.id != row.id("goal"):
        yield "It has another id than its key."
    yield Link("active_goals", present=row.value.status == "active")


def active_goal(row: Row, _: Store) -> Findings:
    yield Link("goals", agrees=lambda goal: goal.status == "active")
    yield Link("workspaces", agrees=lambda name: name == row.value)


# Memory and search


def fact_note(row: Row, _: Store) -> Findings:
    yield Link("shared_facts", {"workspace": row.parts["home"]})


def search_progress(row: Row, _: Store) -> Findings:
    _documents, indexed, embedded, model = row.value
    yield from _message(indexed)
    if embedded:
        yield Link("search_vectors", {"model": model, "seq": number(embedded)})


def search_postings(row: Row, _: Store) -> Findings:
    newest = max((posting & 0xFFFFFFFF for posting in array("Q", row.value)), default=0) >> 4
    yield Link("search_progress", agrees=lambda progress: newest <= progress[1])


def search_vector(row: Row, _: Store) -> Findings:
    yield from _message(row.seq)
    yield Link("search_progress", agrees=lambda progress: progress[3] == row.parts["model"])
