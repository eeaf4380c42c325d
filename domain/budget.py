"""Monthly budgets. They react to spend, and never refuse work."""

import re
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.cost import to_cents, to_nanocents
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import MAX_CENTS, check_name, check_range
from callboard.domain.published import Threshold


class BudgetPolicy(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A monthly cap for each agent that names it, in place of that agent's own."""

    name: str
    monthly_cents: float
    warning_share: float = 0.8
    workspace: str = DEFAULT_WORKSPACE

    def __post_init__(self) -> None:
        check_name("budget policy's name", self.name)
        check_name("workspace's name", self.workspace)
        check_range("monthly_cents", self.monthly_cents, 0, MAX_CENTS)
        check_range("warning_share", self.warning_share, 0, 1)


class Incident(Struct, frozen=True):
    threshold: Threshold
    at: datetime
    spent_cents: float
    cap_cents: float


class Spend(Struct, frozen=True):
    """What one agent spent in one month, and what its cap was when it last did."""

    nanocents: int = 0
    incidents: tuple[Incident, ...] = ()
    agent: str = ""
    cap_cents: float = 0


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


def check_month(month: str) -> str:
    if not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
        raise InvalidInput(f"A month is written like 2031-04, not {month!r:.40}.")
    return month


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
    return Spend(total, (*spend.incidents, *fresh), spend.agent, cap_cents)


def standing(agent: str, month: str, spend: Spend, cap_cents: float) -> Budget:
    exhausted = 0 < to_nanocents(cap_cents) <= spend.nanocents
    status: Literal["active", "paused"] = "paused" if exhausted else "active"
    return Budget(agent, month, to_cents(spend.nanocents), cap_cents, status, spend.incidents)
