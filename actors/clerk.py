"""What a run's ticket and follow-up tools do, and how far they may reach."""

from collections.abc import Callable
from itertools import islice
from typing import Final, TypeVar

from callboard.actors import followups, tickets
from callboard.actors.change import Change, inherited, transact
from callboard.actors.stage import Stage
from callboard.domain.conversation import draft
from callboard.domain.dispatch import RunRecord
from callboard.domain.errand import Cause
from callboard.domain.errors import Busy, InvalidInput, NotFound, Overloaded
from callboard.domain.followup import FollowUp, Schedule
from callboard.domain.modes import MODES
from callboard.domain.ticket import Ticket, TicketRecord
from callboard.harness.context import Context
from callboard.harness.tool import ToolError
from callboard.store import rows
from callboard.store.board import FOLLOW_UPS, PIPELINE_RUNS, TICKETS
from callboard.store.shelf import Shelf

T = TypeVar("T")

LISTED: Final = 100
MAX_SCHEDULED: Final = 50
SHORTEST_INTERVAL_S: Final = 60


class Clerk:
    """A run reaches its own ticket, that one's children, and what was made in its conversation.

    Each change is keyed by its call, so a call that is rerun after a crash changes nothing more.
    """

    def __init__(self, stage: Stage, shelf: Shelf, record: RunRecord) -> None:
        self._stage = stage
        self._shelf = shelf
        self._log = record.log
        self._depth = record.depth
        self._step = record.errand.step if record.errand else None
        self._made = shelf.keys.prefix + b"Wm"
        self._cause = record.errand.cause if record.errand else stage.touch(Cause(record.chain_id))

    async def create_ticket(
        self, context: Context, title: str, description: str, assignee: str | None
    ) -> Ticket:
        def create(change: Change) -> str:
            self._spend_wake(change)
            parent_id = self._ticket_id(change)
            flow = None if parent_id else change.get(PIPELINE_RUNS, self._log.pipeline_run_id or "")
            record = tickets.create(
                change,
                title,
                description,
                self._cause,
                inherited(self._shelf, dict(context.metadata)),
                parent_id=parent_id,
                step=self._step,
                created_by=self._log.agent,
                pipeline_run_id=flow and flow.run.id,
            )
            if flow is not None:
                flow.tickets.append(record.ticket.id)
                change.put(PIPELINE_RUNS, flow.run.id, flow)
            change.batch.put(self._made + bytes.fromhex(record.ticket.id), record.ticket.id)
            if assignee is not None:
                self._assign(change, record, assignee)
            return record.ticket.id

        return await self._once_on_ticket(context, create)

    async def delegate_ticket(self, context: Context, ticket_id: str, assignee: str) -> Ticket:
        def delegate(change: Change) -> str:
            record = change.get(TICKETS, ticket_id)
            if record is None or not self._reaches(change, record.ticket):
                raise NotFound("You can delegate your ticket's children, and tickets made here.")
            self._spend_wake(change)
            self._assign(change, record, assignee)
            return ticket_id

        return await self._once_on_ticket(context, delegate)

    def tickets(self) -> list[Ticket]:
        change = Change(self._stage, self._log.workspace)
        own = change.get(TICKETS, self._ticket_id(change) or "")
        ids = [] if own is None else [own.ticket.id, *own.ticket.children]
        made = islice(change.store.scan(self._made, reverse=True), LISTED)
        ids += [rows.TEXT.decode(value) for _, value in made]
        records = (change.get(TICKETS, each) for each in dict.fromkeys(ids))
        return [change.ticket(record) for record in records if record is not None]

    async def schedule(self, context: Context, text: str, when: Schedule) -> FollowUp:
        def schedule(change: Change) -> str:
            self._refuse_if_called_off(change)
            change.check_budget(self._log.pipeline_run_id)
            if when.every_s is not None and when.every_s < SHORTEST_INTERVAL_S:
                raise InvalidInput(f"every_s must be at least {SHORTEST_INTERVAL_S}.")
            if len(self.follow_ups()) >= MAX_SCHEDULED:
                raise InvalidInput(f"You have {MAX_SCHEDULED} follow-ups here. Cancel one first.")
            agent, message = self._log.agent, draft(text, metadata=context.metadata)
            return followups.schedule(
                change,
                self._shelf,
                agent,
                message,
                when,
                self._cause,
                agent,
                pipeline_run_id=self._log.pipeline_run_id,
                step=self._step,
            )

        def once(change: Change) -> FollowUp:
            made = change.once(FOLLOW_UPS, f"call:{context.call_id}", lambda: schedule(change))
            return change.need(FOLLOW_UPS, made).follow_up

        return await self._transact(once)

    async def cancel_follow_up(self, follow_up_id: str) -> FollowUp:
        def cancel(change: Change) -> FollowUp:
            record = change.get(FOLLOW_UPS, follow_up_id)
            if record is None or not self._is_mine(record.follow_up):
                raise NotFound("You have scheduled no such follow-up in this conversation.")
            return followups.cancel(change, follow_up_id)

        return await self._transact(cancel)

    def follow_ups(self) -> list[FollowUp]:
        change = Change(self._stage, self._log.workspace)
        found = change.rows(FOLLOW_UPS, status="scheduled", conversation=self._log.conversation)
        return [record.follow_up for record in found if self._is_mine(record.follow_up)]

    def _ticket_id(self, change: Change) -> str | None:
        log = self._log
        stopped = tickets.stopped_in(change, log.conversation, log.agent)
        return log.ticket_id if stopped is None else stopped.ticket.id

    def _refuse_if_called_off(self, change: Change) -> None:
        if change.is_called_off(self._log.conversation):
            raise InvalidInput("The work of this conversation has been cancelled.")

    def _spend_wake(self, change: Change) -> None:
        self._refuse_if_called_off(change)
        change.check_budget(self._log.pipeline_run_id)
        change.spend_wake(self._cause)

    def _is_mine(self, follow_up: FollowUp) -> bool:
        log = self._log
        return (follow_up.conversation, follow_up.created_by) == (log.conversation, log.agent)

    def _reaches(self, change: Change, ticket: Ticket) -> bool:
        if ticket.parent_id is not None and ticket.parent_id == self._ticket_id(change):
            return True
        return change.read(self._made + bytes.fromhex(ticket.id), rows.TEXT) is not None

    def _assign(self, change: Change, record: TicketRecord, assignee: str) -> None:
        above = list(tickets.lineage(change, record.ticket.parent_id))
        holders = [self._log.agent, *(n for t in above for n in (t.assignee, t.created_by))]
        free = [name for name in self._stage.peers(self._shelf.info()) if name not in holders]
        if assignee not in free:
            why = "would make a cycle" if assignee in holders else "is not possible here"
            known = ", ".join(free[:LISTED]) or "nobody"
            raise InvalidInput(f"To delegate to {assignee!r:.80} {why}. You can choose: {known}.")
        tickets.assign(change, record, assignee, self._cause)

    async def _once_on_ticket(self, context: Context, edit: Callable[[Change], str]) -> Ticket:
        def once(change: Change) -> Ticket:
            ticket_id = change.once(TICKETS, f"call:{context.call_id}", lambda: edit(change))
            return change.need(TICKETS, ticket_id).ticket

        return await self._transact(once)

    async def _transact(self, edit: Callable[[Change], T]) -> T:
        if self._depth or MODES[self._log.mode].read_only:
            raise ToolError("A subagent, or a run in a read-only mode, cannot change work.")
        try:
            return await transact(self._stage, self._log.workspace, edit)
        except (Busy, InvalidInput, NotFound, Overloaded) as error:
            raise ToolError(str(error)) from error
