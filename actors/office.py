"""What the actors of tickets, pipelines and follow-ups share, across all their restarts."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final

from msgspec import Struct

from callboard.domain.budget import BudgetPolicy
from callboard.domain.errand import Cause
from callboard.domain.errors import InvalidInput
from callboard.domain.pipeline import Pipeline, Plan, StepContext, described
from callboard.domain.subscription import Subscription
from callboard.domain.summons import Setting
from callboard.isolation.site import check_repos
from callboard.store.ahead import Ahead
from callboard.store.board import FOLLOW_UPS_DUE, STEPS_DUE
from callboard.store.outbox import Outbox
from callboard.store.store import Store

# Set in a Python step or an errand's run, so that what its code starts is of the same chain.
CAUSE: Final = ContextVar[Cause | None]("callboard_cause", default=None)
LOG: Final = logging.getLogger("callboard.work")
RELEASED: Final = "released"


class Line(Struct, frozen=True):
    """The summonses of one agent in one conversation."""

    workspace: str
    key: bytes


class Office:
    """`fresh` are the lines with a summons that the usher has not been told of.

    No work starts in a workspace that is `erasing`, and none is read or stored once it is
    `dropping`.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.ahead = Ahead(store)
        self.outbox = Outbox(store)
        self.plans: dict[str, dict[str, Plan]] = {}
        self.functions: dict[tuple[str, str, str], Callable[[StepContext], Any]] = {}
        self.policies: dict[str, dict[str, BudgetPolicy]] = {}
        self.subscriptions: dict[str, Subscription] = {}
        self.fresh: dict[Line, None] = {}
        self.erasing: list[str] = []
        self.dropping: list[str] = []

    def declare(self, pipelines: Iterable[Pipeline], policies: Iterable[BudgetPolicy]) -> None:
        for pipeline in pipelines:
            _check_new(pipeline, Pipeline, self.plans)
            setting = Setting(check_repos(pipeline.repos) if pipeline.repos else ())
            self.plans[pipeline.workspace][pipeline.name] = Plan(described(pipeline), setting)
            for step in pipeline.steps:
                if step.function is not None:
                    self.functions[pipeline.workspace, pipeline.name, step.id] = step.function
        for policy in policies:
            _check_new(policy, BudgetPolicy, self.policies)
            self.policies[policy.workspace][policy.name] = policy

    @contextmanager
    def holding_back(self, workspace: str) -> Iterator[None]:
        """Start and change no work of this workspace. Afterwards, what is left of it goes on."""
        self.erasing.append(workspace)
        try:
            yield
        finally:
            self.erasing.remove(workspace)
            for bell in (FOLLOW_UPS_DUE, STEPS_DUE, RELEASED):
                self._store.bells.ring(bell)


def _check_new(item: Any, kind: Any, known: dict[str, dict[str, Any]]) -> None:
    if not isinstance(item, kind):
        raise InvalidInput(f"Expected a callboard.{kind.__name__}, not {item!r:.60}.")
    if item.name in known.setdefault(item.workspace, {}):
        raise InvalidInput(f"More than one {kind.__name__} is named {item.name!r}.")
