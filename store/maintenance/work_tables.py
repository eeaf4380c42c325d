"""The tables of tickets, pipelines, follow-ups and the rest of the work that wakes agents."""

from collections.abc import Callable, Iterator
from typing import Any, Final

from msgspec.msgpack import Decoder

from callboard.store import board, rows
from callboard.store.keys import digest, number
from callboard.store.maintenance.schema import Link, Row, Table
from callboard.store.store import Store

_IN: Final = "{workspace} c {conversation} W"
_OF: Final = "{workspace} W"
_PLACE: Final = "{name} {agent} {rank:1} {summons}"
_NOTHING: Final = Decoder(None)


def _indexed(table: board.Table[Any], row: Row) -> Iterator[Link]:
    for index in table.indexes(row.value):
        yield Link("work_indexes", {"filter": index[2:]})


def _due(name: str, at: float, step: str = "") -> Link:
    return Link(name, {"ms": number(int(at * 1000)), "step": digest(step)})


def _pipeline_run(row: Row, _: Store) -> Iterator[Link]:
    yield Link("pipeline_plans")
    yield from _indexed(board.PIPELINE_RUNS, row)
    for step, at in row.value.due.items():
        yield _due("steps_due", at, step)


def _ticket(row: Row, _: Store) -> Iterator[Link]:
    yield from _indexed(board.TICKETS, row)
    ticket = row.value.ticket
    for child in ticket.children:
        yield Link(
            "tickets", {"id": bytes.fromhex(child)}, lambda r: r.ticket.parent_id == ticket.id
        )
    if ticket.parent_id is not None:
        parent = {"id": bytes.fromhex(ticket.parent_id)}
        yield Link("tickets", parent, lambda above: ticket.id in above.ticket.children)


def _needs(table: str) -> Callable[[Row, Store], list[Link]]:
    return lambda _row, _store: [Link(table)]


def _owned(name: str, table: board.Table[Any], about: str) -> tuple[Table, Table]:
    letter, homes = table.part[1:].decode(), f"{name}_homes"

    def check(row: Row, _: Store) -> Iterator[Link]:
        yield Link(homes, agrees=lambda home: home == row.id("conversation"))
        yield from _indexed(table, row)
        if table is board.FOLLOW_UPS and (due_at := row.value.follow_up.due_at) is not None:
            yield _due("follow_ups_due", due_at.timestamp())

    return (
        Table(name, f"{_IN} {letter} {{id}}", table.decoder, about, check),
        Table(homes, f"{_OF} {letter} {{id}}", rows.TEXT, "Its conversation's id.", derived=True),
    )


WORK_TABLES: Final = (
    Table("tickets", _OF + " t {id}", board.TICKETS.decoder, "A ticket.", _ticket),
    Table(
        "pipeline_runs",
        _OF + " p {id}",
        board.PIPELINE_RUNS.decoder,
        "Where a pipeline run and its steps stand.",
        _pipeline_run,
    ),
    Table(
        "pipeline_plans",
        _OF + " v {id}",
        board.PLAN,
        "The steps that the run was started with.",
        _needs("pipeline_runs"),
    ),
    Table("pipeline_inputs", _OF + " v {id} i", board.ANY, "The run's input."),
    Table("step_outputs", _OF + " v {id} o {step}", board.ANY, "A step's output."),
    Table("pipeline_origins", _OF + " v {id} x", rows.TEXT, "The id of the run's orchestration."),
    *_owned("follow_ups", board.FOLLOW_UPS, "A follow-up."),
    *_owned("orchestrations", board.ORCHESTRATIONS, "A proposal, and what became of it."),
    *_owned("checks", board.CHECKS, "A checker's review of a run."),
    Table("dead_letters", _OF + " d {id}", board.DEAD_LETTERS.decoder, "A subscriber's failure."),
    Table("budget_policies", _OF + " b {name}", board.POLICY, "A stored budget policy."),
    Table("chains", _OF + " c {root}", rows.NUMBER, "How many wakes a chain of work has used."),
    Table("work_receipts", _OF + " k {key}", rows.TEXT, "The id that an idempotency key led to."),
    Table(
        "work_indexes",
        _OF + " i {filter} {id}",
        _NOTHING,
        "Nothing. The row of that id passes the filter.",
        derived=True,
    ),
    Table(
        "summonses",
        f"{_OF} s {_PLACE}",
        board.SUMMONS,
        "A wake or a stop that has not yet reached its conversation.",
        _needs("owed"),
    ),
    Table(
        "owed",
        f"0 W s {{workspace}} {_PLACE}",
        rows.TEXT,
        "The workspace's name, while the summons waits.",
        _needs("summonses"),
        derived=True,
    ),
    *(
        Table(
            name,
            f"0 W {letter} {{ms:6}} {{id}} {{step}}",
            board.DUE,
            f"The workspace and id of {what} that is due then.",
            derived=True,
        )
        for name, letter, what in (
            ("follow_ups_due", "f", "a follow-up"),
            ("steps_due", "p", "a step"),
        )
    ),
    Table(
        "tickets_made", _IN + " m {id}", rows.TEXT, "The id of a ticket that an agent made here."
    ),
    Table(
        "work_notes",
        _IN + " n {key:*}",
        _NOTHING,
        "Nothing. The key ends in that of an index entry which goes with the conversation.",
        derived=True,
    ),
)
