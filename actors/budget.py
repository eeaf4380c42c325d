"""The budget actor: it adds up each agent's month, and says when a threshold is crossed."""

from msgspec.structs import replace

from callboard.actors.reaction import Reaction
from callboard.domain.budget import Spend, charged, month_of
from callboard.domain.published import AgentRunCompleted, BudgetThresholdCrossed, DomainEvent
from callboard.store.batch import Batch
from callboard.store.catalog import Catalog


class BudgetKeeper(Reaction):
    """Hears every run close, and counts what that run itself spent. It refuses no work."""

    name = "budget"

    def wants(self, event: DomainEvent) -> bool:
        return type(event) is AgentRunCompleted and event.own_nanocents > 0

    def react(self, events: list[DomainEvent], batch: Batch) -> None:
        spends: dict[bytes, Spend] = {}
        for event in events:
            assert isinstance(event, AgentRunCompleted)
            catalog, month = Catalog(self.stage.store, event.workspace), month_of(event.at)
            key = catalog.keys.spend(event.agent, month)
            before = spends.get(key) or catalog.spend(event.agent, month)
            cap_cents, warning_share = self.stage.budget_of(event.workspace, event.agent)
            after = charged(before, event.own_nanocents, cap_cents, warning_share, event.at)
            spends[key] = replace(after, agent=event.agent)
            for incident in after.incidents[len(before.incidents) :]:
                batch.publish(
                    BudgetThresholdCrossed(
                        workspace=event.workspace,
                        agent=event.agent,
                        at=event.at,
                        cause=self.stage.cause_of(event),
                        threshold=incident.threshold,
                        month=month,
                        spent_cents=incident.spent_cents,
                        cap_cents=incident.cap_cents,
                    )
                )
        for key, spend in spends.items():
            batch.put(key, spend)
