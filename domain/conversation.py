"""A conversation, and the messages that people and agents leave in it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

from callboard.domain.attachments import Attachment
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
from callboard.domain.repo import Repo
from callboard.domain.text import scrub


class ConversationInfo(Struct, frozen=True, kw_only=True):
    """`agent` answers the messages that name no other."""

    id: str
    workspace: str
    name: str
    agent: str
    created_at: datetime
    repos: tuple[Repo, ...] = ()


class Message(Struct, frozen=True, kw_only=True, tag="message"):
    """One message of a conversation, where `seq` counts from 1.

    An agent's reply has its name in `agent`, and the `run_id` that wrote it. `to` names the agents
    that the message woke or steered.
    """

    type: ClassVar[Literal["message"]] = "message"
    seq: int
    text: str
    at: datetime
    author: str | None = None
    agent: str | None = None
    run_id: str | None = None
    to: tuple[str, ...] = ()
    metadata: dict[str, Any] = {}
    attachments: tuple[Attachment, ...] = ()


class Draft(Struct, frozen=True):
    """A message on its way in. Made by `draft`, so it is known to be storable."""

    text: str
    author: str | None = None
    key: str | None = None
    metadata: dict[str, Any] = {}
    attachments: tuple[Attachment, ...] = ()
    max_cost_cents: float | None = None


def draft(
    text: str,
    author: str | None,
    key: str | None,
    metadata: Mapping[str, Any] | None,
    attachments: Sequence[Attachment],
    max_cost_cents: float | None,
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
