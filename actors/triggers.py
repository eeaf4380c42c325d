"""The trigger actor: it starts pipelines from domain events."""

from itertools import islice, takewhile

import msgspec

from callboard.actors.change import Change, WorkReaction
from callboard.actors.office import LOG
from callboard.actors.pipelines import Flow
from callboard.actors.stage import Stage
from callboard.domain.errors import Overloaded
from callboard.domain.pipeline import Plan
from callboard.domain.published import DomainEvent
from callboard.store import keys, rows
from callboard.store.batch import Batch
from callboard.store.catalog import outbox
from callboard.store.outbox import EVENTS_PER_PAGE
from callboard.supervision import Promise


def cursors_of(workspace: str) -> bytes:
    return keys.CURSORS + keys.digest(f"triggers:{workspace}")


class Triggers(WorkReaction):
    """No pipeline is started by an event that a run of that pipeline led to, however indirectly.

    Each pipeline with triggers has a cursor, which stays behind while it is not declared.
    """

    name = "triggers"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._declared = {
            cursors_of(workspace) + keys.digest(name): (workspace, plan)
            for workspace, plans in stage.office.plans.items()
            for name, plan in plans.items()
        }

    async def started(self) -> None:
        await super().started()
        store, batch = self.stage.store, Batch()
        for key, (workspace, plan) in self._declared.items():
            cursor = store.get(key, rows.NUMBER)
            if not plan.pipeline.triggers:
                if cursor is not None:
                    batch.delete(key)
            elif cursor is None:
                batch.put(key, self._cursor)
            else:
                await self._catch_up(key, cursor, workspace, plan)
        if batch.changes:
            await store.submit(batch)

    def submit(self, batch: Batch) -> Promise[None]:
        for key, (_, plan) in self._declared.items():
            if plan.pipeline.triggers:
                batch.put(key, self._cursor)
        return super().submit(batch)

    async def _catch_up(self, key: bytes, cursor: int, workspace: str, plan: Plan) -> None:
        while cursor < self._cursor:
            missed = takewhile(lambda e: e.seq <= self._cursor, outbox(self.stage.store, cursor))
            events = list(islice(missed, EVENTS_PER_PAGE))
            change = Change(self.stage, workspace)
            for event in events:
                if event.workspace == workspace and plan in self._matching(event):
                    self._start(change, event, [plan])
            cursor = events[-1].seq if events else self._cursor
            change.batch.put(key, cursor)
            await change.submit()

    def wants(self, event: DomainEvent) -> bool:
        return event.workspace in self.stage.office.plans and bool(self._matching(event))

    def hear(self, change: Change, event: DomainEvent) -> None:
        if event.workspace not in self.stage.office.erasing:
            self._start(change, event, self._matching(event))

    def _start(self, change: Change, event: DomainEvent, plans: list[Plan]) -> None:
        cause = self.stage.cause_of(event)
        given = {"type": type(event).__name__} | {
            name: value
            for name, value in msgspec.to_builtins(event).items()
            if name not in ("cause", "errand")
        }
        for plan in plans:
            try:
                if event.cause is not None:
                    change.spend_wake(cause)
            except Overloaded as error:
                LOG.warning("Event %d did not start %r. %s", event.seq, plan.pipeline.name, error)
            else:
                Flow.start(change, change.new_id(), plan, given, cause, event.seq)

    def _matching(self, event: DomainEvent) -> list[Plan]:
        behind = event.cause.pipelines if event.cause else ()
        return [
            plan
            for name, plan in self.stage.office.plans[event.workspace].items()
            if name not in behind and any(each.matches(event) for each in plan.pipeline.triggers)
        ]
