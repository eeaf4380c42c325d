"""A conversation, and the messages that people and agents leave in it."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, Final, Literal

import msgspec
from msgspec import Struct

from callboard.domain.attachments import Attachment
from callboard.domain.errand import Errand
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import (
    MAX_ATTACHMENTS,
    MAX_CENTS,
    MAX_MESSAGE_CHARS,
    MAX_METADATA_BYTES,
    check_name,
    check_range,
    plain_json,
)
from callboard.domain.modes import Mode
from callboard.domain.policy import Rule
from callboard.domain.repo import Repo
from callboard.domain.runlog import AgentRunLog, WakeReason
from callboard.domain.text import scrub
from callboard.domain.todo import Todo

_REQUESTER: Final = re.compile(r"[^<>\x00-\x1f]+ <[^<>\s\x00-\x1f]+@[^<>\s\x00-\x1f]+>")


class Takeover(Struct, frozen=True):
    """A person has the conversation. `snapshot` marks the state of the worktrees at the start."""

    by: str | None
    at: datetime
    snapshot: str = ""


class ConversationInfo(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`agent` answers the messages that name no other.

    Only `members` can be mentioned. If there are none, every agent of the workspace can.
    `granted` are the rules from `always` answers. They settle questions, and never lift a denial.
    """

    id: str
    workspace: str
    name: str
    agent: str
    created_at: datetime
    repos: tuple[Repo, ...] = ()
    members: tuple[str, ...] = ()
    mode: Mode = "chat"
    rules: tuple[Rule, ...] = ()
    granted: tuple[Rule, ...] = ()
    todo: tuple[Todo, ...] = ()
    takeover: Takeover | None = None


class Wake(Struct, frozen=True, omit_defaults=True):
    """Why a message wakes an agent, and what it belongs to."""

    reason: WakeReason = "userMessage"
    goal_id: str | None = None
    ticket_id: str | None = None
    pipeline_run_id: str | None = None
    errand: Errand | None = None


class Finishing(Struct, frozen=True):
    """The run may declare its goal complete, which counts only if the `verify` command passes."""

    verify: str | None = None


class Message(Struct, frozen=True, kw_only=True, tag="message"):
    """One message of a conversation, where `seq` counts from 1.

    An agent's reply has its name in `agent`, and the `run_id` that wrote it. `to` names the agents
    that the message woke or steered (by `mention` or not), and `prompt` is what they hear if that
    is not `text`. `wakes_left` is how many more times agents may wake each other before a person
    speaks. `owner` says that its author owns the server.
    """

    type: ClassVar[Literal["message"]] = "message"
    seq: int
    text: str
    at: datetime
    author: str | None = None
    agent: str | None = None
    run_id: str | None = None
    to: tuple[str, ...] = ()
    mention: bool = False
    prompt: str | None = None
    wakes_left: int = 0
    owner: bool = False
    metadata: dict[str, Any] = {}
    attachments: tuple[Attachment, ...] = ()

    @property
    def requester(self) -> str | None:
        """The author, if that is written `Name <email>` and so can be credited in a commit."""
        return self.author if self.author and _REQUESTER.fullmatch(self.author) else None


class Draft(Struct, frozen=True):
    """A message on its way in. Made by `draft`, so it is known to be storable.

    It sets the conversation's `mode` if it has one. One that is `alone` must start a run of its
    own, and is refused while the agent has another. `plain` lets no reply to it wake an agent.
    """

    text: str
    author: str | None = None
    key: str | None = None
    metadata: dict[str, Any] = {}
    attachments: tuple[Attachment, ...] = ()
    max_cost_cents: float | None = None
    mention: bool = False
    prompt: str | None = None
    mode: Mode | None = None
    wake: Wake = Wake()
    owner: bool = False
    alone: bool = False
    plain: bool = False
    finish: Finishing | None = None
    retry_of: AgentRunLog | None = None


def draft(
    text: str,
    author: str | None = None,
    key: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    attachments: Sequence[Attachment] = (),
    max_cost_cents: float | None = None,
) -> Draft:
    if not isinstance(text, str):
        raise InvalidInput(f"A message is text, not {type(text).__name__}.")
    if len(text) > MAX_MESSAGE_CHARS:
        raise InvalidInput(
            f"The message has {len(text):,} characters; the limit is {MAX_MESSAGE_CHARS:,}."
        )
    if not attachments and not text.strip():
        raise InvalidInput("The message is empty.")
    if author is not None:
        check_name("author", author)
    if key is not None:
        check_name("idempotency key", key)
    if max_cost_cents is not None:
        check_range("max_cost_cents", max_cost_cents, 0, MAX_CENTS)
    return Draft(
        scrub(str.__str__(text)),
        author,
        key,
        {} if metadata is None else _checked_metadata(metadata),
        _checked_attachments(attachments) if attachments else (),
        max_cost_cents,
    )


def _checked_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    try:
        plain: dict[str, Any] = plain_json(dict(metadata))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"The metadata must be a JSON object, but {error}.") from error
    if len(msgspec.json.encode(plain)) > MAX_METADATA_BYTES:
        raise InvalidInput(f"The metadata is larger than {MAX_METADATA_BYTES:,} bytes of JSON.")
    return plain


def _checked_attachments(attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    if len(attachments) > MAX_ATTACHMENTS:
        raise InvalidInput(f"A message can have at most {MAX_ATTACHMENTS} attachments.")
    if not all(isinstance(each, Attachment) for each in attachments):
        raise InvalidInput("Each attachment must be a callboard.Attachment.")
    return tuple(Attachment(each.data, each.media_type, scrub(each.name)) for each in attachments)
