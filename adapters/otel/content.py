"""Prompts and replies, in the conventions' JSON forms. `shown` masks and bounds each text."""

from collections.abc import Callable, Iterable
from typing import Any, Final

from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.history import AssistantMessage
from callboard.domain.model import Part, Request
from callboard.harness.schema import to_json

# With the whole history on every span, a run's trace would grow with the square of its length.
MAX_MESSAGES: Final = 20

Shown = Callable[[str], str]


def of_request(request: Request, shown: Shown) -> dict[str, str]:
    messages = []
    for place in range(max(len(request.messages) - MAX_MESSAGES, 0), len(request.messages)):
        match item := request.messages[place]:
            case AssistantMessage():
                messages.append({"role": "assistant", "parts": _parts(item.parts, shown)})
            case ToolResult():
                part = {
                    "type": "tool_call_response",
                    "id": item.id,
                    "response": shown(item.content),
                }
                messages.append({"role": "tool", "parts": [part]})
            case _:
                messages.append({"role": "user", "parts": _parts([Text(item.text)], shown)})
    return {
        "gen_ai.system_instructions": to_json(_parts([Text(request.system)], shown)),
        "gen_ai.input.messages": to_json(messages),
    }


def of_reply(parts: Iterable[Part], finish_reason: str, shown: Shown) -> dict[str, str]:
    reply = {"role": "assistant", "parts": _parts(parts, shown), "finish_reason": finish_reason}
    return {"gen_ai.output.messages": to_json([reply])}


def arguments(call: ToolCall, shown: Shown) -> Any:
    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {shown(key): masked(each) for key, each in value.items()}
        if isinstance(value, list):
            return [masked(each) for each in value]
        return shown(value) if isinstance(value, str) else value

    return masked(call.arguments)


def _parts(parts: Iterable[Part], shown: Shown) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for part in parts:
        if isinstance(part, Text | Thinking):
            kind = "text" if isinstance(part, Text) else "reasoning"
            found.append({"type": kind, "content": shown(part.text)})
        elif isinstance(part, ToolCall):
            named = {"type": "tool_call", "id": part.id, "name": part.name}
            found.append(named | {"arguments": arguments(part, shown)})
    return found
