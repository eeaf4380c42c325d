"""The ASGI app."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Final, Self

import msgspec
from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callboard.domain.errors import CallboardError, InvalidInput, NotFound, RuntimeClosed
from callboard.remote.errors import Forbidden, Problem
from callboard.remote.operations import OPERATIONS
from callboard.remote.tokens import Keyring, Tokens
from callboard.runtime import Runtime
from callboard.server import openapi
from callboard.server.api import CLOSING, Api
from callboard.server.capacity import ServerLimits
from callboard.server.dispatcher import Dispatcher, Elsewhere, data_of
from callboard.server.exchange import Exchange

LOOPBACK: Final = ("localhost", "127.0.0.1", "[::1]")
CONSOLE: Final = Path(__file__).with_name("console")
_CONSOLE_HEADERS: Final = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        b"font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        b"frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (b"cache-control", b"no-cache"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]


class Server:
    """Serves a runtime for as long as `serving` lasts, and answers 503 outside of that.

    `hosts` are the names, beside loopback's, by which it may be called. `origins` are the other
    sites whose pages may call it. `token` replaces the owner's token in the data directory.
    """

    def __init__(
        self,
        *,
        hosts: Iterable[str] = (),
        origins: Iterable[str] = (),
        token: str | None = None,
        limits: ServerLimits | None = None,
    ) -> None:
        if isinstance(hosts, str) or isinstance(origins, str):
            raise InvalidInput("hosts and origins are lists of names.")
        self._hosts = {*LOOPBACK, *map(_host_name, hosts)}
        self._origins = [origin.lower().rstrip("/") for origin in origins]
        for origin in self._origins:
            if not re.fullmatch(r"https?://[^/*\s]+", origin):
                raise InvalidInput(f"An origin is like https://app.example.com, not {origin!r}.")
        self._token = token
        self._limits = limits or ServerLimits()
        self._api: Api | None = None
        self._files = StaticFiles(directory=CONSOLE, html=True, check_dir=False)
        self._app: ASGIApp = Router(
            [
                Route("/v1/{name:path}", _Endpoint(self._operation)),
                Route("/openapi.json", _Endpoint(self._document), methods=["GET"]),
                *([Mount("/", self._console)] if CONSOLE.is_dir() else []),
            ]
        )
        if self._origins:
            self._app = CORSMiddleware(
                self._app, self._origins, allow_methods=["GET", "POST"], allow_headers=["*"]
            )

    @asynccontextmanager
    async def serving(self, runtime: Runtime | Elsewhere) -> AsyncIterator[Self]:
        """Open the runtime with `approver=answer_later`, so that clients can answer approvals."""
        keyring = await to_thread.run_sync(Keyring, data_of(runtime), self._token)
        await to_thread.run_sync(keyring.sweep)
        if isinstance(runtime, Runtime):
            self._api = Api(Dispatcher(runtime, keyring), self._limits)
        else:
            self._api = Api(runtime.dispatcher(keyring), self._limits)
        try:
            yield self
        finally:
            self.close()

    def allow_host(self, host: str) -> None:
        self._hosts.add(_host_name(host))

    def close(self) -> None:
        """End the open streams, and refuse new calls. Clients take both up with the next server."""
        if self._api is not None:
            self._api.close()
            self._api = None

    @property
    def keyring(self) -> Keyring:
        return self._running().keyring

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.keyring)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            exchange = Exchange(scope, receive, send)
            try:
                self._check_site(exchange)
            except Forbidden as error:
                return await exchange.refuse(Problem.of(error))
        elif scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        return await self._app(scope, receive, send)

    def _check_site(self, exchange: Exchange) -> None:
        """A page of another site may not call, not even by pointing its own name at this host."""
        host = (exchange.header(b"host") or "").lower()
        if _host_name(host) not in self._hosts:
            raise Forbidden(
                f"This server is not called {host!r:.80}. Use --allow-host or Server(hosts=)."
            )
        origin = exchange.header(b"origin")
        if origin not in (None, f"http://{host}", f"https://{host}", *self._origins):
            raise Forbidden(f"Pages of {origin!r:.80} may not call. Add it with --allow-origin.")

    def _running(self) -> Api:
        if self._api is None:
            raise RuntimeClosed(CLOSING)
        return self._api

    async def _operation(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, name = Exchange(scope, receive, send), scope["path_params"]["name"]
        operation = OPERATIONS.get(name)
        method = "GET" if operation is not None and operation.streams else "POST"
        try:
            if operation is None and name != openapi.SIGN_IN:
                raise NotFound(f"There is no operation {name!r:.60}. See /openapi.json.")
            if scope["method"] != method:
                wrong = msgspec.json.encode(Problem.of(InvalidInput(f"Call {name} by {method}.")))
                await exchange.answer(wrong, 405, (b"allow", method.encode()))
            elif operation is None:
                await self._sign_in(exchange)
            else:
                await self._running().handle(exchange, operation)
        except CallboardError as error:
            await exchange.refuse(Problem.of(error))

    async def _sign_in(self, exchange: Exchange) -> None:
        try:
            code = msgspec.json.decode(await exchange.body(512), type=openapi.SignIn).code
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InvalidInput(error) from None
        await exchange.answer(msgspec.json.encode(self.keyring.redeem(code)))

    async def _document(self, scope: Scope, receive: Receive, send: Send) -> None:
        document = {**openapi.document(), "servers": [{"url": scope.get("root_path") or "/"}]}
        await Exchange(scope, receive, send).answer(msgspec.json.encode(document))

    async def _console(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._files(scope, receive, partial(_with_policy, send))
        except HTTPException:
            await Exchange(scope, receive, send).refuse(Problem.of(NotFound("No such page.")))


class _Endpoint:
    """Starlette takes a function for a request handler, and any other callable for an ASGI app."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


async def _with_policy(send: Send, message: Message) -> None:
    if message["type"] == "http.response.start":
        message["headers"] = [*message["headers"], *_CONSOLE_HEADERS]
    await send(message)


def _host_name(host: str) -> str:
    return re.sub(r":[0-9]*\Z", "", host.lower())
