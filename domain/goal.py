"""Goals: autonomous work in segments, under a budget."""

import re
import shlex
from datetime import datetime, timedelta
from typing import Any, ClassVar, Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from callboard.domain.conversation import Draft, Finishing, Wake
from callboard.domain.cost import to_cents, to_nanocents
from callboard.domain.dispatch import RunRecord
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import MAX_CENTS, check_range
from callboard.domain.text import counted

SEGMENT_CENTS: Final = 500
GOAL_CENTS: Final = 5_000
WRAP_UP_SHARE: Final = 0.8
MAX_FAILURES: Final = 3
FIRST_BACKOFF_S: Final = 30
MAX_BACKOFF_S: Final = 15 * 60

WRAP_UP: Final = (
    "[This segment has used 80% of its budget. Bring your work to a safe stop, and end with a "
    "reply that says what is done and what comes next.]"
)

Control = Literal["pause", "resume", "cancel"]
GoalStatus = Literal["active", "paused", "completed", "exhausted", "failed", "cancelled"]

_OPTION: Final = re.compile(
    r"""(?<!\S)--(budget|max|days|verify)(?:=|\s+|\Z)("(?:[^"\\]|\\.)*"|'[^']*'|\S*)"""
)
_AMOUNT: Final = re.compile(r"(\$)?([0-9]+(?:\.[0-9]+)?)(?(1)|(?:c|¢)?)")


class Terms(Struct, frozen=True, kw_only=True):
    """What `/goal` or `/loop` was asked for."""

    kind: Literal["goal", "loop"]
    text: str
    budget_cents: float = GOAL_CENTS
    max_segments: int | None = None
    days: float | None = None
    verify: str | None = None


class Goal(Struct, frozen=True, kw_only=True):
    """`segments` counts those that have ended. `due_at` is when the next one may start.

    Every segment has the `author`, `metadata` and `owner` of the message that set the goal.
    """

    OPEN: ClassVar[tuple[GoalStatus, ...]] = ("active", "paused")

    id: str
    agent: str
    terms: Terms
    started_at: datetime
    due_at: datetime
    author: str | None = None
    metadata: dict[str, Any] = {}
    owner: bool = False
    status: GoalStatus = "active"
    reason: str = ""
    segments: int = 0
    spent_nanocents: int = 0
    failures: int = 0
    setbacks: int = 0

    @property
    def spent_cents(self) -> float:
        return to_cents(self.spent_nanocents)

    def segment(self, draft: Draft | None = None) -> Draft:
        """The message that starts the next segment. The first is the person's own `draft`."""
        terms, n = self.terms, self.segments + 1
        what = "this goal" if terms.kind == "goal" else "this standing task"
        directive = f"[Segment {n} of your work on {what}.]\n{terms.text}"
        if draft is None:
            key = f"goal:{self.id}:{n}"
            draft = Draft(directive, self.author, key, self.metadata, owner=self.owner)
        return replace(
            draft,
            prompt=None if draft.text is directive else directive,
            max_cost_cents=min(SEGMENT_CENTS, terms.budget_cents - self.spent_cents),
            wake=Wake("userMessage" if n == 1 else "followUp", self.id),
            alone=True,
            plain=True,
            finish=Finishing(terms.verify) if terms.kind == "goal" else None,
        )


def parse_terms(kind: Literal["goal", "loop"], rest: str) -> Terms:
    """The options may stand anywhere. All else is the goal, as it was typed."""
    from difflib import get_close_matches

    options: dict[str, Any] = {}
    for name, raw in _OPTION.findall(rest):
        try:
            options.update(_option(name, " ".join(shlex.split(raw))))
        except ValueError as error:
            raise InvalidInput(f"--{name} cannot be {raw!r:.60}. {error}") from error
    text = _OPTION.sub("", rest).strip()
    for word in re.findall(r"(?<!\S)--([\w-]{3,12})", text):
        stem = "budget" if "cost" in word else word.lower().partition("-")[0]
        for meant in get_close_matches(stem, ("budget", "max", "days", "verify"), 1, 0.8):
            raise InvalidInput(
                f"There is no option --{word}. Write --{meant}, or put it in quotes."
            )
    if not text:
        raise InvalidInput(f"Say what to work on: /{kind} TEXT [--budget $5] [--max N] [--days N].")
    if kind == "loop" and "verify" in options:
        raise InvalidInput("--verify is for /goal. A /loop is never complete.")
    return Terms(kind=kind, text=text, **options)


