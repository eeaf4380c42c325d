"""The client's side of the Agent Client Protocol, version 1: JSON-RPC on the program's pipes."""

import inspect
import sys
from contextlib import suppress
from typing import Any, Final

import anyio
import msgspec
from anyio.abc import TaskGroup

from callboard.adapters import stdio_bridge
from callboard.adapters.acp_updates import Updates
from callboard.adapters.claude_code import QUIET
from callboard.adapters.lines import Json, at, text_at
from callboard.adapters.mcp_server import (
    METHOD_NOT_FOUND,
    SERVER_NAME,
    content_block,
    is_rpc_id,
    rpc,
)
from callboard.adapters.program import Program
from callboard.adapters.recorder import MAX_OPEN_CALLS
from callboard.adapters.seat import GATEWAY_TOKEN, GATEWAY_URL, Seat
from callboard.domain.model import ModelError
from callboard.isolation.tasks import task_group

PROTOCOL_VERSION: Final = 1
_STOPPED_EARLY: Final = {
    "max_tokens": "its reply reached the output limit",
    "max_turn_requests": "it reached its own limit of model calls",
    "refusal": "the model refused to go on",
    "cancelled": "it cancelled the turn",
}
# claude-agent-acp would else take permissions from the repo's own settings.
_META: Final[Json] = {"claudeCode": {"options": {"settingSources": []}}}


class _Refused(ModelError):
    """The program answered a request with an error."""


async def work(seat: Seat) -> None:
    async with seat.start((), _environment(seat)) as program, task_group() as tasks:
        await _Client(seat, program, tasks).converse()
        tasks.cancel_scope.cancel()


def _environment(seat: Seat) -> dict[str, str]:
    """The protocol has no way to say where the model is, or what to ask about. Programs do."""
    config: Json = {
        "permission": {"bash": "ask", "edit": "ask", "webfetch": "ask"},
        "experimental": {"continue_loop_on_deny": True},
    }
    env = QUIET | {"CLAUDE_CODE_MAX_RETRIES": str(seat.limits.model_retries)}
    for feature in ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"):
        env[f"OPENCODE_DISABLE_{feature}"] = "1"
    env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
    if seat.vendor is not None:
        provider: Json = {
            "options": {"baseURL": f"{GATEWAY_URL}/model/v1", "apiKey": GATEWAY_TOKEN}
        }
        config |= {"provider": {seat.vendor: provider}, "enabled_providers": [seat.vendor]}
        if seat.model_name is not None:
            vendor, name = seat.model_name
            provider["models"] = {name: {}}
            config["model"] = f"{vendor}/{name}"
            env[f"{vendor.upper()}_MODEL"] = name
    return env | {"OPENCODE_CONFIG_CONTENT": msgspec.json.encode(config).decode()}


class _Client:
    def __init__(self, seat: Seat, program: Program, tasks: TaskGroup) -> None:
        self._seat = seat
        self._program = program
        self._tasks = tasks
        self._requests = 0
        self._questions = anyio.Semaphore(MAX_OPEN_CALLS)
        self._updates: Updates | None = None  # None while an earlier session is played back.

    async def converse(self) -> None:
        seat = self._seat
        hello = await self._request(
            "initialize",
            protocolVersion=PROTOCOL_VERSION,
            clientCapabilities={},
            clientInfo={"name": SERVER_NAME, "version": "1"},
        )
        if (version := at(hello, "protocolVersion")) != PROTOCOL_VERSION:
            why = f"The program speaks version {version!r:.20} of ACP, and Callboard version 1."
            raise ModelError(why, "refused", code="protocolVersion")
        able = at(hello, "agentCapabilities")
        session_id = await self._open_session(able)
        brief = seat.brief(with_instructions=True)
        prompt = [{"type": "text", "text": brief.text}]
        for block in map(content_block, brief.attachments):
            needs = "image" if block["type"] == "image" else "embeddedContext"
            if at(able, "promptCapabilities", needs) is not True:
                seat.recorder.notice("attachment", "The program cannot take an attachment.")
                block = {
                    "type": "text",
                    "text": "[An attachment that you cannot take is left out.]",
                }
            prompt.append(block)
        self._updates = Updates(seat)
        self._program.interruption = rpc(method="session/cancel", params={"sessionId": session_id})
        answer = await self._request("session/prompt", sessionId=session_id, prompt=prompt)
        if (reason := text_at(answer, "stopReason")) in _STOPPED_EARLY:
            why = f"The program stopped early: {_STOPPED_EARLY[reason]}."
            raise ModelError(why, "refused", code=reason)

    async def _open_session(self, able: object) -> str:
        seat = self._seat
        place = {"cwd": str(seat.paths.cwd), "mcpServers": self._servers(able), "_meta": _META}
        resumes = at(able, "sessionCapabilities", "resume") is not None
        if (session_id := seat.session_id) is not None:
            if resumes or at(able, "loadSession") is True:
                with suppress(_Refused):
                    method = "session/resume" if resumes else "session/load"
                    await self._request(method, sessionId=session_id, **place)
                    return session_id
            seat.use_session(None)
        if not (session_id := text_at(await self._request("session/new", **place), "sessionId")):
            raise ModelError("The program opened no session.", "refused", code="noSession")
        seat.use_session(session_id)
        return session_id

    def _servers(self, able: object) -> list[Json]:
        env = self._program.env
        url, token = f"{env['CALLBOARD_GATEWAY_URL']}/mcp", env["CALLBOARD_GATEWAY_TOKEN"]
        if at(able, "mcpCapabilities", "http") is True:
            headers = [{"name": "Authorization", "value": f"Bearer {token}"}]
            return [{"type": "http", "name": SERVER_NAME, "url": url, "headers": headers}]
        # Every agent takes a server on standard input and output.
        return [
            {
                "name": SERVER_NAME,
                "command": sys.executable,
                "args": ["-I", "-S", "-c", inspect.getsource(stdio_bridge), url],
                "env": [{"name": "CALLBOARD_GATEWAY_TOKEN", "value": token}],
            }
        ]

    async def _request(self, method: str, **params: Any) -> object:
        """Until the answer comes, attend to what else the program sends."""
        self._requests += 1
        await self._program.send(rpc(id=self._requests, method=method, params=params))
        while True:
            message = await self._program.receive()
            if "method" in message:
                await self._on_call(message)
            elif message.get("id") == self._requests:
                if (error := message.get("error")) is None:
                    return message.get("result")
                why = f"The program refused {method}: {text_at(error, 'message')}"
                raise _Refused(f"{why} {_details(error)}".strip(), "refused", code=_code(error))

    async def _on_call(self, message: Json) -> None:
        method, updates = message["method"], self._updates
        if not is_rpc_id(message.get("id")):
            if method == "session/update" and updates is not None:
                updates.feed(at(message, "params", "update"))
                await self._seat.recorder.keep_pace()
        elif method == "session/request_permission" and updates is not None:
            await self._questions.acquire()
            self._tasks.start_soon(self._permit, updates, message)
        else:
            await self._program.send(rpc(id=message["id"], error=METHOD_NOT_FOUND))

    async def _permit(self, updates: Updates, message: Json) -> None:
        outcome = await updates.decide(message.get("params"))
        await self._program.send(rpc(id=message["id"], result={"outcome": outcome}))
        self._questions.release()


def _details(error: object) -> str:
    return text_at(error, "data") or text_at(error, "data", "details")


def _code(error: object) -> str | None:
    return str(code) if type(code := at(error, "code")) is int else None
