"""Noticing that an agent is going round in circles."""

from collections.abc import Sequence
from typing import Any, Final

from callboard.domain.events import ToolCall

REPEATS: Final = 3
LONGEST_CYCLE: Final = 3
CALLS_REMEMBERED: Final = REPEATS * LONGEST_CYCLE

Move = tuple[str, Any]


def move(call: ToolCall) -> Move:
    """What makes two calls the same. Dicts are equal in any key order."""
    return call.name, call.arguments


def cycle_at_end(moves: list[Move]) -> list[Move]:
    """The cycle of one to three moves that has just been made three times, if there is one."""
    for length in range(1, min(LONGEST_CYCLE, len(moves) // REPEATS) + 1):
        cycle = moves[-length:]
        if moves[-1] == moves[-1 - length] and moves[-length * REPEATS :] == cycle * REPEATS:
            return cycle
    return []


def nudge(cycle: Sequence[Move]) -> str:
    names = ", ".join(name[:64] for name, _ in cycle)
    what = "call" if len(cycle) == 1 else "cycle of calls"
    return (
        f"[You have made the same {what} ({names}) three times in a row. If you are not waiting "
        "for something to change, this is a loop: stop repeating it and try a different approach.]"
    )
