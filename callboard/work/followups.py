"""A workspace's follow-ups."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from callboard.actors import followups
from callboard.actors.change import Change
from callboard.actors.office import CAUSE
from callboard.domain.conversation import draft
from callboard.domain.errors import NotFound
from callboard.domain.followup import FollowUp, FollowUpStatus, Schedule
from callboard.domain.limits import check_name
from callboard.store.board import FOLLOW_UPS
from callboard.work.base import WorkspacePart, check_status


class FollowUps(WorkspacePart):
    async def schedule_follow_up(
        self,
        conversation: str,
        text: str,
        *,
        agent: str | None = None,
        at: datetime | None = None,
        after_s: float | None = None,
        every_s: float | None = None,
        cron: str | None = None,
        timezone: str = "UTC",
        metadata: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> FollowUp:
        """Wake the conversation's agent, or another, with this message when the time comes.

        It fires `at` a time or `after_s` from now, and from then on `every_s`; or else by `cron`.
        The same `key` gives the same follow-up again.
        """
        check_name("conversation's name", conversation)
        if (shelf := self._catalog.named(conversation)) is None:
            raise NotFound(f"There is no conversation {conversation!r}. Create it first.")
        woken = agent or shelf.info().agent
        self._stage.role(self.name, woken)
        message, when = (
            draft(text, metadata=metadata),
            Schedule(at, after_s, every_s, cron, timezone),
        )

        def schedule(change: Change) -> FollowUp:
            made = change.once(
                FOLLOW_UPS,
                key,
                lambda: followups.schedule(change, shelf, woken, message, when, CAUSE.get()),
            )
            return change.need(FOLLOW_UPS, made).follow_up

        return await self._transact(schedule)

    async def follow_up(self, follow_up_id: str) -> FollowUp:
        return (await self._board()).need(FOLLOW_UPS, follow_up_id).follow_up

    async def follow_ups(
        self,
        *,
        conversation: str | None = None,
        status: FollowUpStatus | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> list[FollowUp]:
        """Newest first. For the next page, give the last one's `id` as `before`."""
        check_status(status, FollowUpStatus)
        page = await self._page(FOLLOW_UPS, before, limit, conversation=conversation, status=status)
        return [record.follow_up for record in page]

    async def cancel_follow_up(self, follow_up_id: str) -> FollowUp:
        return await self._transact(lambda change: followups.cancel(change, follow_up_id))
