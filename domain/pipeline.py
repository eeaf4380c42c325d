"""Pipelines: graphs of steps, what starts them, and where a run of one stands."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.deliverables import check_graph
from callboard.domain.errand import Cause
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import MAX_CENTS, check_name, check_range, plain_json
from callboard.domain.modes import Mode, check_mode
from callboard.domain.published import AgentRunCompleted, DomainEvent, event_type
from callboard.domain.repo import Repo
from callboard.domain.summons import Setting
from callboard.domain.text import clip, counted, scrub

MAX_STEPS: Final = 500
MAX_VALUE_BYTES: Final = 2**20
MAX_RETRY_DELAY_S: Final = 3600
TIMEOUT_S: Final = 600.0
SHOWN_CHARS: Final = 400_000

PipelineStatus = Literal["running", "completed", "failed", "cancelled"]
StepStatus = Literal["pending", "running", "completed", "failed", "skipped", "cancelled"]


class StepContext(Struct, frozen=True):
    """What a Python step is called with. `outputs` are those of the steps that it needs.

    `key` is the same whenever this step of this run is called, so it is an idempotency key.
    """

    workspace: str
    pipeline: str
    run_id: str
    step: str
    attempt: int
    key: str
    input: Any
    outputs: Mapping[str, Any]
    deps: Any


class StepTerms(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The part of a step that is plain data."""

    id: str
    agent: str | None = None
    prompt: str = ""
    mode: Mode = "chat"
    conversation: str | None = None
    needs: Sequence[str] = ()
    retries: int = 0
    retry_delay_s: float = 1.0
    timeout_s: float = TIMEOUT_S


class Step(StepTerms, frozen=True, kw_only=True):
    """It wakes an `agent` with a `prompt`, or it calls a `function` for at most `timeout_s`.

    Agent steps that name the same `conversation` share its messages and its worktrees.
    """

    function: Callable[[StepContext], Any] | None = None

    def __post_init__(self) -> None:
        check_name("step's id", self.id)
        what = f"The step {self.id!r}"
        if (self.agent is None) == (self.function is None):
            raise InvalidInput(f"{what} needs an agent or a function, and not both.")
        if self.agent is not None:
            check_name("agent's name", self.agent)
            if not isinstance(self.prompt, str) or not self.prompt.strip():
                raise InvalidInput(f"{what} needs a prompt for its agent.")
            if self.timeout_s != TIMEOUT_S:
                raise InvalidInput(f"{what} has an agent, and timeout_s is only for a function.")
            force_setattr(self, "prompt", scrub(self.prompt))
        elif not callable(self.function):
            raise InvalidInput(f"{what} has a function that cannot be called.")
        elif self.prompt or self.conversation or self.mode != "chat":
            raise InvalidInput(f"{what} has no agent, so it takes no prompt, mode or conversation.")
        if isinstance(self.needs, str):
            raise InvalidInput(f"{what} takes a list of ids as its needs.")
        if self.conversation is not None:
            check_name("step's conversation", self.conversation)
        force_setattr(self, "needs", tuple(self.needs))
        check_mode(self.mode)
        check_range("retries", self.retries, 0, 100)
        check_range("retry_delay_s", self.retry_delay_s, 0, MAX_RETRY_DELAY_S)
        check_range("timeout_s", self.timeout_s, 0, 1e7)


class Trigger(Struct, frozen=True, forbid_unknown_fields=True):
    """Matches the domain events of one type whose fields have the values in `where`.

    Of `AgentRunCompleted` it matches final top-level runs, unless `where` says otherwise.
    """

    event: str
    where: dict[str, Any] = {}

    def __post_init__(self) -> None:
        kind = event_type(self.event)
        types = {field.name: field.type for field in msgspec.structs.fields(kind)}
        where = {"final": True, "top_level": True} if kind is AgentRunCompleted else {}
        for name, value in self.where.items():
            if name not in types:
                known = ", ".join(types)
                raise InvalidInput(f"{kind.__name__} has no field {name!r}. It has {known}.")
            try:
                where[name] = msgspec.convert(value, types[name])
            except msgspec.ValidationError as error:
                raise InvalidInput(f"A trigger's {name} cannot be {value!r}: {error}.") from error
        force_setattr(self, "event", kind.__name__)
        force_setattr(self, "where", where)

    def matches(self, event: DomainEvent) -> bool:
        return type(event).__name__ == self.event and all(
            getattr(event, name) == value for name, value in self.where.items()
        )


