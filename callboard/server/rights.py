"""What a scoped token may not ask for, within the operations that its role allows.

An owner's calls never come here.
"""

from collections.abc import Callable
from typing import Any, Final

from msgspec.structs import replace

from callboard.chat import Chat
from callboard.domain.commands import parse_command
from callboard.domain.conversation import ConversationInfo
from callboard.domain.goal import Goal
from callboard.domain.limits import check_name, check_range
from callboard.domain.modes import MODES, Mode
from callboard.domain.repo import Repo
from callboard.remote.errors import Forbidden
from callboard.remote.tokens import Grant, Role
from callboard.run import Run
from callboard.store.keys import digest
from callboard.store.shelf import Shelf
from callboard.workspace import Workspace

MAX_PAGE: Final = 1_000

Arguments = dict[str, Any]


def require(grant: Grant, role: Role, what: str) -> None:
    if not grant.reaches(role):
        raise Forbidden(f"{what} needs the role {role}, and this token's role is {grant.role}.")


def narrow(grant: Grant, operation: str, handle: Any, arguments: Arguments) -> None:
    """Refuse the call, or fill in what the token decides. These names mean the same everywhere."""
    for name in ("author", "by"):
        if name in arguments:
            if arguments[name] not in (None, grant.user):
                raise Forbidden(f"This token speaks only as {grant.user!r}.")
            arguments[name] = grant.user
    for name in ("owner", "repos", "metadata"):
        if arguments.get(name):
            require(grant, "owner", f"Giving {name}")
    if "metadata" in arguments:  # Tools trust it to say whom they act for.
        arguments["metadata"] = grant.metadata
    if (key := arguments.get("key")) is not None:  # No user can use up another's keys.
        check_name("idempotency key", key)
        arguments["key"] = digest(f"{grant.user!r}{key}").hex()
    if "limit" in arguments:
        check_range("limit", arguments["limit"], 1, MAX_PAGE)
    if (check := _CHECKS.get(operation)) is not None:
        check(grant, handle, arguments)


def shown(value: Any) -> Any:
    """A result without the paths, commands and variables that the owner gave for its repos."""
    if isinstance(value, list):
        return list(map(shown, value))
    if isinstance(value, ConversationInfo):
        names = ((each, each.name or "repo") for each in value.repos)
        return replace(value, repos=tuple(Repo(name, name, r.ref, r.pr) for r, name in names))
    return value


def _conversation(grant: Grant, workspace: Workspace, arguments: Arguments) -> None:
    shelf = workspace._catalog.named(arguments["name"])
    others = arguments["members"]
    if shelf is None or arguments["mode"] or others is not None:
        require(grant, "member", "Creating or changing a conversation")
    if shelf is not None:
        info = shelf.info()
        _mode(grant, info, arguments["mode"])
        if others is not None and {arguments["agent"] or info.agent, *others} != set(info.members):
            require(grant, "operator", "Changing a conversation's members")


def _mode(grant: Grant, info: ConversationInfo, mode: Mode | None) -> None:
    if mode is not None and MODES[info.mode].read_only and not MODES[mode].read_only:
        require(grant, "operator", "Leaving a read-only mode")


def _send(grant: Grant, chat: Chat, arguments: Arguments) -> None:
    _may_direct(grant, chat._shelf)
    stage, info = chat._link.stage, chat._shelf.info()
    if info.members and chat.agent not in info.members:
        require(grant, "operator", "Calling on an agent that is no member")
    command = parse_command(arguments["text"], ()) if arguments["commands"] else None
    sets_goal = command is not None and not command.skill and command.name in ("goal", "loop")
    if sets_goal and stage.role(chat.workspace, chat.agent).agent.autonomous:
        require(grant, "operator", "A goal or a loop")


def _may_direct(grant: Grant, shelf: Shelf) -> None:
    """A run keeps the forge token and the metadata of whoever started it, whoever steers it."""
    wakes = [shelf.message(shelf.run(run_id).message_seq) for run_id in shelf.open_run_ids()]
    goal = shelf.latest_goal()
    if any(wake and wake.owner for wake in wakes) or (
        goal is not None and goal.owner and goal.status in Goal.OPEN
    ):
        require(grant, "owner", "Directing work that has the owner's rights")
    if any(wake and wake.metadata and wake.metadata != grant.metadata for wake in wakes):
        require(grant, "operator", "Steering a run that has another's metadata")


def _control_goal(grant: Grant, chat: Chat, arguments: Arguments) -> None:
    if arguments["control"] == "resume":
        _may_direct(grant, chat._shelf)


def _retry(grant: Grant, run: Run, _arguments: Arguments) -> None:
    """A retry is sent in the name of the first author, with that one's rights and metadata."""
    wake = run._shelf.message(run._shelf.run(run.id).message_seq)
    if wake is not None and (wake.owner or wake.author != grant.user):
        require(grant, "owner" if wake.owner else "operator", "Retrying another's message")


def _approve(grant: Grant, _workspace: Workspace, arguments: Arguments) -> None:
    if arguments["answer"] == "always":
        require(grant, "owner", "Answering always, which changes the rules,")


def _approve_plan(grant: Grant, workspace: Workspace, arguments: Arguments) -> None:
    _may_direct(grant, workspace._catalog.shelf_of_run(arguments["run_id"]))


def _follow_up(grant: Grant, workspace: Workspace, arguments: Arguments) -> None:
    if (shelf := workspace._catalog.named(arguments["conversation"])) is not None:
        _may_direct(grant, shelf)


def _ticket(grant: Grant, _workspace: Workspace, arguments: Arguments) -> None:
    if arguments["parent_id"] is not None:
        require(grant, "operator", "A child ticket, which inherits repos and metadata,")


def _delete(grant: Grant, chat: Chat, _arguments: Arguments) -> None:
    if chat._shelf.info().rules:
        require(grant, "owner", "Deleting a conversation that has rules of its own")


_CHECKS: Final[dict[str, Callable[[Grant, Any, Arguments], None]]] = {
    "workspace/approve": _approve,
    "workspace/approve_plan": _approve_plan,
    "workspace/conversation": _conversation,
    "workspace/create_ticket": _ticket,
    "workspace/schedule_follow_up": _follow_up,
    "chat/control_goal": _control_goal,
    "chat/delete": _delete,
    "chat/hand_back": lambda grant, chat, _: _may_direct(grant, chat._shelf),
    "chat/send": _send,
    "chat/set_mode": lambda grant, chat, given: _mode(grant, chat._shelf.info(), given["mode"]),
    "run/retry": _retry,
}
