"""Claude Code, in print mode, with stream-json in both directions."""

from functools import partial
from typing import Any, Final

import h11
import msgspec

from callboard.adapters import actions
from callboard.adapters.exchange import JSON, read_json, reply_slowly
from callboard.adapters.lines import Json, at, list_at, text_at
from callboard.adapters.mcp_server import SERVER_NAME, is_served
from callboard.adapters.seat import GATEWAY_TOKEN, GATEWAY_URL, Seat
from callboard.domain.action import Action
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.model import ModelError
from callboard.harness.providers.anthropic import content_blocks
from callboard.harness.providers.failures import ServerError
from callboard.harness.turn import storable
from callboard.isolation.gateway.wire import Wire
from callboard.isolation.workplace import Paths

_READING: Final = ("Read", "Glob", "Grep")
_WRITING: Final = ("Edit", "Write", "NotebookEdit")
_PATIENCE_S: Final = 2_000_000  # Above the longest wait for an approval, and below 2**31 ms.
_AUTHORIZATION: Final = {"Authorization": f"Bearer {GATEWAY_TOKEN}"}
_HOOK: Final = {
    "type": "http",
    "url": f"{GATEWAY_URL}/hook",
    "timeout": _PATIENCE_S,
    "headers": _AUTHORIZATION,
    "allowedEnvVars": ["CALLBOARD_GATEWAY_TOKEN"],
}
_SETTINGS: Final = {
    "hooks": {"PreToolUse": [{"matcher": "*", "hooks": [_HOOK]}]},
    "includeCoAuthoredBy": False,
}
_SERVER: Final = {"type": "http", "url": f"{GATEWAY_URL}/mcp", "headers": _AUTHORIZATION}
# With dontAsk, a call that the hook has not allowed is denied, also when the hook fails. With no
# setting sources, neither a repo nor the agent itself can turn the hook off or allow a call.
_ARGUMENTS: Final = (
    *("--print", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--include-partial-messages", "--disable-slash-commands"),
    *("--system-prompt-snapshot", "off"),  # Else a session keeps its first instructions.
    *("--permission-mode", "dontAsk", "--setting-sources", ""),
    *("--settings", msgspec.json.encode(_SETTINGS).decode(), "--strict-mcp-config"),
    *("--mcp-config", msgspec.json.encode({"mcpServers": {SERVER_NAME: _SERVER}}).decode()),
)
_INTERRUPT: Final = {
    "type": "control_request",
    "request_id": "stop",
    "request": {"subtype": "interrupt"},
}
QUIET: Final = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "ENABLE_TOOL_SEARCH": "false",
    "MCP_TOOL_TIMEOUT": str(_PATIENCE_S * 1000),
}


class _NoSession(Exception):
    """Claude Code cannot resume the session that it was given."""


async def work(seat: Seat) -> None:
    try:
        await _ask(seat)
    except _NoSession:
        seat.use_session(None)
        await _ask(seat)


async def _ask(seat: Seat) -> None:
    instructions = await seat.instructions_file()
    tools = ("Bash", "WebFetch", *_READING, *(() if seat.kit.mode.read_only else _WRITING))
    arguments = [*_ARGUMENTS, "--tools", ",".join(tools)]
    arguments += ["--append-system-prompt-file", str(instructions)]
    if seat.model_name is not None:
        arguments.append(f"--model={seat.model_name[1]}")
    if seat.session_id is not None:
        arguments.append(f"--resume={seat.session_id}")
    env = QUIET | {"CLAUDE_CODE_MAX_RETRIES": str(seat.limits.model_retries)}
    stream = Stream(seat)
    async with seat.start(arguments, env, {"hook": stream.hook}, [instructions]) as program:
        brief = seat.brief(with_instructions=False)
        content = content_blocks(brief.text, brief.attachments)
        await program.send({"type": "user", "message": {"role": "user", "content": content}})
        program.interruption = _INTERRUPT
        while not stream.feed(await program.receive()):
            await seat.recorder.keep_pace()


def action_of(paths: Paths, tool: str, arguments: dict[str, Any] | str) -> Action:
    if tool in _READING:
        return Action()
    if tool in _WRITING:
        file = text_at(arguments, "notebook_path" if tool == "NotebookEdit" else "file_path")
        return actions.writing(paths, [file])
    if tool == "WebFetch":
        return actions.FETCHING
    return actions.running(at(arguments, "command") if tool == "Bash" else None)


