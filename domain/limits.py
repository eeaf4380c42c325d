"""Every bound of the runtime, and the checks that refuse input past them."""

import math
from collections.abc import Iterable
from typing import Any, Final, TypeVar

from msgspec import Struct

from callboard.domain.errors import InvalidInput
from callboard.domain.text import scrub

T = TypeVar("T")

MAX_NAME_CHARS: Final = 512
MAX_MESSAGE_CHARS: Final = 4_000_000
MAX_REPLY_CHARS: Final = 16_000_000
MAX_REPLY_PARTS: Final = 4_000
MAX_ATTACHMENTS: Final = 20
MAX_METADATA_BYTES: Final = 64 * 1024
MAX_NESTING: Final = 64
MAX_CENTS: Final = 1e9
HISTORY_WINDOW_CHARS: Final = 50_000


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The bounds and waits that a program may set for its runtime."""

    steering_queue: int = 256
    agent_wakes: int = 20
    chain_wakes: int = 200
    approval_timeout_s: float = 86_400.0
    model_retries: int = 5
    retry_backoff_s: float = 0.5
    recovery_backoff_s: float = 1.0
    shutdown_grace_s: float = 30.0
    conversation_idle_s: float = 2.0
    model_idle_timeout_s: float = 300.0
    max_concurrent_requests: int | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) is not None:
                check_range(name, value, 0, 1e6)


def check_range(what: str, value: object, least: float, most: float) -> None:
    if not isinstance(value, int | float) or not least <= value <= most:
        raise InvalidInput(f"{what} must be from {least:,.0f} to {most:,.0f}, not {value!r}.")


def check_type(what: str, value: object, kind: type, *, optional: bool = False) -> None:
    if not isinstance(value, kind) and not (optional and value is None):
        wanted = kind.__name__ if kind.__module__ == "builtins" else f"callboard.{kind.__name__}"
        raise InvalidInput(f"{what} takes a {wanted}, not {value!r:.60}.")


def check_list(what: str, value: Iterable[T]) -> list[T]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InvalidInput(f"{what} takes a list, not {value!r:.60}.")
    return list(value)


def check_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f"The {what} must be text that is not blank, not {name!r:.40}.")
    if len(name) > MAX_NAME_CHARS:
        raise InvalidInput(
            f"The {what} has {len(name):,} characters; the limit is {MAX_NAME_CHARS}."
        )
    if scrub(name) != name:
        raise InvalidInput(f"The {what} {name!a} is not valid Unicode.")


def plain_json(value: Any, depth: int = 0) -> Any:
    """Copy JSON data that the store and every provider can take, or raise `ValueError`."""
    kind = type(value)
    if kind is str:
        return scrub(value)
    if kind is int and not -(2**63) <= value < 2**64:
        raise ValueError("an integer does not fit in 64 bits")
    if kind is float and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    if value is None or kind in (int, float, bool):
        return value
    if depth >= MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if isinstance(value, dict):
        if not all(type(key) is str for key in value):
            raise ValueError("a key is not text")
        return {scrub(key): plain_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(item, depth + 1) for item in value]
    raise ValueError(f"a {kind.__name__} is not JSON data")
