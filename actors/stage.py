"""What every actor of one runtime is given."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from callboard.actors.roster import Role, Roster
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import Limits
from callboard.harness.models import Models, ResolvedModel
from callboard.isolation.site import Site
from callboard.store.journal import Ticker
from callboard.store.store import Store
from callboard.supervision import System


@dataclass(slots=True)
class Stage:
    """These outlive every restart. Once `closing` is set, no run and no turn starts."""

    system: System
    store: Store
    ticker: Ticker
    roster: Roster
    models: Models
    site: Site
    limits: Limits
    deps: Any
    closing: bool = False

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.system.source.now(), UTC)

    def role(self, workspace: str, agent: str) -> Role:
        return self.roster.role(self.store, workspace, agent)

    def budget_of(self, workspace: str, agent: str) -> tuple[float, float]:
        """The agent's monthly cap in cents, and the share of it that gets a warning."""
        try:
            profile = self.role(workspace, agent).agent
        except (NotFound, InvalidInput):
            return 0, 1
        return profile.monthly_budget_cents, profile.budget_warning_share

    def cast(self, workspace: str, agent: str) -> tuple[Role, ResolvedModel]:
        """All that a run of this agent needs, or a `CallboardError` that says what is missing."""
        role = self.role(workspace, agent)
        return role, self.models.resolve(role.agent.model, role.agent.price)
