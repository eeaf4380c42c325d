"""What a run must hand in, by calling a tool, in order to have delivered."""

from collections.abc import Callable
from typing import Any, Final

import msgspec
from msgspec import Struct

from callboard.domain.errors import InvalidInput
from callboard.domain.limits import plain_json
from callboard.harness.schema import Shape
from callboard.harness.tool import Tool

OUTPUT_TOOL: Final = "submit_output"


class Deliverable(Struct, frozen=True):
    """With a `shape`, it is the agent's typed output: handing it in ends the run."""

    tool: str
    shape: Shape[Any] | None = None

    @property
    def reminder(self) -> str:
        return f"[You have not called {self.tool}. Your work counts only if you do. Call it now.]"

    def output(self, arguments: dict[str, Any]) -> Any:
        return arguments if self.shape is None else arguments["output"]

    def found_in(self, text: str) -> dict[str, Any] | None:
        """Take a reply that is nothing but a valid value as handing that value in."""
        if self.shape is None:
            return None
        try:
            value = plain_json(msgspec.json.decode(text))
            self.shape.convert(value)
        except (ValueError, RecursionError):
            return None
        return {"output": value}


def typed_output(kind: Any) -> tuple[Deliverable, Tool[..., object]]:
    async def submit_output(output: Any) -> str:
        """Hand in your final answer. This ends your work."""
        return "Accepted."

    function: Callable[..., object] = submit_output
    function.__annotations__["output"] = kind
    try:
        return Deliverable(OUTPUT_TOOL, Shape(kind)), Tool(function, read_only=True)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{kind!r} cannot be an agent's output type: {error}") from error
