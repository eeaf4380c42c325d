"""What one tool call is about to do."""

from msgspec import Struct

from callboard.domain.effects import Effect


class Action(Struct, frozen=True):
    """The effects of a call, and its shell line if it runs one."""

    effects: frozenset[Effect] = frozenset()
    command: str | None = None
