"""Who and what watches over the tool calls of a runtime."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import lru_cache

from callboard.domain.approval import Answer, Approval
from callboard.domain.errors import InvalidInput
from callboard.domain.events import ToolCall, ToolResult
from callboard.domain.modes import MODES, Mode
from callboard.domain.policy import Policy, Rule
from callboard.harness.context import Context
from callboard.store.catalog import Catalog
from callboard.store.store import Store

Reply = Answer | bool | None
Approver = Callable[[Approval], Reply | Awaitable[Reply]]
Before = ToolCall | str | None
BeforeTool = Callable[[ToolCall, Context], Before | Awaitable[Before]]
After = ToolResult | str | None
AfterTool = Callable[[ToolCall, ToolResult, Context], After | Awaitable[After]]


@dataclass(slots=True)
class Oversight:
    """`rules` hold in every workspace, beside those that the workspace has stored."""

    rules: tuple[Rule, ...] = ()
    approver: Approver | None = None
    before_tool: BeforeTool | None = None
    after_tool: AfterTool | None = None
    _by_workspace: dict[str, tuple[Rule, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("approver", "before_tool", "after_tool"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise InvalidInput(f"{name} takes one function, not {function!r:.60}.")

    def workspace_rules(self, store: Store, workspace: str) -> tuple[Rule, ...]:
        if (rules := self._by_workspace.get(workspace)) is None:
            rules = self._by_workspace[workspace] = self.rules + Catalog(store, workspace).rules()
        return rules

    def forget_rules(self, workspace: str) -> None:
        self._by_workspace.pop(workspace, None)


@lru_cache(maxsize=256)
def policy(
    mode: Mode,
    conversation: tuple[Rule, ...],
    agent: tuple[Rule, ...],
    workspace: tuple[Rule, ...],
    unsandboxed: bool,
) -> Policy:
    return Policy(
        mode=mode,
        denied=MODES[mode].denied,
        conversation=conversation,
        agent=agent,
        workspace=workspace,
        unsandboxed=unsandboxed,
    )
