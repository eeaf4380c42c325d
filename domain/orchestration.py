"""A proposal for a team, from the run that made it to the end of its work."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from callboard.domain.deliverables import ProposedTicket, TeamRole

OrchestrationStatus = Literal["proposed", "rejected", "running", "completed", "failed", "cancelled"]


class Proposal(Struct, frozen=True):
    goal: str
    roles: list[TeamRole]
    tickets: list[ProposedTicket]
    budget_cents: float


class Orchestration(Struct, frozen=True, kw_only=True):
    """Its `id` is that of the run that proposed it. `tickets` maps proposed ids to real ones."""

    id: str
    conversation: str
    agent: str
    proposal: Proposal
    status: OrchestrationStatus = "proposed"
    delivered: bool = False
    decided_by: str | None = None
    tickets: dict[str, str] = {}
    pipeline_run_id: str | None = None
    proposed_at: datetime
    ended_at: datetime | None = None
