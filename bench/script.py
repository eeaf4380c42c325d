"""The model, the tool and the reader that every runtime is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

DELTA_CHARS = 16
PROMPT = "Count upwards with the echo tool."
HTTP_MODEL = "gpt-4o-mini"
NO_TURN_LIMIT = 1_000_000


class WorkNotDone(Exception):
    """A runtime did something other than what the workload asks, so its figure is void."""


def expect(what: str, seen: object, wanted: object) -> None:
    if seen != wanted:
        raise WorkNotDone(f"{what}: wanted {wanted!r:.200}, saw {seen!r:.200}")


async def echo(n: int) -> str:
    """Return the number as text."""
    return str(n)


def turn_after(tool_result: object) -> int:
    """The turn that follows an `echo`, for models that are not told it. Costs the same at any."""
    return int(str(tool_result)) + 1


class Reader:
    """What the caller of one run has seen."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.results: list[str] = []

    def text(self, text: str) -> None:
        self.texts.append(text)

    def result(self, result: object) -> None:
        self.results.append(str(result))


# Runs the prompt in a new conversation of this name, and reads every event to the end.
Run = Callable[[str, Reader], Awaitable[None]]


@dataclass
class Script:
    """A model with no latency. Each of the first `tool_turns` ends in `echo(n=turn)`."""

    tool_turns: int
    deltas_per_turn: int

    async def deltas(self, turn: int) -> list[str]:
        return self._deltas(turn)

    def calls_tool(self, turn: int) -> bool:
        return turn < self.tool_turns

    async def play(self, run: Run, name: str) -> None:
        """Do one run, and check that all its text and results reached the caller, in order."""
        reader = Reader()
        await run(name, reader)
        expect("tool results", reader.results, [str(turn) for turn in range(self.tool_turns)])
        text = "".join("".join(self._deltas(turn)) for turn in range(self.tool_turns + 1))
        expect("text", "".join(reader.texts), text)

    def _deltas(self, turn: int) -> list[str]:
        return [f"turn {turn}".ljust(DELTA_CHARS, ".")] * self.deltas_per_turn
