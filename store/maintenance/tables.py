"""Every table of the store. `verify`, `export` and the table in docs/store.md all come from here.

A new table is one new entry. Then run `make released`, which also rewrites that page's table.
"""

from typing import Final

from msgspec.msgpack import Decoder

from callboard.store import rows
from callboard.store.maintenance import checks
from callboard.store.maintenance.schema import Schema, Table
from callboard.store.maintenance.work_tables import WORK_TABLES

_BYTES: Final = Decoder(bytes)
_IN: Final = "{workspace} c {conversation}"

TABLES: Final = Schema(
    # The runtime
    Table("format", "0 f", rows.NUMBER, "The format version."),
    Table(
        "active_goals",
        "0 g {workspace} {conversation} {goal}",
        rows.TEXT,
        "The workspace's name, while the goal is active.",
        checks.active_goal,
        derived=True,
    ),
    Table(
        "open_runs",
        "0 o {workspace} {conversation} {run}",
        rows.TEXT,
        "The workspace's name, until the run closes.",
        checks.open_run,
        derived=True,
    ),
    Table(
        "cursors",
        "0 u {reaction:*}",
        rows.NUMBER,
        "The last outbox entry that the reaction has consumed.",
        checks.cursor,
    ),
    Table("workspaces", "0 w {workspace}", rows.TEXT, "The workspace's name.", checks.workspace),
    Table(
        "outbox",
        "0 x {seq:6}",
        rows.DOMAIN_EVENT,
        "A domain event: ids and amounts, and no content.",
        check_series=checks.outbox,
    ),
    # A workspace
    Table(
        "agent_runs",
        "{workspace} a {agent} {run}",
        rows.TEXT,
        "The id of the run's conversation.",
        checks.agent_run,
        derived=True,
    ),
    Table(
        "shared_facts",
        "{workspace} f {agent} {fact}",
        rows.FACT,
        "A fact of the agent, or with a zero agent, of the workspace.",
    ),
    Table("agents", "{workspace} g {name}", rows.AGENT, "A stored agent.", checks.agent),
    Table(
        "conversations",
        "{workspace} l {conversation}",
        rows.CONVERSATION,
        "Its name, agent, repos, mode, rules, to-do list and takeover.",
        checks.conversation,
    ),
    Table(
        "conversation_names",
        "{workspace} n {name}",
        rows.TEXT,
        "The conversation's id.",
        checks.conversation_name,
        derived=True,
    ),
    Table(
        "pending_approvals",
        "{workspace} q {approval}",
        rows.TEXT,
        "The conversation's id, until the approval is answered.",
        checks.pending_approval,
        derived=True,
    ),
    Table(
        "run_ids",
        "{workspace} r {run}",
        rows.TEXT,
        "The id of the run's conversation.",
        checks.run_id,
        derived=True,
    ),
    Table(
        "spend",
        "{workspace} s {agent} {month:7}",
        rows.SPEND,
        "What the agent spent in the month, and its budget incidents.",
    ),
    Table("rules", "{workspace} y", rows.RULES, "The workspace's guardrail rules."),
    # A conversation
    Table(
        "delegations",
        _IN + " d {thread}",
        rows.TEXT,
        "The id of the subagent's first run.",
        checks.delegation,
        derived=True,
    ),
    Table(
        "events",
        _IN + " e {run} {seq:6}",
        rows.CHUNK,
        "The run's events from `first_seq` to `seq`, with neighbouring deltas merged.",
        check_series=checks.events,
    ),
    Table("facts", _IN + " f {fact}", rows.FACT, "A fact of the conversation."),
    Table("goals", _IN + " g {goal}", rows.GOAL, "A `/goal` or `/loop`.", checks.goal),
    Table(
        "heads",
        _IN + " h {thread}",
        rows.HEAD,
        "Where a thread stands: its newest message, its deliverables and its outside session.",
        checks.head,
    ),
    Table(
        "receipts",
        _IN + " k {key}",
        rows.RECEIPT,
        "The run that an idempotency key led to.",
        checks.receipt,
    ),
    Table(
        "messages",
        _IN + " m {seq:6}",
        rows.MESSAGE,
        "A message, with its metadata and attachments.",
        checks.message,
        checks.numbered,
    ),
    Table(
        "progress",
        _IN + " p {run}",
        rows.PROGRESS,
        "What an open run has done and spent so far.",
        checks.progress,
    ),
    Table(
        "approvals",
        _IN + " q {approval}",
        rows.APPROVAL,
        "A question to a person, until its chain of runs ends.",
        checks.approval,
    ),
    Table("runs", _IN + " r {run}", rows.RUN, "A run's log and its lineage.", checks.run),
    Table(
        "entries",
        _IN + " t {thread} {seq:6}",
        rows.ENTRY,
        "One entry of a thread, the history that a model is sent from.",
        check_series=checks.thread,
    ),
    Table(
        "fact_notes",
        _IN + " w {home} f {agent} {fact}",
        Decoder(None),
        "Nothing. The key ends in that of a shared fact which was learned here.",
        checks.fact_note,
        derived=True,
    ),
    Table(
        "search_progress",
        _IN + " x n",
        Decoder(tuple[int, int, int, bytes]),
        "How far the messages are indexed and embedded.",
        checks.search_progress,
        derived=True,
    ),
    Table(
        "search_postings",
        _IN + " x p {node:5}",
        _BYTES,
        "Hashes of words, with the messages that have them.",
        checks.search_postings,
        derived=True,
    ),
    Table(
        "search_signs",
        _IN + " x v {model:6} b {seq:6}",
        Decoder(tuple[bytes, bytes]),
        "The signs of a block of vectors.",
        checks.search_vector,
        derived=True,
    ),
    Table(
        "search_vectors",
        _IN + " x v {model:6} e {seq:6}",
        _BYTES,
        "The vector of one message.",
        checks.search_vector,
        derived=True,
    ),
    *WORK_TABLES,
)
