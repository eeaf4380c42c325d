"""A workspace's tickets."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from callboard.actors import tickets
from callboard.actors.change import WORK, Change
from callboard.actors.office import LOG
from callboard.actors.usher import warn_if_held
from callboard.domain.conversation import draft
from callboard.domain.repo import Repo
from callboard.domain.summons import Seat, Setting
from callboard.domain.ticket import Ticket, TicketStatus
from callboard.isolation.site import check_repos
from callboard.store.board import TICKETS, Board
from callboard.work.base import WorkspacePart, check_status


class Tickets(WorkspacePart):
    async def create_ticket(
        self,
        title: str,
        description: str = "",
        *,
        assignee: str | None = None,
        parent_id: str | None = None,
        repos: Sequence[Repo | str | os.PathLike[str]] = (),
        metadata: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> Ticket:
        """Store a ticket, and wake its `assignee`. The same `key` gives the same ticket again.

        Its conversation gets the `repos`, and its tools the `metadata`. A child inherits both.
        """
        wanted = await self._stage.site.blocking(partial(check_repos, repos)) if repos else ()
        setting = Setting(wanted, metadata=draft("-", metadata=metadata).metadata)

        def create(change: Change) -> str:
            cause = change.begin()
            record = tickets.create(change, title, description, cause, setting, parent_id=parent_id)
            if assignee is not None:
                tickets.assign(change, record, assignee, cause)
            return record.ticket.id

        return await self._transact(
            lambda change: _shown(change, change.once(TICKETS, key, partial(create, change)))
        )

    async def ticket(self, ticket_id: str) -> Ticket:
        return _shown(await self._board(), ticket_id)

    async def tickets(
        self,
        *,
        status: TicketStatus | None = None,
        assignee: str | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> list[Ticket]:
        """Newest first. For the next page, give the last one's `id` as `before`."""
        check_status(status, TicketStatus)
        page = await self._page(TICKETS, before, limit, status=status, assignee=assignee)
        return list(map(Board(self._catalog).ticket, page))

    async def assign_ticket(self, ticket_id: str, assignee: str) -> Ticket:
        """Wake this agent, and stop any other that has the ticket. A finished one is reopened."""

        def assign(change: Change) -> Ticket:
            record = change.need(TICKETS, ticket_id)
            return change.ticket(tickets.assign(change, record, assignee, change.begin()))

        return await self._transact(assign)

    async def cancel_ticket(self, ticket_id: str) -> Ticket:
        """Cancel it and the unfinished tickets below it, and end their runs and follow-ups."""

        def cancel(change: Change) -> Ticket:
            tickets.cancel(
                change, ticket_id, self._stage.touch(change.need(TICKETS, ticket_id).cause)
            )
            return _shown(change, ticket_id)

        return await self._transact(cancel)

    async def wait_for_ticket(self, ticket_id: str) -> Ticket:
        """Wait until it is finished, or open: nobody has it, or a person stopped its run.

        A warning is logged if it is open, or if a run that it waits for cannot start.
        """
        board, stage = await self._board(), self._stage
        for each in tickets.family(Change(stage, self.name), board.need(TICKETS, ticket_id)):
            if each.status == "inProgress":
                warn_if_held(stage, self.name, Seat(each.conversation, each.assignee or ""))
        while not (ticket := _shown(board, ticket_id)).finished:
            if ticket.status != "open":
                await board.store.bells.wait((WORK, ticket_id))
            elif (shelf := self._catalog.named(ticket.conversation)) and shelf.busy():
                await board.store.bells.wait(
                    shelf.keys.open_runs
                )  # It may have been told to go on.
                await self._board()
            elif (await self._board()).need(TICKETS, ticket_id).ticket.status == "open":
                LOG.warning("The ticket %s is open: nobody is at work on it.", ticket_id)
                break
        return ticket

    async def delete_ticket(self, ticket_id: str, *, force: bool = False) -> None:
        """Cancel and erase it, the tickets below it, and their conversations.

        Unpushed work in those needs `force`.
        """
        await self.cancel_ticket(ticket_id)
        change = Change(self._stage, self.name)
        family = list(tickets.family(change, change.need(TICKETS, ticket_id)))
        await self._delete_conversations([each.conversation for each in family], force)

        def remove(change: Change) -> None:
            record = change.need(TICKETS, ticket_id)
            tickets.cancel(change, ticket_id, record.cause)  # It may have been reopened meanwhile.
            tickets.remove(change, change.need(TICKETS, ticket_id))

        await self._transact(remove)


def _shown(board: Board, ticket_id: str) -> Ticket:
    return board.ticket(board.need(TICKETS, ticket_id))
