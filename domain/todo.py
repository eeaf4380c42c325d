"""A conversation's to-do list, and the `/todo` command that changes it."""

from typing import Final

from msgspec import Struct

from callboard.domain.errors import InvalidInput

MAX_ITEMS: Final = 200
MAX_ITEM_CHARS: Final = 1_000


class Todo(Struct, frozen=True):
    text: str
    done: bool = False


def edited(items: tuple[Todo, ...], command: str) -> tuple[Todo, ...]:
    """Apply `[add] TEXT`, `done N`, `remove N` or `clear`. No command changes nothing."""
    verb, *words = command.split() or ["list"]
    match verb.lower(), words:
        case "list" | "show", []:
            return items
        case "clear", []:
            return ()
        case "done" | "remove" as change, [number] if number.isdecimal():
            if len(number) > 9 or not 1 <= int(number) <= len(items):
                raise InvalidInput(f"The to-do list has no item {number:.20}.")
            at = int(number) - 1
            kept = (Todo(items[at].text, done=True),) if change == "done" else ()
            return (*items[:at], *kept, *items[at + 1 :])
        case ("add", []) | ("done" | "remove", [] | [_]):
            raise InvalidInput("Use /todo add TEXT, /todo done N, /todo remove N or /todo clear.")
    text = " ".join(words if verb.lower() == "add" else [verb, *words])
    if len(items) >= MAX_ITEMS or len(text) > MAX_ITEM_CHARS:
        raise InvalidInput(f"A to-do list holds {MAX_ITEMS} items of {MAX_ITEM_CHARS} characters.")
    return (*items, Todo(text))


def shown(items: tuple[Todo, ...]) -> str:
    lines = (f"{n}. [{'x' if each.done else ' '}] {each.text}" for n, each in enumerate(items, 1))
    return "\n".join(lines) or "The to-do list is empty."
