"""An ACP session's updates and permission requests. What is unknown or misshapen is passed over."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final

from callboard.adapters import actions
from callboard.adapters.lines import Json, at, list_at, text_at
from callboard.adapters.mcp_server import is_served
from callboard.adapters.recorder import MAX_OPEN_CALLS
from callboard.adapters.seat import Seat
from callboard.domain.action import Action
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.model import ModelError
from callboard.harness.turn import storable

_PATH_KEYS: Final = ("path", "file_path", "filePath", "filepath", "notebook_path")
_CANNOT_CHANGE: Final = "Denied: a check changed this call, and the program takes no changes."


@dataclass(slots=True)
class _Call:
    """A call is told of in pieces. Its first title is the nearest thing that it has to a name."""

    id: str
    name: str
    fields: Json = field(default_factory=dict)
    denial: ToolResult | None = None

    def whole(self) -> ToolCall:
        return ToolCall(self.id, self.name, storable(self.fields.get("rawInput") or {}))


class Updates:
    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._recorder = seat.recorder
        self._calls: dict[str, _Call] = {}

    def feed(self, update: object) -> None:
        match at(update, "sessionUpdate"):
            case "agent_message_chunk":
                self._recorder.say(Text, text_at(update, "content", "text"))
            case "agent_thought_chunk":
                self._recorder.say(Thinking, text_at(update, "content", "text"))
            case "tool_call":
                self._on_call(self._merged(update))
            case "tool_call_update" if text_at(update, "toolCallId") in self._calls:
                self._on_call(self._merged(update))

    async def decide(self, request: object) -> Json:
        """The outcome of a permission request. Leave is only ever given for the one call."""
        call = self._merged(at(request, "toolCall"))
        call.denial = None
        if not self._is_served(call):  # The server judges those, whoever calls it.
            whole = call.whole()
            vetted = await self._seat.vet(whole, partial(self._action, dict(call.fields)))
            if isinstance(vetted, ToolResult):
                call.denial = vetted
            elif vetted != whole:
                call.denial = ToolResult(call.id, _CANNOT_CHANGE, is_error=True)
        wanted = "allow_once" if call.denial is None else "reject_once"
        for option in list_at(request, "options"):
            if at(option, "kind") == wanted:
                return {"outcome": "selected", "optionId": text_at(option, "optionId")}
        return {"outcome": "cancelled"}

    def _merged(self, update: object) -> _Call:
        call_id = text_at(update, "toolCallId")
        if (call := self._calls.get(call_id)) is None:
            if len(self._calls) >= MAX_OPEN_CALLS:
                raise ModelError(f"More than {MAX_OPEN_CALLS:,} calls are open.", "refused")
            name = text_at(update, "_meta", "claudeCode", "toolName") or text_at(update, "title")
            call = self._calls[call_id] = _Call(call_id, name[:200] or "tool")
        if isinstance(update, dict):
            call.fields |= {key: value for key, value in update.items() if value is not None}
        return call

    def _is_served(self, call: _Call) -> bool:
        plain = text_at(call.fields, "kind") in ("", "other")
        return plain and is_served(self._seat.kit, call.name)

    def _on_call(self, call: _Call) -> None:
        """While it is pending, its input may still be arriving."""
        status = text_at(call.fields, "status")
        if ended := status in ("completed", "failed"):
            del self._calls[call.id]
        if self._is_served(call) or not (ended or status == "in_progress"):
            return
        self._recorder.call(call.whole())
        if status == "failed" and call.denial is not None:
            self._recorder.result(call.denial)
        elif ended:
            self._recorder.result(ToolResult(call.id, _output(call.fields), status == "failed"))

    def _action(self, fields: Json, arguments: dict[str, Any] | str) -> Action:
        kind, command = text_at(fields, "kind"), at(arguments, "command")
        if kind in ("edit", "move", "delete"):
            places = [*list_at(fields, "locations"), *list_at(fields, "content")]
            files = [text_at(place, "path") for place in places]
            files += [text_at(arguments, key) for key in _PATH_KEYS]
            if kind == "delete":
                return actions.writing(self._seat.paths, files, "fileDelete")
            return actions.writing(self._seat.paths, files)
        if kind == "execute" or command is not None:
            return actions.running(command)
        return actions.FETCHING if kind == "fetch" else Action()


def _output(fields: Json) -> str:
    texts = (text_at(each, "content", "text") for each in list_at(fields, "content"))
    raw = text_at(fields, "rawOutput") or text_at(fields, "rawOutput", "output")
    return "\n".join(filter(None, texts)) or raw