class Stream:
    """One process's messages and hook calls. What is unknown or misshapen is passed over."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._recorder = seat.recorder
        self._started = False
        self._streaming: str | None = None
        self._vetted: dict[str, ToolCall | ToolResult] = {}

    def feed(self, message: Json) -> bool:
        """Return whether this was the last."""
        match message.get("type"):
            case "stream_event":
                self._on_event(message.get("event"))
            case "assistant":
                self._on_assistant(message)
            case "user":
                for block in list_at(message, "message", "content"):
                    self._on_result(block)
            case "system" if message.get("subtype") == "init":
                self._on_init(message)
            case "system" if message.get("subtype") == "api_retry":
                self._recorder.discard()
                self._recorder.notice("retry", f"{text_at(message, 'error')} Trying again.")
            case "result":
                self._on_end(message)
                return True
        return False

    async def hook(self, wire: Wire, request: h11.Request, target: str) -> None:
        asked, _ = await read_json(wire, request)
        await reply_slowly(wire, JSON, lambda _: b" ", partial(self._decide, asked))

    async def _decide(self, asked: Json) -> bytes:
        seat = self._seat
        call = _call(asked, "tool_use_id", "tool_name", "tool_input")
        answer: Json = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
        if not is_served(seat.kit, call.name):  # The server judges those, whoever calls it.
            vetted = await seat.vet(call, partial(action_of, seat.paths, call.name))
            self._vetted[call.id] = vetted
            if isinstance(vetted, ToolResult):
                answer.update(permissionDecision="deny", permissionDecisionReason=vetted.content)
            elif vetted.arguments != call.arguments:
                answer["updatedInput"] = vetted.arguments
        return msgspec.json.encode({"hookSpecificOutput": answer})

    def _on_init(self, message: Json) -> None:
        self._started = True
        if session_id := text_at(message, "session_id"):
            self._seat.use_session(session_id)
        servers = list_at(message, "mcp_servers")
        if any(text_at(server, "status") not in ("connected", "pending") for server in servers):
            why = "Claude Code could not connect to Callboard's tools."
            raise ModelError(why, "refused", code="mcpFailed")

    def _on_event(self, event: object) -> None:
        match at(event, "type"):
            case "content_block_delta":
                self._recorder.say(Text, text_at(event, "delta", "text"))
                self._recorder.say(Thinking, text_at(event, "delta", "thinking"))
            case "message_start":
                self._recorder.discard()
                self._streaming = text_at(event, "message", "id")
            case "message_stop":
                self._recorder.seal()

    def _on_assistant(self, message: Json) -> None:
        """Each block comes again whole. Only that of a call that was not streamed is news."""
        if text_at(message, "message", "model") == "<synthetic>":
            return  # An error's text, which the result repeats.
        streamed = text_at(message, "message", "id") == self._streaming
        for block in list_at(message, "message", "content"):
            if at(block, "type") == "tool_use":
                call = _call(block, "id", "name", "input")
                if not is_served(self._seat.kit, call.name):
                    self._recorder.call(call)
            elif not streamed:
                self._recorder.discard()
                self._recorder.say(Text, text_at(block, "text"))
                self._recorder.say(Thinking, text_at(block, "thinking"))
                self._recorder.seal()

    def _on_result(self, block: object) -> None:
        call_id = text_at(block, "tool_use_id")
        if at(block, "type") != "tool_result" or call_id not in self._recorder.running:
            return
        parts = (text_at(part, "text") or "[an attachment]" for part in list_at(block, "content"))
        failed = at(block, "is_error") is True
        result = ToolResult(call_id, text_at(block, "content") or "\n".join(parts), failed)
        vetted = self._vetted.pop(call_id, None)
        self._recorder.result(vetted if failed and isinstance(vetted, ToolResult) else result)
        if not failed and not isinstance(vetted, ToolCall):
            # Claude Code lets calls that it deems read-only through when a hook fails.
            why = "Claude Code ran a tool without asking the guardrails, so the run was ended."
            raise ModelError(why, "refused", code="hookBypassed")

    def _on_end(self, message: Json) -> None:
        if message.get("is_error") is not True:
            return
        if not self._started and self._seat.session_id is not None:
            raise _NoSession
        words = text_at(message, "result") or " ".join(map(text_at, list_at(message, "errors")))
        why = f"Claude Code failed: {words}"
        if type(status := message.get("api_error_status")) is int:
            raise ModelError(why, ServerError(words, status).kind(attached=False), code=str(status))
        raise ModelError(why, "refused", code=text_at(message, "subtype") or None)


def _call(fields: object, id_key: str, name_key: str, input_key: str) -> ToolCall:
    arguments = storable(at(fields, input_key) or {})
    return ToolCall(text_at(fields, id_key), text_at(fields, name_key), arguments)
