"""Monthly budgets. They react to spend, and never refuse work."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from callboard.domain.cost import to_cents, to_nanocents
from callboard.domain.published import Threshold


class Incident(Struct, frozen=True):
    threshold: Threshold
    at: datetime
    spent_cents: float
    cap_cents: float


class Spend(Struct, frozen=True):
    """What one agent spent in one month."""

    nanocents: int = 0
    incidents: tuple[Incident, ...] = ()


class Budget(Struct, frozen=True):
    """Where an agent stands in a month. A `cap_cents` of zero is unlimited."""

    agent: str
    month: str
    spent_cents: float
    cap_cents: float
    status: Literal["active", "paused"]
    incidents: tuple[Incident, ...]


def month_of(at: datetime) -> str:
    at = at.astimezone(UTC)
    return f"{at.year:04}-{at.month:02}"


def charged(
    spend: Spend, nanocents: int, cap_cents: float, warning_share: float, at: datetime
) -> Spend:
    """Add a cost, and an incident for each threshold that is crossed for the first time."""
    total = spend.nanocents + nanocents
    crossed = {incident.threshold for incident in spend.incidents}
    lines: dict[Threshold, float] = {"warning": cap_cents * warning_share, "hard": cap_cents}
    fresh = [
        Incident(threshold, at, to_cents(total), cap_cents)
        for threshold, cents in lines.items()
        if cap_cents and total >= to_nanocents(cents) and threshold not in crossed
    ]
    return Spend(total, (*spend.incidents, *fresh))


def standing(agent: str, month: str, spend: Spend, cap_cents: float) -> Budget:
    exhausted = 0 < to_nanocents(cap_cents) <= spend.nanocents
    status: Literal["active", "paused"] = "paused" if exhausted else "active"
    return Budget(agent, month, to_cents(spend.nanocents), cap_cents, status, spend.incidents)
