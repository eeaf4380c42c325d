"""The embedding program's own reactions, and the events that they kept failing on."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from callboard.actors.calling import call_out
from callboard.actors.change import Change
from callboard.actors.subscribers import Refresh, Subscribers, cursor_key
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import check_name, check_range
from callboard.domain.published import event_type
from callboard.domain.subscription import DeadLetter, Subscription
from callboard.store import keys, rows
from callboard.store.batch import Batch
from callboard.store.board import DEAD_LETTERS, Board
from callboard.work.base import WorkspacePart


class DeadLetters(WorkspacePart):
    async def dead_letters(
        self, *, subscriber: str | None = None, before: str | None = None, limit: int = 100
    ) -> list[DeadLetter]:
        """This workspace's events that a subscriber gave up on, newest first."""
        return await self._page(DEAD_LETTERS, before, limit, subscriber=subscriber)

    async def retry_dead_letter(self, letter_id: str) -> DeadLetter | None:
        """Call its subscriber again. Return None if that worked, or else the letter."""
        letter = Board(self._catalog).need(DEAD_LETTERS, letter_id)
        if (found := self._stage.office.subscriptions.get(letter.subscriber)) is None:
            raise NotFound(f"Nothing is subscribed as {letter.subscriber!r}. Subscribe first.")
        _, error = await call_out(self._stage, found.handler, letter.event, found.timeout_s)

        def record(change: Change) -> DeadLetter | None:
            if error is None or change.get(DEAD_LETTERS, letter_id) is None:
                change.delete(DEAD_LETTERS, letter_id)
                return None
            again = replace(letter, error=error, attempts=letter.attempts + 1, at=change.now)
            change.put(DEAD_LETTERS, letter_id, again)
            return again

        return await self._transact(record)

    async def discard_dead_letter(self, letter_id: str) -> None:
        await self._transact(
            lambda change: change.delete(DEAD_LETTERS, change.need(DEAD_LETTERS, letter_id).id)
        )


class Subscriptions(WorkspacePart):
    """Of the runtime alone, since a subscriber hears every workspace."""

    async def subscribe(
        self,
        name: str,
        handler: Callable[[Any], object],
        *,
        events: Sequence[type | str] = (),
        from_start: bool = False,
        attempts: int = 5,
        timeout_s: float = 600,
    ) -> None:
        """Call `handler` with each domain event of these types, in order, at least once.

        The event's `seq` is its idempotency key. A `name` goes on from where it last was, so
        subscribe at each open. A new one starts now, or `from_start`.
        """
        check_name("subscriber's name", name)
        check_range("attempts", attempts, 1, 100)
        check_range("timeout_s", timeout_s, 0, 1e7)
        if not callable(handler):
            raise InvalidInput(f"The handler must be a function, not {handler!r:.40}.")
        types = tuple(map(event_type, [events] if isinstance(events, str | type) else events))
        store, office = self._stage.store, self._stage.office
        if name in office.subscriptions:
            raise InvalidInput(f"Something is already subscribed as {name!r}.")
        batch, key = Batch(), cursor_key(name)
        if office.ahead.get(batch, key, rows.NUMBER) is None:
            batch.put(key, 0 if from_start else store.last_number(keys.OUTBOX))
        office.subscriptions[name] = Subscription(name, handler, types, attempts, timeout_s)
        await self._refresh(batch)

    async def unsubscribe(self, name: str) -> None:
        """Stop calling it, and forget where it was. Its dead letters stay."""
        check_name("subscriber's name", name)
        self._stage.office.subscriptions.pop(name, None)
        batch = Batch(cursor_key(name))
        batch.delete(cursor_key(name))
        await self._refresh(batch)

    async def _refresh(self, batch: Batch) -> None:
        await self._stage.office.ahead.submit(batch)
        await self._link.ask(Refresh(), self._stage.reactions[Subscribers.name])
