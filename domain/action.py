"""What one tool call is about to do."""

from collections.abc import Sequence
from typing import get_args

from msgspec import Struct

from callboard.domain.effects import Effect
from callboard.domain.errors import InvalidInput


class Action(Struct, frozen=True):
    """The effects of a call, and its shell line if it runs one."""

    effects: frozenset[Effect] = frozenset()
    command: str | None = None


def action_of(command: str | None, effects: Sequence[Effect]) -> Action:
    """The action that a person asks about."""
    for effect in effects:
        if effect not in get_args(Effect):
            known = ", ".join(get_args(Effect))
            raise InvalidInput(f"There is no effect {effect!r:.40}. The effects are {known}.")
    return Action(frozenset(effects if command is None else [*effects, "processSpawn"]), command)