def _option(name: str, value: str) -> dict[str, Any]:
    if name == "verify":
        if not value:
            raise ValueError("Give a shell command, in quotes.")
        return {"verify": value}
    if name == "budget":
        if (amount := _AMOUNT.fullmatch(value)) is None or not float(amount[2]):
            raise ValueError("Give cents (500) or dollars ($5), above zero.")
        if "." in value and value[-1].isdigit() and not amount[1]:
            raise ValueError(f"Write ${value} for dollars, or {value}c for cents.")
        check_range(
            "A budget in cents", cents := float(amount[2]) * (100 if amount[1] else 1), 0, MAX_CENTS
        )
        return {"budget_cents": cents}
    if not re.fullmatch(
        r"[0-9]{1,6}" + (r"(\.[0-9]+)?" if name == "days" else ""), value
    ) or not float(value):
        raise ValueError("Give a number above zero and below a million.")
    return {"days": float(value)} if name == "days" else {"max_segments": int(value)}


def after_segment(goal: Goal, last: RunRecord, now: datetime) -> Goal:
    """Count a segment, whose chain of runs ended with `last`."""
    log = last.log
    outage = log.error_family == "transientUpstream"
    failed = log.status == "error" and log.stop_reason != "costCap" and not outage
    setbacks = goal.setbacks + 1 if failed or outage else 0
    delay_s = min(FIRST_BACKOFF_S * 2 ** min(setbacks - 1, 20), MAX_BACKOFF_S) if setbacks else 0
    goal = replace(
        goal,
        segments=goal.segments + 1,
        spent_nanocents=goal.spent_nanocents + last.spent_nanocents,
        failures=goal.failures + failed if setbacks else 0,
        setbacks=setbacks,
        due_at=now + timedelta(seconds=delay_s),
    )
    if goal.status not in Goal.OPEN:
        return goal
    if last.goal_completed:
        return replace(goal, status="completed", reason="The agent completed the goal.")
    if goal.failures >= MAX_FAILURES:
        return replace(goal, status="failed", reason=f"Three segments failed. {log.summary}")
    if log.cost_cents is None:
        return replace(goal, status="failed", reason="The cost of a call is unknown.")
    if log.stop_reason == "stopped":
        goal = replace(goal, status="paused", reason=goal.reason or "Its segment was stopped.")
    return checked(goal, now)


def checked(goal: Goal, now: datetime) -> Goal:
    """End the goal if it has reached one of its bounds."""
    terms = goal.terms
    if goal.spent_nanocents >= to_nanocents(terms.budget_cents):
        reason = f"It reached its budget of {counted(terms.budget_cents, 'cent')}."
    elif terms.max_segments is not None and goal.segments >= terms.max_segments:
        reason = f"It reached its limit of {counted(terms.max_segments, 'segment')}."
    elif terms.days is not None and now >= goal.started_at + timedelta(days=terms.days):
        reason = f"It reached its limit of {counted(terms.days, 'day')}."
    else:
        return goal
    return replace(goal, status="exhausted", reason=reason)


def controlled(goal: Goal, control: Control, now: datetime) -> Goal:
    if goal.status not in Goal.OPEN:
        raise InvalidInput(f"The goal is over: it is {goal.status}.")
    if control == "resume":
        return replace(goal, status="active", reason="", due_at=now)
    status: GoalStatus = "paused" if control == "pause" else "cancelled"
    return replace(goal, status=status, reason=f"It was {status}.")
