"""A wake that is owed, and the conversation that it is owed in."""

from typing import Any

from msgspec import Struct

from callboard.domain.conversation import Wake
from callboard.domain.errand import Cause
from callboard.domain.repo import Repo
from callboard.domain.rule import Rule


class Setting(Struct, frozen=True, omit_defaults=True):
    """What a conversation that is made for some work starts with."""

    repos: tuple[Repo, ...] = ()
    members: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    metadata: dict[str, Any] = {}


class Seat(Struct, frozen=True, omit_defaults=True):
    """An agent in a conversation. Without `conversation_id`, that is made if it is missing."""

    conversation: str
    agent: str
    conversation_id: str | None = None


class Summons(Struct, frozen=True, omit_defaults=True):
    """It starts a run with `text`, or else it `stops` the runs of these errands or chains."""

    seat: Seat
    cause: Cause
    text: str = ""
    wake: Wake = Wake()
    setting: Setting = Setting()
    stops: tuple[str, ...] = ()
    max_cost_cents: float | None = None
