"""Follow-ups: messages that wake an agent later, once or again and again."""

from datetime import UTC, datetime, timedelta
from typing import Any, Final, Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from callboard.domain.errand import Cause
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_range

MAX_WAIT_S: Final = 100 * 366 * 86_400

FollowUpStatus = Literal["scheduled", "done", "cancelled", "exhausted"]


class FollowUp(Struct, frozen=True, kw_only=True):
    """`due_at` is None once it has ended.

    It is `exhausted` if its chain has run out of wakes, or its pipeline run out of budget.
    """

    id: str
    conversation: str
    agent: str
    text: str
    status: FollowUpStatus = "scheduled"
    due_at: datetime | None
    every_s: float | None = None
    cron: str | None = None
    timezone: str = "UTC"
    fired: int = 0
    created_by: str | None = None
    created_at: datetime


class FollowUpRecord(Struct, frozen=True, omit_defaults=True):
    """Without a `cause`, each firing begins a chain of its own. `errand` is its latest wake.

    If a run of a pipeline's `step` scheduled it, that step pays for the runs that it wakes.
    """

    follow_up: FollowUp
    cause: Cause | None = None
    metadata: dict[str, Any] = {}
    errand: str | None = None
    pipeline_run_id: str | None = None
    step: str | None = None


class Schedule(Struct, frozen=True):
    """When a follow-up is wanted. `at` or `after_s` is the first time, and may stand alone."""

    at: datetime | None = None
    after_s: float | None = None
    every_s: float | None = None
    cron: str | None = None
    timezone: str = "UTC"

    def first(self, now: datetime) -> datetime:
        """Raises `InvalidInput` if it makes no sense. An `at` with no offset is in `timezone`."""
        zone = _zone(self.timezone)
        starts = (self.at is not None) + (self.after_s is not None)
        if self.cron is not None:
            if starts or self.every_s is not None:
                raise InvalidInput("A cron schedule takes no at, after_s or every_s.")
            if (due := _next_by_cron(self.cron, zone, now)) is None:
                raise InvalidInput(f"The cron schedule {self.cron!r} never comes due.")
            return due
        if self.every_s is not None:
            check_range("every_s", self.every_s, 1, MAX_WAIT_S)
        if starts > 1:
            raise InvalidInput("Give at or after_s, not both.")
        if self.at is None:
            wait_s = self.every_s if self.after_s is None else self.after_s
            if wait_s is None:
                raise InvalidInput("Say when, with at, after_s, every_s or cron.")
            check_range("after_s", wait_s, 0, MAX_WAIT_S)
            return now + timedelta(seconds=wait_s)
        if not isinstance(self.at, datetime):
            raise InvalidInput(f"at takes a datetime, not {self.at!r:.40}.")
        at = self.at if self.at.tzinfo else self.at.replace(tzinfo=zone)
        if at - now > timedelta(seconds=MAX_WAIT_S):
            raise InvalidInput(f"{at} is more than 100 years from now.")
        return max(at, now).astimezone(UTC)


def next_due(follow_up: FollowUp, now: datetime) -> datetime | None:
    """The first time after `now`, so that all those that were missed count as one."""
    assert follow_up.due_at is not None
    now = max(now, follow_up.due_at)
    if follow_up.cron is not None:
        return _next_by_cron(follow_up.cron, _zone(follow_up.timezone), now)
    if follow_up.every_s is None:
        return None
    every = timedelta(seconds=follow_up.every_s)
    return follow_up.due_at + every * ((now - follow_up.due_at) // every + 1)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError) as error:
        raise InvalidInput(f"{name!r:.60} is no time zone. Name one like Europe/Oslo.") from error


def _next_by_cron(cron: str, zone: ZoneInfo, now: datetime) -> datetime | None:
    from cronsim import CronSim, CronSimError

    if not isinstance(cron, str) or len(cron.split()) != 5 or len(cron) > 1_000:
        raise InvalidInput(
            f"A cron schedule has five fields, like '0 9 * * 1-5', not {cron!r:.60}."
        )
    try:
        times = (each.astimezone(UTC) for each in CronSim(cron, now.astimezone(zone)))
        # In the hour that the clocks repeat, the first match may be one that has passed.
        return next((each for each in times if each > now), None)
    except CronSimError as error:
        raise InvalidInput(f"The cron schedule {cron!r:.60} is wrong: {error}.") from error
