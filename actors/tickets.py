"""Tickets: making, assigning and ending them, and the reaction that follows their runs."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from callboard.actors.calling_off import call_off
from callboard.actors.change import Change, WorkReaction
from callboard.domain import ticket as rules
from callboard.domain.conversation import Wake
from callboard.domain.errand import Cause, Errand
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import MAX_MESSAGE_CHARS, check_name
from callboard.domain.published import AgentRunCompleted, DomainEvent, TicketFinished
from callboard.domain.runlog import WakeReason
from callboard.domain.summons import Seat, Setting
from callboard.domain.text import scrub
from callboard.domain.ticket import MAX_CHILDREN, MAX_DEPTH, Ticket, TicketRecord
from callboard.store.board import TICKETS
from callboard.store.catalog import Catalog


class TicketKeeper(WorkReaction):
    """Hears the final runs of tickets. A child's end and its parent's wake are stored together."""

    name = "tickets"

    def wants(self, event: DomainEvent) -> bool:
        if type(event) is not AgentRunCompleted or not event.concludes:
            return False
        return bool(event.ticket_id) or (
            event.errand is None and self._conversation(event).startswith("ticket:")
        )

    def hear(self, change: Change, event: AgentRunCompleted) -> None:
        if event.ticket_id:
            record = change.get(TICKETS, event.ticket_id)
        else:
            record = stopped_in(change, self._conversation(event), event.agent)
        if record is None or not _counts(record, event):
            return
        awaited = tuple(each for each in record.awaited if not _is_errand(event, each))
        status = rules.status_after(
            event, more_runs=bool(awaited), open_children=_has_open_children(change, record)
        )
        if status == "open":
            change.dismiss(_seat(record), awaited, record.cause)
            awaited = ()
        record = replace(record, awaited=awaited)
        _move(change, record, status=status, delivered=event.delivered, run_id=event.run_id)

    def _conversation(self, event: AgentRunCompleted) -> str:
        try:
            return (
                Catalog(self.stage.store, event.workspace).shelf(event.conversation_id).info().name
            )
        except NotFound:
            return ""


def stopped_in(change: Change, conversation: str, agent: str) -> TicketRecord | None:
    """The ticket that a message to this agent takes up again, since a person stopped its run."""
    if (record := change.ticket_in(conversation)) is None:
        return None
    ticket = record.ticket
    return (
        record if ticket.status == "open" and ticket.run_id and ticket.assignee == agent else None
    )


def create(
    change: Change,
    title: str,
    description: str,
    cause: Cause,
    setting: Setting,
    *,
    parent_id: str | None = None,
    step: str | None = None,
    **fields: Any,
) -> TicketRecord:
    """An open ticket. A child is of its parent's pipeline run, and has its parent's setting."""
    check_name("ticket's title", title)
    if not isinstance(description, str) or len(description) > MAX_MESSAGE_CHARS:
        raise InvalidInput(f"A description is text of at most {MAX_MESSAGE_CHARS:,} characters.")
    ticket_id = change.new_id()
    if parent_id is not None:
        parent = change.need(TICKETS, parent_id)
        if parent.ticket.finished:
            raise InvalidInput(f"The parent is {parent.ticket.status}, and takes no more children.")
        if len(parent.ticket.children) >= MAX_CHILDREN:
            raise InvalidInput(f"A ticket can have at most {MAX_CHILDREN} children.")
        if len(list(lineage(change, parent_id))) >= MAX_DEPTH:
            raise InvalidInput(f"Tickets can be nested at most {MAX_DEPTH} deep.")
        _put(change, parent, children=(*parent.ticket.children, ticket_id))
        fields["pipeline_run_id"] = fields.get("pipeline_run_id") or parent.ticket.pipeline_run_id
        step = step or parent.step
        above = parent.setting
        setting = Setting(
            setting.repos or above.repos,
            setting.members or above.members,
            setting.rules or above.rules,
            setting.metadata or above.metadata,
        )
    ticket = Ticket(
        id=ticket_id,
        title=title,
        description=scrub(description),
        parent_id=parent_id,
        conversation=f"ticket:{ticket_id}",
        created_at=change.now,
        updated_at=change.now,
        **fields,
    )
    return _put(change, TicketRecord(ticket, cause, setting, step=step))


def assign(change: Change, record: TicketRecord, agent: str, cause: Cause) -> TicketRecord:
    """Wake the agent, and stop whoever has the ticket. One that is finished is opened again."""
    check_name("agent's name", agent)
    change.stage.role(change.workspace, agent)
    if record.ticket.assignee == agent and record.ticket.status == "inProgress":
        return record
    change.dismiss(_seat(record), record.awaited, cause)
    record = replace(record, ticket=replace(record.ticket, assignee=agent), cause=cause, awaited=())
    return _wake(change, record, "assignment", "")


def release(change: Change, record: TicketRecord, news: str) -> None:
    """Start a ticket that waited for its turn. One with open children goes on to wait for those."""
    if record.ticket.status != "open":
        return
    if news:
        record = _put(change, record, description=f"{record.ticket.description}\n\n{news}".strip())
    if _has_open_children(change, record):
        _put(change, record, status="waiting")
    else:
        done = (change.ticket(child) for child in _children(change, record))
        reports = [rules.report(child) for child in done][: rules.LISTED_CHILDREN]
        _wake(change, record, "assignment", "\n\n".join(reports))


def cancel(change: Change, ticket_id: str, cause: Cause, *, quietly: bool = False) -> None:
    """Cancel it and all below it, and end their work. Its parent is woken, unless `quietly`."""
    record = change.get(TICKETS, ticket_id)
    if record is None:
        return
    for child_id in record.ticket.children:
        cancel(change, child_id, cause, quietly=True)
    call_off(change, record.ticket.conversation, cause)
    if not record.ticket.finished:
        change.dismiss(_seat(record), record.awaited, cause)
        _move(change, replace(record, awaited=()), quietly=quietly, status="cancelled")


def remove(change: Change, record: TicketRecord) -> None:
    """Delete a ticket, and all below it."""
    for child in _children(change, record):
        remove(change, child)
    ticket = record.ticket
    if (parent := change.get(TICKETS, ticket.parent_id or "")) is not None:
        _put(change, parent, children=tuple(i for i in parent.ticket.children if i != ticket.id))
    change.delete(TICKETS, ticket.id)


def family(change: Change, record: TicketRecord) -> Iterator[Ticket]:
    """The ticket, and all below it."""
    yield record.ticket
    for child in _children(change, record):
        yield from family(change, child)


def lineage(change: Change, ticket_id: str | None) -> Iterator[Ticket]:
    """The ticket, and all above it."""
    while (record := change.get(TICKETS, ticket_id or "")) is not None:
        yield record.ticket
        ticket_id = record.ticket.parent_id


def _counts(record: TicketRecord, event: AgentRunCompleted) -> bool:
    """Whether the ticket waited for this run, or a person retried a run of its agent's."""
    if event.errand is not None:
        return event.errand.id in record.awaited
    return event.agent == record.ticket.assignee and record.ticket.status != "cancelled"


