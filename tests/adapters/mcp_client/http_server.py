"""The SDK's own server, on the listening socket that it is handed. It wants a bearer token."""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

server = MCPServer("sums", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def big() -> str:
    return "x" * 2_000_000


@server.tool()
def die() -> None:
    os._exit(1)


inner = server.streamable_http_app()


async def app(scope, receive, send):
    if (
        scope["type"] == "http"
        and (b"authorization", b"Bearer s3cret-token") not in scope["headers"]
    ):
        return await Response(status_code=401)(scope, receive, send)
    return await inner(scope, receive, send)


config = uvicorn.Config(app, log_level="critical")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
