"""One run's tools over MCP's streamable HTTP. It is a route of the run's gateway.

The gateway takes only that run's token and lives only as long as its program, so the server needs
no sessions, and no call can name another run or workspace.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any, Final
from urllib.parse import quote

import h11
import msgspec

from callboard.adapters.exchange import JSON, read_json, reply_slowly
from callboard.adapters.lines import Json, at, text_at
from callboard.domain.attachments import Attachment
from callboard.domain.events import ToolResult
from callboard.harness.kit import Kit
from callboard.harness.turn import storable
from callboard.isolation.gateway.wire import Refusal, Wire

SERVER_NAME: Final = "callboard"
VERSIONS: Final = ("2025-11-25", "2025-06-18", "2025-03-26")
METHOD_NOT_FOUND: Final = {"code": -32601, "message": "Method not found"}

_PREFIX: Final = re.compile(rf"(mcp__)?{SERVER_NAME}(__|[_/.]|: )")


def is_served(kit: Kit, name: str) -> bool:
    """Whether this is a program's name for one of the run's tools."""
    prefix = _PREFIX.match(name)
    return prefix is not None and name[prefix.end() :] in kit.tools


def rpc(**fields: Any) -> Json:
    return {"jsonrpc": "2.0", **fields}


def is_rpc_id(value: object) -> bool:
    return type(value) is int or (type(value) is str and value == text_at(value))


class McpServer:
    def __init__(
        self, kit: Kit, call: Callable[[str, dict[str, Any] | str], Awaitable[ToolResult]]
    ) -> None:
        self._kit = kit
        self._call = call

    async def __call__(self, wire: Wire, request: h11.Request, target: str) -> None:
        message, _ = await read_json(wire, request)
        if "id" not in message or "method" not in message:
            await wire.reply(202, b"", [])
        elif not is_rpc_id(message["id"]):
            raise Refusal(400, "the id of a request is a number or a string.")
        elif message["method"] == "tools/call":
            await self._serve_call(wire, message)
        else:
            result = self._result(message)
            outcome = {"error": METHOD_NOT_FOUND} if result is None else {"result": result}
            body = msgspec.json.encode(rpc(id=message["id"], **outcome))
            await wire.reply(200, body, [(b"content-type", JSON)])

    def _result(self, message: Json) -> Json | None:
        match message["method"]:
            case "initialize":
                asked = text_at(message, "params", "protocolVersion")
                return {
                    "protocolVersion": asked if asked in VERSIONS else VERSIONS[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": SERVER_NAME, "version": "1"},
                }
            case "tools/list":
                return {
                    "tools": [
                        {
                            "name": name,
                            "description": tool.spec.description,
                            "inputSchema": tool.spec.parameters,
                            "annotations": {"readOnlyHint": tool.read_only},
                        }
                        for name, tool in self._kit.tools.items()
                    ]
                }
            case "ping":
                return {}
        return None

    async def _serve_call(self, wire: Wire, message: Json) -> None:
        token = at(message, "params", "_meta", "progressToken")

        def beat(count: int) -> bytes:
            if not is_rpc_id(token):
                return b": waiting\n\n"
            progress = {"progressToken": token, "progress": count}
            return _event(rpc(method="notifications/progress", params=progress))

        async def answer() -> bytes:
            arguments = storable(at(message, "params", "arguments") or {})
            result = await self._call(text_at(message, "params", "name"), arguments)
            outcome = {"content": _content(result), "isError": result.is_error}
            return _event(rpc(id=message["id"], result=outcome))

        await reply_slowly(wire, b"text/event-stream", beat, answer)


def _event(message: Json) -> bytes:
    return b"event: message\ndata: %b\n\n" % msgspec.json.encode(message)


def _content(result: ToolResult) -> list[Json]:
    return [{"type": "text", "text": result.content}, *map(content_block, result.attachments)]


def content_block(attachment: Attachment) -> Json:
    """As MCP and ACP both write one. msgspec writes bytes as base64."""
    if attachment.media_type.startswith("image/"):
        return {"type": "image", "mimeType": attachment.media_type, "data": attachment.data}
    uri = f"attachment:///{quote(attachment.name or 'attachment.pdf')}"
    resource = {"uri": uri, "mimeType": attachment.media_type, "blob": attachment.data}
    return {"type": "resource", "resource": resource}
