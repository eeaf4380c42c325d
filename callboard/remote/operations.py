"""Every operation, described once. The routes, the OpenAPI document and the client come from here.

An operation's arguments and result are those of the method that it stands for.
"""

import inspect
import os
from collections.abc import Callable
from functools import cached_property, reduce
from operator import or_
from types import UnionType
from typing import Any, Final, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Struct

from callboard.chat import Chat
from callboard.domain.agent import Agent, StoredAgent
from callboard.domain.runlog import AgentRunLog
from callboard.feed import Feed
from callboard.remote.tokens import Role, Tokens
from callboard.run import Run
from callboard.runtime import Runtime
from callboard.workspace import Workspace

# After a lost answer, what `reads` or `repeats` is sent again, and what acts `once` is not.
# What `waits` is a read that may take for ever.
Manner = Literal["reads", "waits", "repeats", "once"]


class ChatRef(Struct, frozen=True):
    """A conversation, and the agent that gets what is sent through this handle."""

    id: str
    workspace: str
    name: str
    agent: str


class RunRef(Struct, frozen=True, omit_defaults=True):
    """A run. A command that needed none has an empty `id`, and its `answer`."""

    id: str
    answer: AgentRunLog | None = None


_IN_WORKSPACE: Final = ("workspace", str | None, None)
# The arguments that say which handle is meant.
ADDRESSES: Final[dict[type, list[Any]]] = {
    Runtime: [],
    Tokens: [],
    Workspace: [_IN_WORKSPACE],
    Chat: [
        _IN_WORKSPACE,
        ("conversation", str),
        ("conversation_id", str | None, None),
        ("to", str | None, None),
    ],
    Run: [_IN_WORKSPACE, ("run", str)],
}
_STAND_INS: Final[dict[Any, Any]] = {
    Chat: ChatRef,
    Run: RunRef,
    Agent: StoredAgent,
    os.PathLike[str]: str,
}


class Operation:
    """`role` is the least that may call it. `server/rights.py` judges the arguments."""

    def __init__(self, method: Callable[..., Any], role: Role, manner: Manner) -> None:
        self.method = method
        self.role = role
        self.manner = manner
        # From the end, since a runtime has the methods of a workspace too.
        kinds = reversed(ADDRESSES)
        self.handle = next(each for each in kinds if getattr(each, method.__name__, None) is method)
        self.name = f"{self.handle.__name__.lower()}/{method.__name__}"
        self.streams = not inspect.iscoroutinefunction(method)
        self.signature = inspect.signature(method)
        self.parameters = list(self.signature.parameters)[1:]

    @cached_property
    def arguments(self) -> type[Struct]:
        hints, fields = get_type_hints(self.method), list(ADDRESSES[self.handle])
        for name in self.parameters:
            default = self.signature.parameters[name].default
            field = (name, _on_the_wire(hints[name]))
            fields.append(field if default is inspect.Parameter.empty else (*field, default))
        title = f"{self.name}_arguments".title().replace("/", "").replace("_", "")
        return msgspec.defstruct(title, fields, kw_only=True, forbid_unknown_fields=True)

    @cached_property
    def result(self) -> Any:
        """Of a stream, one batch."""
        return _on_the_wire(get_type_hints(self.method)["return"])

    @cached_property
    def decode_arguments(self) -> Callable[[bytes], Any]:
        return msgspec.json.Decoder(self.arguments).decode

    @cached_property
    def decode_result(self) -> Callable[[bytes], Any]:
        return msgspec.json.Decoder(self.result).decode


def _on_the_wire(hint: Any) -> Any:
    origin = get_origin(hint)
    if origin is None or origin is Literal or hint in _STAND_INS:
        return _STAND_INS.get(hint, hint)
    inner = tuple(map(_on_the_wire, get_args(hint)))
    if origin in (Union, UnionType):
        return reduce(or_, inner)
    return (list if origin is Feed else origin)[inner]