class Pipeline(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Once a run of it has cost `budget_cents`, it starts no further step. Zero is unlimited."""

    name: str
    steps: Sequence[Step]
    triggers: Sequence[Trigger] = ()
    repos: Sequence[Repo | str | os.PathLike[str]] = ()
    budget_cents: float = 0
    workspace: str = DEFAULT_WORKSPACE

    def __post_init__(self) -> None:
        check_name("pipeline's name", self.name)
        check_name("workspace's name", self.workspace)
        check_range("budget_cents", self.budget_cents, 0, MAX_CENTS)
        for field, kind in (("steps", Step), ("triggers", Trigger)):
            items = getattr(self, field)
            if not isinstance(items, list | tuple) or not all(type(i) is kind for i in items):
                raise InvalidInput(f"{field} takes a list of callboard.{kind.__name__}.")
            force_setattr(self, field, tuple(items))
        check_range("The number of steps", len(self.steps), 1, MAX_STEPS)
        try:
            check_graph("step", [(step.id, step.needs) for step in self.steps])
        except ValueError as error:
            raise InvalidInput(f"In the pipeline {self.name!r}: {error}") from error


class StoredStep(StepTerms, frozen=True, kw_only=True):
    """It hands out its ticket if it has one. With no agent either, it is a Python step."""

    ticket_id: str | None = None


class PipelineInfo(Struct, frozen=True):
    """A declared pipeline, less its code."""

    name: str
    steps: tuple[StoredStep, ...]
    triggers: tuple[Trigger, ...] = ()
    budget_cents: float = 0


class Plan(Struct, frozen=True):
    """What a run was started with, and keeps to whatever is declared later.

    `cast` is the agent of each role, if the run is an orchestration's.
    """

    pipeline: PipelineInfo
    setting: Setting
    cast: dict[str, str] = {}


class StepRun(Struct, frozen=True, kw_only=True):
    """`run_id` is that of its agent's latest run to have ended."""

    status: StepStatus = "pending"
    attempts: int = 0
    delivered: bool = False
    output: Any = None
    error: str | None = None
    cost_cents: float = 0.0
    run_id: str | None = None
    ticket_id: str | None = None


class PipelineRun(Struct, frozen=True, kw_only=True):
    """`delivered` says that every step did. `event_seq` is that of the event that started it."""

    id: str
    pipeline: str
    status: PipelineStatus = "running"
    delivered: bool = False
    input: Any = None
    steps: dict[str, StepRun]
    cost_cents: float = 0.0
    event_seq: int | None = None
    started_at: datetime
    ended_at: datetime | None = None


class PipelineRecord(Struct, omit_defaults=True):
    """The run without its input and outputs, which are stored apart.

    Of a running step, `errands` has the wake that it waits for, or `due` when it is to be called,
    or if it is `resting`, tried again. `nanocents` is by step. `tickets` are those that the
    agents of its steps made. It is `called_off` once someone has cancelled it.
    """

    run: PipelineRun
    cause: Cause
    errands: dict[str, str] = {}
    due: dict[str, float] = {}
    resting: list[str] = []
    nanocents: dict[str, int] = {}
    tickets: list[str] = []
    called_off: bool = False


def described(pipeline: Pipeline) -> PipelineInfo:
    steps = tuple(
        StoredStep(**{name: getattr(step, name) for name in StepTerms.__struct_fields__})
        for step in pipeline.steps
    )
    return PipelineInfo(pipeline.name, steps, tuple(pipeline.triggers), pipeline.budget_cents)


def checked_value(what: str, value: Any) -> Any:
    """An input or an output, as the JSON data that is stored."""
    try:
        plain = plain_json(msgspec.to_builtins(value, str_keys=True))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The {what} must be JSON data: {error}.") from error
    if len(msgspec.json.encode(plain)) > MAX_VALUE_BYTES:
        raise InvalidInput(f"The {what} is larger than {MAX_VALUE_BYTES:,} bytes of JSON.")
    return plain


def outcome(steps: Mapping[str, StepRun]) -> PipelineStatus:
    seen = {step.status for step in steps.values()}
    if "pending" in seen or "running" in seen:
        return "running"
    return "failed" if "failed" in seen else "cancelled" if "cancelled" in seen else "completed"


def overspent(plan: Plan, run: PipelineRun) -> str | None:
    if 0 < (budget_cents := plan.pipeline.budget_cents) <= run.cost_cents:
        return f"The pipeline has spent its budget of {counted(budget_cents, 'cent')}."
    return None


def retry_delay_s(step: StepTerms, attempts: int) -> float:
    return min(step.retry_delay_s * 2.0 ** (attempts - 1), MAX_RETRY_DELAY_S)


def handed_on(given: Any, outputs: Mapping[str, Any]) -> str:
    """The pipeline's input and the outputs that a step needs, for its agent to read."""
    parts = {} if given is None else {"The pipeline's input": given}
    parts |= {f"The output of the step {name}": value for name, value in outputs.items()}
    room = SHOWN_CHARS // max(len(parts), 1)
    return "\n\n".join(
        f"{title}:\n{clip(value if type(value) is str else _json(value), room)}"
        for title, value in parts.items()
    )


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