def _is_errand(event: AgentRunCompleted, errand_id: str) -> bool:
    return event.errand is not None and event.errand.id == errand_id


def _seat(record: TicketRecord) -> Seat:
    return Seat(record.ticket.conversation, record.ticket.assignee or "")


def _children(change: Change, record: TicketRecord) -> Iterator[TicketRecord]:
    return filter(None, (change.get(TICKETS, each) for each in record.ticket.children))


def _has_open_children(change: Change, record: TicketRecord) -> bool:
    return any(not child.ticket.finished for child in _children(change, record))


def _put(change: Change, record: TicketRecord, **fields: Any) -> TicketRecord:
    record = replace(record, ticket=replace(record.ticket, updated_at=change.now, **fields))
    change.put(TICKETS, record.ticket.id, record)
    return record


def _wake(change: Change, record: TicketRecord, reason: WakeReason, news: str) -> TicketRecord:
    ticket = record.ticket
    errand = Errand(change.new_id(), record.cause, step=record.step)
    wake = Wake(reason, ticket_id=ticket.id, pipeline_run_id=ticket.pipeline_run_id, errand=errand)
    if reason == "childCompleted" and (record.awaited or ticket.run_id):
        ticket = replace(ticket, description="")  # Its agent has read that.
    text = rules.briefing(ticket, [child.ticket for child in _children(change, record)], news)
    change.summon(_seat(record), text, wake, record.setting)
    record = replace(record, awaited=(*record.awaited, errand.id))
    return _put(change, record, status="inProgress", delivered=False)


def _move(change: Change, record: TicketRecord, *, quietly: bool = False, **fields: Any) -> None:
    record = _put(change, record, **fields)
    ticket = record.ticket
    if not ticket.finished:
        return
    change.publish(
        TicketFinished,
        agent=ticket.assignee or "",
        cause=record.cause,
        ticket_id=ticket.id,
        status=ticket.status,
        delivered=ticket.delivered,
        parent_id=ticket.parent_id,
        pipeline_run_id=ticket.pipeline_run_id,
    )
    parent = None if quietly else change.get(TICKETS, ticket.parent_id or "")
    if parent is not None and parent.ticket.status in ("inProgress", "waiting"):
        news = f"A child has finished: {rules.report(change.ticket(record))}"
        _wake(change, parent, "childCompleted", news)
