"""The embedding program's subscribers, each an actor with a stored cursor."""

from functools import partial
from typing import Any, Final

import anyio

from callboard.actors.calling import call_out
from callboard.actors.change import Change
from callboard.actors.conversation import TIRELESS
from callboard.actors.stage import Stage
from callboard.domain.published import DomainEvent
from callboard.domain.subscription import DeadLetter, Subscription
from callboard.store import keys, rows
from callboard.store.batch import Batch
from callboard.store.board import DEAD_LETTERS
from callboard.supervision import Actor, Ask, Backoff, Child, Exited

BACKOFF: Final = Backoff(0.25, 30)


class Refresh(Ask[None], frozen=True):
    """The subscriptions have changed."""


def cursor_key(name: str) -> bytes:
    return keys.CURSORS + b"subscriber:" + keys.digest(name)


class Subscribers(Actor[Refresh | Exited]):
    """Keeps a child for each subscription."""

    name = "subscribers"
    supervision = TIRELESS

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def started(self) -> None:
        self._stage.reactions[self.name] = self.ref
        self.receive(Refresh())

    def receive(self, message: Refresh | Exited) -> None:
        for child in self.children:
            if child.alive:
                child.tell(Refresh())
        for name in self._stage.office.subscriptions:
            if self.child(name) is None:
                make = partial(Subscriber, self._stage, name)
                self.watch(self.spawn(Child(name, make, "transient")))


class Subscriber(Actor[Any]):
    """Calls the handler with one event at a time. A restart repeats those past its cursor."""

    def __init__(self, stage: Stage, name: str) -> None:
        self._stage = stage
        self._name = name
        self._subscription: Subscription | None = None
        self._following: anyio.CancelScope | None = None

    def started(self) -> None:
        self.receive(Refresh())

    def receive(self, message: Refresh) -> None:
        wanted = self._stage.office.subscriptions.get(self._name)
        if wanted is None:
            self.stop()
        elif wanted is not self._subscription:
            if self._following is not None:
                self._following.cancel()
            self._subscription = wanted
            self._following = self.start_task(partial(self._follow, wanted))

    async def _follow(self, subscription: Subscription) -> None:
        stage, store, key = self._stage, self._stage.store, cursor_key(self._name)
        await store.settled()
        cursor = store.get(key, rows.NUMBER) or 0
        while self._current(subscription):
            events, more = stage.office.outbox.read(cursor)
            for event in events:
                wanted = not subscription.types or type(event) in subscription.types
                error = await self._handle(subscription, event) if wanted else None
                if not self._current(subscription):
                    return
                cursor = event.seq
                if wanted or event is events[-1]:
                    change = Change(stage, event.workspace, Batch(key))
                    change.batch.put(key, cursor)
                    if error is not None and event.workspace not in stage.office.erasing:
                        _park(change, subscription, event, error)
                    change.submit()
            await (store.settled() if events else more)

    def _current(self, subscription: Subscription) -> bool:
        return self._stage.office.subscriptions.get(self._name) is subscription

    async def _handle(self, subscription: Subscription, event: DomainEvent) -> str | None:
        error = None
        for attempt in range(subscription.attempts):
            if attempt:
                await anyio.sleep(BACKOFF.delay_s(attempt - 1, self.system.source.random))
            if self._stage.closing:
                await anyio.sleep_forever()  # What fails now may fail only because of that.
            handler, timeout_s = subscription.handler, subscription.timeout_s
            _, error = await call_out(self._stage, handler, event, timeout_s)
            if error is None:
                break
        return error


def _park(change: Change, subscription: Subscription, event: DomainEvent, error: str) -> None:
    letter = DeadLetter(
        id=change.new_id(),
        subscriber=subscription.name,
        event=event,
        error=error,
        attempts=subscription.attempts,
        at=change.now,
    )
    change.put(DEAD_LETTERS, letter.id, letter)