_TABLE: Final[list[tuple[Callable[..., Any], Role, Manner]]] = [
    (Tokens.whoami, "viewer", "reads"),
    (Tokens.issue, "owner", "repeats"),
    (Tokens.revoke, "owner", "repeats"),
    (Runtime.describe, "owner", "reads"),
    (Runtime.idle, "owner", "waits"),
    (Runtime.published, "viewer", "waits"),
    (Runtime.tree, "owner", "reads"),
    (Runtime.workspaces, "owner", "reads"),
    (Workspace.agents, "viewer", "reads"),
    (Workspace.approvals, "viewer", "reads"),
    (Workspace.approve, "operator", "once"),
    (Workspace.approve_orchestration, "operator", "repeats"),
    (Workspace.approve_plan, "operator", "repeats"),
    (Workspace.assign_ticket, "operator", "once"),
    (Workspace.budget, "viewer", "reads"),
    (Workspace.budget_policies, "viewer", "reads"),
    (Workspace.budgets, "viewer", "reads"),
    (Workspace.cancel_follow_up, "operator", "repeats"),
    (Workspace.cancel_pipeline_run, "operator", "repeats"),
    (Workspace.cancel_ticket, "operator", "repeats"),
    (Workspace.check, "viewer", "reads"),
    (Workspace.checks, "viewer", "reads"),
    (Workspace.conversation, "viewer", "repeats"),
    (Workspace.conversations, "viewer", "reads"),
    (Workspace.create_ticket, "member", "repeats"),
    (Workspace.dead_letters, "owner", "reads"),
    (Workspace.delete, "owner", "repeats"),
    (Workspace.delete_pipeline_run, "operator", "once"),
    (Workspace.delete_ticket, "operator", "once"),
    (Workspace.discard_dead_letter, "owner", "once"),
    (Workspace.follow_up, "viewer", "reads"),
    (Workspace.follow_ups, "viewer", "reads"),
    (Workspace.orchestration, "viewer", "reads"),
    (Workspace.orchestrations, "viewer", "reads"),
    (Workspace.pipeline_run, "viewer", "reads"),
    (Workspace.pipeline_runs, "viewer", "reads"),
    (Workspace.pipelines, "viewer", "reads"),
    (Workspace.presence, "viewer", "reads"),
    (Workspace.put_agent, "owner", "repeats"),
    (Workspace.put_budget_policy, "owner", "repeats"),
    (Workspace.reject_orchestration, "operator", "repeats"),
    (Workspace.remove_agent, "owner", "once"),
    (Workspace.remove_budget_policy, "owner", "once"),
    (Workspace.retry_dead_letter, "owner", "once"),
    (Workspace.run, "viewer", "reads"),
    (Workspace.runs, "viewer", "reads"),
    (Workspace.schedule_follow_up, "operator", "repeats"),
    (Workspace.set_rules, "owner", "repeats"),
    (Workspace.start_pipeline, "operator", "repeats"),
    (Workspace.ticket, "viewer", "reads"),
    (Workspace.tickets, "viewer", "reads"),
    (Workspace.wait_for_orchestration, "viewer", "waits"),
    (Workspace.wait_for_pipeline_run, "viewer", "waits"),
    (Workspace.wait_for_ticket, "viewer", "waits"),
    (Chat.control_goal, "operator", "once"),
    (Chat.cursor, "viewer", "reads"),
    (Chat.delete, "operator", "once"),
    (Chat.events, "viewer", "waits"),
    (Chat.explain, "viewer", "reads"),
    (Chat.goal, "viewer", "reads"),
    (Chat.hand_back, "operator", "once"),
    (Chat.held, "viewer", "reads"),
    (Chat.idle, "viewer", "waits"),
    (Chat.info, "viewer", "reads"),
    (Chat.messages, "viewer", "reads"),
    (Chat.prompt, "owner", "reads"),
    (Chat.runs, "viewer", "reads"),
    (Chat.send, "member", "repeats"),
    (Chat.set_mode, "member", "repeats"),
    (Chat.set_rules, "owner", "repeats"),
    (Chat.stop, "member", "repeats"),
    (Chat.take_over, "operator", "repeats"),
    (Run.events, "viewer", "waits"),
    (Run.log, "viewer", "reads"),
    (Run.pause, "member", "repeats"),
    (Run.resume, "operator", "repeats"),
    (Run.retry, "member", "once"),
    (Run.stop, "member", "repeats"),
    (Run.transcript, "viewer", "reads"),
    (Run.tree, "viewer", "reads"),
    (Run.wait, "viewer", "waits"),
]
OPERATIONS: Final = {each.name: each for each in (Operation(*row) for row in _TABLE)}
# These take code, which no wire carries. `published` gives a client the same events.
LOCAL_ONLY: Final = (Runtime.subscribe, Runtime.unsubscribe)
