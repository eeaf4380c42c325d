"""The trigger actor: it starts pipelines from domain events."""

import logging

import msgspec

from callboard.actors.change import Change, WorkReaction
from callboard.actors.pipelines import Flow
from callboard.domain.errors import Overloaded
from callboard.domain.pipeline import Plan
from callboard.domain.published import DomainEvent


class Triggers(WorkReaction):
    """No pipeline is started by an event that a run of that pipeline led to, however indirectly."""

    name = "triggers"

    def wants(self, event: DomainEvent) -> bool:
        return event.workspace in self.stage.office.plans and bool(self._matching(event))

    def hear(self, change: Change, event: DomainEvent) -> None:
        if event.workspace in self.stage.office.erasing:
            return
        cause = self.stage.cause_of(event)
        given = {"type": type(event).__name__} | {
            name: value
            for name, value in msgspec.to_builtins(event).items()
            if name not in ("cause", "errand")
        }
        for plan in self._matching(event):
            try:
                if event.cause is not None:
                    change.spend_wake(cause)
            except Overloaded as error:
                log = logging.getLogger("callboard.work")
                log.warning("Event %d did not start %r. %s", event.seq, plan.pipeline.name, error)
            else:
                Flow.start(change, change.new_id(), plan, given, cause, event.seq)

    def _matching(self, event: DomainEvent) -> list[Plan]:
        behind = event.cause.pipelines if event.cause else ()
        return [
            plan
            for name, plan in self.stage.office.plans[event.workspace].items()
            if name not in behind and any(each.matches(event) for each in plan.pipeline.triggers)
        ]
